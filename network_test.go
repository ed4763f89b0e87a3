package dblock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// countTrips counts reads and commits.
func countTrips(n *atomic.Int64) func(faults.Statement) error {
	return func(statement faults.Statement) error {
		if statement.Commits || strings.HasPrefix(statement.SQL, "SELECT") {
			n.Add(1)
		}
		return statement.Run()
	}
}

// disconnectableStore returns a store, and a function that cuts it off from the database until restore is called.
// A server is behind a proxy that hangs. SQLite's statements fail.
func disconnectableStore(env *harness.Env) (store *dblock.Store, disconnect func() (restore func())) {
	if !env.OnServer() {
		store, tap := env.TappedStore()
		return store, func() func() {
			tap.Intercept(faults.DropRequest)
			return func() { tap.Intercept(nil) }
		}
	}
	proxy, err := faults.NewProxy(env.Database.Address())
	env.NoError(err)
	env.T.Cleanup(proxy.Close)
	return env.StoreOn(env.Database.Via(proxy.Address()).Open(env.T)), proxy.Freeze
}

func TestALostRequestOrReplyIsRepeated(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore(dblock.WithDefaultTTL(time.Hour))
		for _, fault := range []func(faults.Statement) error{faults.DropReply, faults.DropRequest} {
			happened := tap.Once(fault)
			lock := env.MustAcquire(store, "x")
			harness.Await(env, happened)
			env.Equal(lock.Fence(), env.Claims("x")[0].Fence)

			happened = tap.Once(fault)
			env.NoError(lock.Renew(env.Ctx))
			harness.Await(env, happened)

			happened = tap.Once(fault) // the draw
			waiter := env.StartWaiter(env.Ctx, store, "x")
			harness.Await(env, happened)
			env.Len(env.Claims("x"), 2)

			happened = tap.Once(fault)
			env.MustRelease(lock)
			harness.Await(env, happened)
			lock = env.AwaitGrant(waiter)

			happened = tap.Once(fault)
			env.MustRelease(lock)
			harness.Await(env, happened)
			env.MustRelease(env.MustAcquire(env.B, "x"))
		}
	})
}

// The holder is cut off from the database. Its context must have ended by the time that another store is granted the lock.
func TestAHungHolderEndsBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, disconnect := disconnectableStore(env)
		lock := env.MustAcquire(store, "x", dblock.TTL(1500*time.Millisecond))
		done := lock.Context().Done()
		restore := disconnect()
		defer restore()
		next, err := env.B.Acquire(env.Ctx, "x")
		env.NoError(err)
		select {
		case <-done:
		default:
			env.Fail("two holders")
		}
		env.ErrorIs(lock.Release(env.Ctx), dblock.ErrLost)

		_, err = store.TryAcquire(env.Ctx, "y", dblock.TTL(time.Second))
		env.Error(err)
		env.NotErrorIs(err, dblock.ErrHeld)
		env.NotErrorIs(err, context.DeadlineExceeded, "the caller's deadline has not passed")

		restore() // what was sent meanwhile lands now
		env.NoError(store.Do(env.Ctx, "y", doNothing))
		env.NoError(next.Renew(env.Ctx))
	})
}

// The reply to the acquire is late. The holder must count its lease from when it asked, or it would overlap with the next
// holder.
func TestTheDeadlineCountsFromTheRequest(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		tap.Once(func(statement faults.Statement) error {
			defer time.Sleep(700 * time.Millisecond)
			return statement.Run()
		})
		lock := env.MustAcquire(store, "x", dblock.TTL(4*time.Second), dblock.NoRenew())
		_, err := env.B.Acquire(env.Ctx, "x")
		env.NoError(err)
		env.ErrorIs(context.Cause(lock.Context()), dblock.ErrLost)
	})
}

func TestAShortOutageCostsNothing(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, disconnect := disconnectableStore(env)
		lock := env.MustAcquire(store, "x", dblock.TTL(4500*time.Millisecond))
		first := env.Claims("x")[0].Expires
		time.Sleep(time.Second)
		restore := disconnect()
		time.Sleep(time.Second) // a renewal falls due in here
		restore()
		env.Until("the first lease has passed", func() bool {
			return env.Claims("x")[0].Expires.Sub(first) > 4500*time.Millisecond
		})
		env.MustRelease(lock)
		env.NotContains(env.Log(), "lock lost")
	})
}

