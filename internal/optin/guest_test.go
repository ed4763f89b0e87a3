package optin_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/contrib/dblockpgx"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

// An opaqueTx is a wrapper that does not show which pool it comes from.
type opaqueTx struct{ inner *sql.Tx }

func (tx opaqueTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return tx.inner.ExecContext(ctx, query, args...)
}

func (tx opaqueTx) Rollback() error { return tx.inner.Rollback() }

// A caller begins a transaction, and passes that to a function of dblock's.
type caller func(name string, call func(dblock.Tx) error)

// callEverything opens every package on store, and has with make each call that takes a transaction.
func callEverything(env *harness.Env, store *dblock.Store, with caller) {
	ctx, id := env.Ctx, rand.Text()
	box, err := outbox.Open(ctx, store)
	env.NoError(err)
	gate, err := barrier.Open(ctx, store)
	env.NoError(err)
	sender, err := webhook.Open(ctx, store)
	env.NoError(err)
	trip, err := saga.Open(ctx, store, "trip", []saga.Step[int]{{Name: "book", Do: func(context.Context, *saga.Call[int]) error { return nil }}})
	env.NoError(err)
	once, err := idempotency.Middleware(store, func(*http.Request) string { return "user" })
	env.NoError(err)

	with("Publish", func(tx dblock.Tx) error { return box.Publish(ctx, tx, outbox.Message{Topic: "unread"}) })
	with("Send", func(tx dblock.Tx) error { return sender.Send(ctx, tx, webhook.Notice{Endpoint: "e", ID: id}) })
	with("Start", func(tx dblock.Tx) error { return trip.Start(ctx, tx, id, 0) })
	first := func(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
		return gate.First(ctx, tx, "scope", key)
	}
	passes := []func(context.Context, dblock.Tx, string) (bool, error){first, gate.Try, gate.Do, gate.Confirm}
	for _, pass := range passes {
		with("the barrier", func(tx dblock.Tx) error {
			_, err := pass(ctx, tx, id)
			return err
		})
	}
	with("Cancel", func(tx dblock.Tx) error {
		_, err := gate.Cancel(ctx, tx, id+" cancelled")
		return err
	})

	// A job, a request and a delivery fail if their Complete does, which is with's to judge.
	_, _ = store.Once(ctx, "job", id, func(ctx context.Context, attempt *dblock.Attempt) error {
		with("Guard", func(tx dblock.Tx) error { return attempt.Lock.Guard(ctx, tx) })
		with("Attempt.Complete", func(tx dblock.Tx) error { return attempt.Complete(ctx, tx, nil) })
		return nil
	}, dblock.Retries(0))

	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
	request.Header.Set("Idempotency-Key", id)
	once(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		with("idempotency.Complete", func(tx dblock.Tx) error { return idempotency.Complete(r.Context(), tx, idempotency.Response{}) })
	})).ServeHTTP(httptest.NewRecorder(), request)

	env.NoError(box.PublishNow(ctx, outbox.Message{Topic: id}))
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	var handled sync.Once
	_ = box.Consume(consuming, id, "group", func(_ context.Context, delivery *outbox.Delivery) error {
		defer stop()
		handled.Do(func() { with("Delivery.Complete", func(tx dblock.Tx) error { return delivery.Complete(ctx, tx) }) })
		return nil
	})
}

const callsWithATx = 12

// requireAccepted makes every call in a transaction of pool's, and commits.
func requireAccepted(env *harness.Env, store *dblock.Store, pool *sql.DB, wrap func(*sql.Tx) dblock.Tx) {
	calls := 0
	callEverything(env, store, func(name string, call func(dblock.Tx) error) {
		calls++
		tx, err := pool.BeginTx(env.Ctx, nil)
		if assert.NoError(env.T, err) {
			assert.NoError(env.T, call(wrap(tx)), name)
			assert.NoError(env.T, tx.Commit(), name)
		}
	})
	env.Equal(callsWithATx, calls)
}

func requireRefused(env *harness.Env, store *dblock.Store, pool *sql.DB, wrap func(*sql.Tx) dblock.Tx) {
	calls := 0
	callEverything(env, store, func(name string, call func(dblock.Tx) error) {
		calls++
		tx, err := pool.BeginTx(env.Ctx, nil)
		if assert.NoError(env.T, err) {
			err := call(wrap(tx))
			assert.ErrorIs(env.T, err, dblock.ErrInvalid, name)
			assert.ErrorContains(env.T, err, "another database", name)
			assert.ErrorIs(env.T, tx.Commit(), sql.ErrTxDone, name)
		}
	})
	env.Equal(callsWithATx, calls)
}

func plain(tx *sql.Tx) dblock.Tx { return tx }

func opaque(tx *sql.Tx) dblock.Tx { return opaqueTx{tx} }

// furnish gives a database every table, so that nothing but its identity is wrong.
func furnish(env *harness.Env, database testdb.Database) *sql.DB {
	pool := database.Open(env.T)
	store := env.StoreOn(pool)
	requireAccepted(env, store, pool, plain)
	env.NoError(store.Close())
	return pool
}

func TestATransactionOnAnotherDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		store, other := env.Store(), env.Engine.New(env.T)
		requireRefused(env, store, other.Open(env.T), plain) // it has no tables yet
		pool := furnish(env, other)
		requireRefused(env, store, pool, plain)
		requireRefused(env, store, pool, opaque)
	}, testdb.SQLite, testdb.Postgres)
}

func TestATransactionOnACopyOfTheFileIsRefused(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		duplicate := env.Engine.New(env.T)
		furnish(env, env.Database)
		env.Exec(`VACUUM INTO ?`, duplicate.Name())
		requireRefused(env, env.Store(), duplicate.Open(env.T), plain)

		link := filepath.Join(env.T.TempDir(), "link.db")
		env.NoError(os.Symlink(env.Database.Name(), link))
		requireAccepted(env, env.Store(), testdb.Database{Engine: env.Engine, URL: "sqlite:" + link}.Open(env.T), plain)
	}, testdb.SQLite)
}

func TestATransactionOnAnotherDatabaseInMemoryIsRefused(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		memory := testdb.Database{Engine: env.Engine, URL: "sqlite::memory:"}
		own := memory.Open(env.T)
		store := env.StoreOn(own)
		requireAccepted(env, store, own, opaque)
		requireRefused(env, store, furnish(env, memory), plain)
	}, testdb.SQLite)
}

func TestATransactionFromAnotherPoolOnTheDatabaseIsAccepted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		requireAccepted(env, store, env.DB, plain)
		requireAccepted(env, store, env.DB, opaque)
	})
}

// Every table is named with the store's database, so such a transaction writes where it should.
func TestASessionInAnotherDatabaseOfTheMySQLServerIsAccepted(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		other := env.Engine.New(env.T)
		requireAccepted(env, env.Store(), other.Open(env.T), plain)
		env.Empty(other.Tables(env.T))
	}, testdb.MySQL, testdb.MariaDB)
}

func TestAServerIsToldFromAnotherAndKnownAfterARestart(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		server, root := env.Engine.Private(env.T)
		env.NoError(root.Exec(`CREATE DATABASE ` + env.Database.Name()))
		address, err := url.Parse(root.URL)
		env.NoError(err)
		address.Path = "/" + env.Database.Name()
		namesake := testdb.Database{Engine: env.Engine, URL: address.String()}
		requireRefused(env, env.Store(), furnish(env, namesake), plain)

		own := namesake.Open(env.T)
		store := env.StoreOn(own)
		server.Kill()
		env.NoError(server.Restart())
		own.SetMaxIdleConns(0) // its connections have died
		own.SetMaxIdleConns(4)
		requireAccepted(env, store, namesake.Open(env.T), plain)

		if env.Engine == testdb.Postgres {
			pooler, err := server.PgBouncer()
			testdb.Skip(env.T, err)
			env.T.Cleanup(pooler.Close)
			requireAccepted(env, store, namesake.Via(pooler.Address).With("pgbouncer", "true").Open(env.T), opaque)
		}
	})
}

func TestNativePgxTransactionsAreChecked(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		box, err := outbox.Open(env.Ctx, env.Store())
		env.NoError(err)
		publish := func(database testdb.Database) error {
			conn, err := pgx.Connect(env.Ctx, database.URL)
			env.NoError(err)
			defer conn.Close(env.Ctx)
			return pgx.BeginFunc(env.Ctx, conn, func(tx pgx.Tx) error {
				if err := box.Publish(env.Ctx, dblockpgx.Tx(tx), outbox.Message{Topic: "t"}); err != nil {
					return err
				}
				var path string
				env.NoError(tx.QueryRow(env.Ctx, `SHOW search_path`).Scan(&path))
				env.Equal(`"$user", public`, path, "the check leaves the transaction's settings alone")
				return nil
			})
		}
		other := env.Engine.New(env.T)
		furnish(env, other)
		env.NoError(publish(env.Database))
		env.ErrorIs(publish(other), dblock.ErrInvalid)
	}, testdb.Postgres)
}

func TestAKnownPoolCostsNoStatement(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		gate, err := barrier.Open(env.Ctx, env.Store())
		env.NoError(err)
		pool, tap, err := faults.OpenTap(env.Database.DSN())
		env.NoError(err)
		defer pool.Close()
		statements := func(gate *barrier.Barrier, wrap func(*sqlx.Tx) dblock.Tx) int64 {
			tx, err := sqlx.NewDb(pool, "any").BeginTxx(env.Ctx, nil)
			env.NoError(err)
			defer tx.Rollback()
			before := tap.Statements.Load()
			_, err = gate.Try(env.Ctx, wrap(tx), "key")
			env.NoError(err)
			return tap.Statements.Load() - before
		}
		direct := func(tx *sqlx.Tx) dblock.Tx { return tx.Tx }
		wrapped := func(tx *sqlx.Tx) dblock.Tx { return tx }

		first := statements(gate, direct)
		env.Equal(first-1, statements(gate, direct), "another pool is checked once")
		env.Equal(first-1, statements(gate, wrapped))

		store := env.StoreOn(pool)
		defer store.Close()
		gate, err = barrier.Open(env.Ctx, store)
		env.NoError(err)
		env.Equal(first-1, statements(gate, wrapped), "the store's own pool is never checked")
	})
}