func TestAnExhaustedPoolIsNamed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db := env.Database.Open(env.T)
		db.SetMaxOpenConns(1)
		store := env.StoreOn(db)
		lock := env.MustAcquire(store, "x", dblock.TTL(1500*time.Millisecond))
		conn, err := db.Conn(env.Ctx)
		env.NoError(err)
		waiting := env.Go(func() error { return store.Do(env.Ctx, "y", doNothing, dblock.TTL(time.Second)) })

		_, err = env.B.Acquire(env.Ctx, "x")
		env.NoError(err)
		env.ErrorIs(context.Cause(lock.Context()), dblock.ErrLost)
		env.ErrorContains(context.Cause(lock.Context()), "pool is exhausted")
		env.Logged("pool is exhausted (1 of 1 in use)")
		env.NoError(conn.Close())
		env.NoError(harness.Await(env, waiting))
	})
}

// Another transaction locks the rows of a held name and of a released one. Requests that share a statement with those must not
// suffer.
func TestLoadAnOutsideTransactionOnOneRowSparesTheOthers(t *testing.T) {
	// SQLite has no row locks: see TestAnOpenGuardDelaysNothingElse.
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		locks := make([]*dblock.Lock, 30)
		env.NoError(harness.Concurrently(len(locks), func(i int) (err error) {
			locks[i], err = env.A.Acquire(env.Ctx, fmt.Sprintf("%02d", i), dblock.TTL(2*time.Second))
			return err
		}))
		env.MustRelease(locks[20])
		tx := env.Begin()
		for _, name := range []string{"15", "20"} {
			_, err := tx.ExecContext(env.Ctx,
				env.Engine.Rebind(`UPDATE dblock_locks SET ttl = ttl + 1 WHERE space = 0 AND name = ? AND slot = 0`), []byte(name))
			env.NoError(err)
		}

		// Acquires of the blocked name go in groups with tries at the held ones, and with fresh names.
		for locks[15].Context().Err() == nil || len(env.Claims("15")) > 0 {
			env.NoError(harness.Concurrently(30, func(i int) error {
				ctx, cancel := context.WithTimeout(env.Ctx, 300*time.Millisecond)
				defer cancel()
				if i == 15 || i == 20 {
					if _, err := env.A.TryAcquire(ctx, fmt.Sprint(i), dblock.TTL(time.Second)); err == nil {
						return errors.New("a locked row was taken")
					}
					return nil
				}

				if _, err := env.A.TryAcquire(env.Ctx, fmt.Sprintf("%02d", i)); !errors.Is(err, dblock.ErrHeld) {
					return fmt.Errorf("trying %d: %w", i, err)
				}
				return env.A.Do(env.Ctx, fmt.Sprintf("%02d-fresh", i), doNothing)
			}))
		}

		env.Reap()
		for i, lock := range locks {
			if i != 15 && i != 20 {
				env.NoError(lock.Renew(env.Ctx))
			}
		}
		env.ErrorIs(context.Cause(locks[15].Context()), dblock.ErrLost)
	}, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

// The database rejects the name "13". The other names that were sent in the same statement must still be granted.
func TestOneRejectedNameSparesItsGroup(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		if !env.OnServer() {
			env.Exec(`CREATE TRIGGER picky BEFORE INSERT ON dblock_locks WHEN NEW.name = x'3133' BEGIN SELECT RAISE(ABORT, 'picky'); END`)
		} else {
			env.Exec(`ALTER TABLE dblock_locks ADD CONSTRAINT picky CHECK (name <> '13')`)
		}
		env.NoError(harness.Concurrently(40, func(i int) error {
			err := env.A.Do(env.Ctx, fmt.Sprint(i), doNothing)
			if i == 13 {
				env.Assert().ErrorContains(err, "picky")
				return nil
			}
			return err
		}))
	})
}

func TestLoadAReadOnlyServerIsAnErrorAndNotContention(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		if !env.OnServer() {
			env.MustAcquire(env.A, "held")
			_, err := env.StoreOn(env.Database.With("mode", "ro").Open(env.T)).TryAcquire(env.Ctx, "held")
			env.ErrorContains(err, "readonly")
			return
		}

		_, admin := env.Engine.Private(env.T)
		if env.Engine.Dialect() == dialect.MySQL { // root writes regardless
			env.NoError(admin.Exec(`CREATE USER app IDENTIFIED BY 'secret'`, `GRANT ALL ON app.* TO app`))
			env.Use(admin.As("app", "secret"))
		} else {
			env.Use(admin)
		}
		held := env.MustAcquire(env.A, "held", dblock.TTL(time.Minute))
		env.NoError(admin.Exec(env.Engine.ReadOnly(true)...))
		env.Until("it is read-only", func() bool { return held.Renew(env.Ctx) != nil })

		env.NoError(harness.Concurrently(20, func(i int) error {
			name := fmt.Sprint(i)
			if i%2 == 0 {
				name = "held"
			}
			_, err := env.B.Acquire(env.Ctx, name)
			if env.Assert().Error(err) {
				env.Assert().Regexp("read.only", err.Error())
			}
			return nil
		}))

		env.NoError(admin.Exec(env.Engine.ReadOnly(false)...))
		env.Until("it is writable", func() bool { return held.Renew(env.Ctx) == nil })
		env.MustAcquire(env.B, "free")
		env.MustRefuse(env.B, "held")
	})
}

// On an application's pool, a store must change no session setting, repeat no DDL, and keep no connection or transaction open.
func TestAGoodGuest(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, tap := env.TappedPool()
		var statements harness.LogBuffer
		store := env.StoreOn(db)
		tap.Intercept(func(statement faults.Statement) error {
			fmt.Fprintln(&statements, strings.Fields(statement.SQL)[0])
			return statement.Run()
		})
		env.StoreOn(db)
		contend(env, []*dblock.Store{store, env.B}, 4, 3)
		env.NoError(increment(env.Ctx, store, "n"))
		env.MustAcquire(store, "x")
		env.Until("no connection is pinned", func() bool { return db.Stats().InUse == 0 })

		env.NotRegexp("CREATE|ALTER|SET|PRAGMA", statements.String())
		if env.OnServer() {
			env.NotRegexp("COMMIT|BEGIN", statements.String())
		}
		if env.Engine == testdb.Postgres {
			db.SetMaxOpenConns(1)
			env.MustAcquire(store, "y")
			var timeout string
			env.NoError(db.QueryRowContext(env.Ctx, `SHOW lock_timeout`).Scan(&timeout))
			env.Equal("0", timeout)
		}
	})
}

// A cancel request ends a commit's wait for its standbys, and Postgres then reports
// success. A driver that stays for that answer must not get it taken for a commit.
func TestALockIsLostWhenNoStandbyHasItsRenewals(t *testing.T) {
	testdb.Postgres.Need(t)
	_, database := testdb.Postgres.Private(t)
	config, err := pgx.ParseConfig(database.URL)
	require.NoError(t, err)
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Minute}
	}
	db := stdlib.OpenDB(*config)
	defer db.Close()
	store, err := dblock.New(t.Context(), db, dblock.WithLogger(slog.New(slog.DiscardHandler)), dblock.WithReapInterval(0))
	require.NoError(t, err)
	defer store.Close()
	held, err := store.Acquire(t.Context(), "held", dblock.TTL(2*time.Second))
	require.NoError(t, err)

	require.NoError(t, database.Exec(`ALTER SYSTEM SET synchronous_standby_names = 'absent'`, `SELECT pg_reload_conf()`))
	select {
	case <-held.Context().Done():
		require.ErrorIs(t, context.Cause(held.Context()), dblock.ErrLost)
	case <-time.After(10 * time.Second):
		require.Fail(t, "the lock is being renewed, which a standby that is promoted would not know")
	}
	require.NoError(t, database.Exec(`ALTER SYSTEM RESET synchronous_standby_names`, `SELECT pg_reload_conf()`))
}
