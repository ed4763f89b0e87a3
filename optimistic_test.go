package dblock_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// increment adds one to the decimal number in a record.
func increment(ctx context.Context, store *dblock.Store, key string) error {
	_, err := store.Update(ctx, key, func(record dblock.Record) ([]byte, error) {
		n, _ := strconv.Atoi(string(record.Value)) // absent is 0
		return []byte(strconv.Itoa(n + 1)), nil
	})
	return err
}

func recordValue(env *harness.Env, key string) string {
	env.T.Helper()
	record, err := env.B.Get(env.Ctx, key)
	env.NoError(err)
	return string(record.Value)
}

func mustSwap(env *harness.Env, key string, version int64, value string, opts ...dblock.RecordOption) int64 {
	env.T.Helper()
	record, err := env.A.CompareAndSwap(env.Ctx, key, version, []byte(value), opts...)
	env.NoError(err)
	return record.Version
}

func requireStale(env *harness.Env, key string, version int64) {
	env.T.Helper()
	_, err := env.B.CompareAndSwap(env.Ctx, key, version, []byte("stale"))
	env.ErrorIs(err, dblock.ErrConflict)
}

func requireAbsent(env *harness.Env, key string) {
	env.T.Helper()
	_, err := env.B.Get(env.Ctx, key)
	env.ErrorIs(err, dblock.ErrNotFound)
}

func TestRecords(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		requireAbsent(env, "k")
		requireStale(env, "k", 7)
		first := mustSwap(env, "k", 0, "one")
		requireStale(env, "k", 0)
		second := mustSwap(env, "k", first, "two")
		requireStale(env, "k", first)
		record, err := env.B.Get(env.Ctx, "k")
		env.NoError(err)
		env.Equal(dblock.Record{Key: "k", Value: []byte("two"), Version: second}, record)

		env.ErrorIs(env.B.CompareAndDelete(env.Ctx, "k", first), dblock.ErrConflict)
		env.NoError(env.B.CompareAndDelete(env.Ctx, "k", second))
		requireAbsent(env, "k")
		requireStale(env, "k", second)
		requireStale(env, "k", second+1)
		env.NotContains([]int64{0, first, second}, mustSwap(env, "k", 0, "again"))
	})
}

func TestValuesComeBackWhole(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for i, value := range [][]byte{nil, {}, {0}, []byte(`\x00'"?`), bytes.Repeat([]byte{0xff, 0, '\\', 0x80}, 1<<18)} {
			_, err := env.A.CompareAndSwap(env.Ctx, strconv.Itoa(i), 0, value)
			env.NoError(err)
			env.True(string(value) == recordValue(env, strconv.Itoa(i)), "value %d", i)
		}
	})
}

// Ten stores swap from the same version, on a record that is absent, then present, and then deleted.
func TestOneOfTenSwapsWins(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		stores := env.Stores(10)
		version := int64(0)
		for round := range 4 {
			var winner atomic.Pointer[dblock.Record]
			env.NoError(harness.Concurrently(10, func(i int) error {
				record, err := stores[i].CompareAndSwap(env.Ctx, "k", version, []byte{byte(i)})
				if errors.Is(err, dblock.ErrConflict) {
					return nil
				}
				if err == nil && winner.Swap(&record) != nil {
					return errors.New("two winners")
				}
				return err
			}))

			record, err := env.B.Get(env.Ctx, "k")
			env.NoError(err)
			env.Equal(&record, winner.Load())
			version = record.Version
			if round == 1 { // the next round is for a tombstone
				env.NoError(env.B.CompareAndDelete(env.Ctx, "k", version))
				version = 0
			}
		}
	})
}

func TestUpdate(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.NoError(harness.Concurrently(20, func(i int) error { return increment(env.Ctx, eitherStore(env, i), "n") }))
		_, err := env.A.Update(env.Ctx, "n", func(dblock.Record) ([]byte, error) { return []byte("no"), errBoom })
		env.Equal(errBoom, err)
		env.Equal("20", recordValue(env, "n"))
	})
}

func TestRecordsExpire(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		old := mustSwap(env, "brief", 0, "x", dblock.KeepFor(20*time.Millisecond))
		mustSwap(env, "kept", mustSwap(env, "kept", 0, "x", dblock.KeepFor(time.Minute)), "for ever")
		env.Until("it expires", func() bool {
			_, err := env.B.Get(env.Ctx, "brief")
			return errors.Is(err, dblock.ErrNotFound)
		})
		requireStale(env, "brief", old)
		env.Zero(env.Reap(), "the tombstone stays for the grace")

		ageRows(env, time.Hour)
		env.Equal(1, env.Reap())
		env.Greater(mustSwap(env, "brief", 0, "new"), old)
		env.Equal("for ever", recordValue(env, "kept"))
	})
}

func TestASwapSurvivesALostRequestOrReply(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		for _, fault := range []func(faults.Statement) error{faults.DropReply, faults.DropReply, faults.DropRequest} {
			happened := tap.Once(fault)
			env.NoError(increment(env.Ctx, store, "n"))
			harness.Await(env, happened)
		}
		env.Equal("3", recordValue(env, "n"))
	})
}

func TestASwapWhoseOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		mustSwap(env, "n", 0, "0")
		// The reply is lost, and so is every way of asking.
		var cut atomic.Bool
		tap.Intercept(func(statement faults.Statement) error {
			if cut.Load() {
				return faults.ErrCut
			}
			cut.Store(statement.Commits)
			if statement.Commits {
				return faults.DropReply(statement)
			}
			return statement.Run()
		})
		env.ErrorIs(increment(env.Ctx, store, "n"), dblock.ErrUnknownOutcome)
		env.Equal("1", recordValue(env, "n"))

		// The reply is lost, and another writer has covered the traces before anyone can ask.
		var lost, covered atomic.Bool
		tap.Intercept(func(statement faults.Statement) error {
			if statement.Commits && !lost.Swap(true) {
				return faults.DropReply(statement)
			}
			if lost.Load() && statement.SQL[:6] == "SELECT" && !covered.Swap(true) {
				env.Assert().NoError(increment(env.Ctx, env.B, "n"))
			}
			return statement.Run()
		})
		env.ErrorIs(increment(env.Ctx, store, "n"), dblock.ErrUnknownOutcome)
		env.Equal("3", recordValue(env, "n"))
	})
}

func TestTable(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		quote := storage.Handle(env.Engine.Dialect()).Engine().Quote
		const odd = "we\"ird`? $1"
		_, err := env.DB.ExecContext(env.Ctx,
			"CREATE TABLE "+quote("order")+" (id BIGINT PRIMARY KEY, "+quote(odd)+" VARCHAR(40), version BIGINT)")
		env.NoError(err)
		env.Exec("INSERT INTO " + quote("order") + " VALUES (1, 'a', 0), (2, 'b', 5)")
		table := dblock.Table{Dialect: env.Engine.Dialect(), Name: "order"}

		version, err := table.Update(env.Ctx, env.DB, 1, 0, map[string]any{odd: "'; DROP TABLE x"})
		env.NoError(err)
		env.EqualValues(1, version)
		var text string
		env.NoError(env.DB.QueryRowContext(env.Ctx, "SELECT "+quote(odd)+" FROM "+quote("order")+" WHERE id = 1").Scan(&text))
		env.Equal("'; DROP TABLE x", text)

		_, err = table.Update(env.Ctx, sqlx.NewDb(env.DB, "any"), 1, 0, nil)
		env.ErrorIs(err, dblock.ErrConflict)
		_, err = table.Update(env.Ctx, env.DB, 3, 0, nil)
		env.ErrorIs(err, dblock.ErrNotFound)
		_, err = table.Update(env.Ctx, env.DB, 1, 1, map[string]any{"version": 9})
		env.ErrorIs(err, dblock.ErrInvalid)

		_, err = dblock.Table{Name: "order"}.Update(env.Ctx, env.DB, 1, 1, nil)
		env.ErrorIs(err, dblock.ErrInvalid)
		err = dblock.Table{Dialect: table.Dialect, Name: "order", Key: "typo"}.Delete(env.Ctx, env.DB, "typo", 1)
		env.ErrorContains(err, "typo")
		err = dblock.Table{Dialect: table.Dialect, Name: "missing"}.Delete(env.Ctx, env.DB, 1, 1)
		env.ErrorContains(err, "missing")
		env.NotErrorIs(err, dblock.ErrSchema, "that is for dblock's own tables")

		tx := env.Begin()
		env.ErrorIs(table.Delete(env.Ctx, tx, 2, 4), dblock.ErrConflict)
		env.NoError(table.Delete(env.Ctx, tx, 2, 5))
		env.ErrorIs(table.Delete(env.Ctx, tx, 2, 5), dblock.ErrNotFound)
		env.NoError(tx.Rollback())
		env.Equal(2, env.CountRows(quote("order")))

		_, err = table.Update(env.Ctx, env.DB, 1, 1, map[string]any{odd: make(chan int)})
		env.Error(err)
		env.NotErrorIs(err, dblock.ErrUnknownOutcome)

		db, tap := env.TappedPool()
		tap.Once(faults.DropReply)
		_, err = table.Update(env.Ctx, db, 1, 1, nil)
		env.ErrorIs(err, dblock.ErrUnknownOutcome)
	})
}

func TestRetryOnConflict(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE counts (name VARCHAR(9) PRIMARY KEY, n BIGINT, rev BIGINT)`)
		env.Exec(`INSERT INTO counts VALUES ('c', 0, 1)`)
		table := dblock.Table{Dialect: env.Engine.Dialect(), Name: "counts", Key: "name", Version: "rev"}
		env.NoError(harness.Concurrently(10, func(int) error {
			return dblock.RetryOnConflict(env.Ctx, func(ctx context.Context) error {
				var n, rev int64
				if err := env.DB.QueryRowContext(ctx, `SELECT n, rev FROM counts`).Scan(&n, &rev); err != nil {
					return err
				}
				_, err := table.Update(ctx, env.DB, "c", rev, map[string]any{"n": n + 1})
				return err
			})
		}))
		env.EqualValues(10, env.Number(`SELECT n FROM counts`))
	})
}

func TestAReadOnlyRefusalIsNotAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE items AS SELECT 1 AS id, 1 AS version`)
		readOnly := "transaction_read_only"
		if env.Engine == testdb.MariaDB {
			readOnly = "tx_read_only"
		}
		db := env.Database.WithParameters("rejectReadOnly=true&" + readOnly + "=1").Open(env.T)
		_, swapped := env.StoreOn(db).CompareAndSwap(env.Ctx, "x", 0, nil)
		_, updated := dblock.Table{Dialect: dialect.MySQL, Name: "items"}.Update(env.Ctx, db, 1, 1, nil)
		for _, err := range []error{swapped, updated} {
			env.ErrorContains(err, "read-only")
			env.NotErrorIs(err, dblock.ErrUnknownOutcome)
		}
	}, testdb.MySQL, testdb.MariaDB)
}

// createItems makes a table of the application's, with one row whose version is the given SQL value.
func createItems(env *harness.Env, version string) dblock.Table {
	env.Exec(`CREATE TABLE items (id INTEGER PRIMARY KEY, version BIGINT)`)
	env.Exec(`INSERT INTO items VALUES (1, ` + version + `)`)
	return dblock.Table{Dialect: env.Engine.Dialect(), Name: "items"}
}

func TestAVersionThatIsNullCountsAsZero(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		items := createItems(env, "NULL")
		_, err := items.Update(env.Ctx, env.DB, 1, 5, nil)
		env.ErrorIs(err, dblock.ErrConflict)
		version, err := items.Update(env.Ctx, env.DB, 1, 0, nil)
		env.NoError(err)
		env.Equal([]int64{1, 1}, []int64{version, env.Number(`SELECT version FROM items`)})
		env.ErrorIs(items.Delete(env.Ctx, env.DB, 1, 0), dblock.ErrConflict)
	})
}

// The row changes after the transaction has read it. Each engine reports that in its own way, and each must count as
// ErrConflict.
func TestAStaleSnapshotIsAConflict(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		items := createItems(env, "1")
		database := env.Database
		options := &sql.TxOptions{Isolation: sql.LevelRepeatableRead}
		switch env.Engine {
		case testdb.SQLite:
			database = env.Database.WithParameters("_txlock=deferred")
			options = nil
		case testdb.MariaDB:
			database = env.Database.WithParameters("innodb_snapshot_isolation=1")
		}

		db := database.Open(env.T)
		attempts := 0
		env.NoError(dblock.RetryOnConflict(env.Ctx, func(ctx context.Context) error {
			tx, err := db.BeginTx(ctx, options)
			env.NoError(err)
			defer tx.Rollback()
			var version int64
			env.NoError(tx.QueryRowContext(ctx, `SELECT version FROM items`).Scan(&version))
			attempts++
			if attempts == 1 {
				env.Exec(`UPDATE items SET version = 2`)
			}
			if _, err := items.Update(ctx, tx, 1, version, nil); err != nil {
				return err
			}
			return tx.Commit()
		}))
		env.Equal(2, attempts)
		env.EqualValues(3, env.Number(`SELECT version FROM items`))
	})
}

// The tap plays a proxy, which reports the loss and then goes on answering.
func TestALostBackendIsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		items := createItems(env, "1")
		db, tap := env.TappedPool()
		tap.Intercept(func(statement faults.Statement) error {
			if err := statement.Run(); err != nil || !strings.HasPrefix(statement.SQL, "UPDATE") {
				return err
			}
			if env.Engine == testdb.Postgres {
				return &pgconn.PgError{Code: "08P01", Message: "server conn crashed?"}
			}
			return &mysql.MySQLError{Number: 2013, Message: "Lost connection to MySQL server during query"}
		})

		_, err := items.Update(env.Ctx, db, 1, 1, nil)
		env.ErrorIs(err, dblock.ErrUnknownOutcome)
		env.EqualValues(2, env.Number(`SELECT version FROM items`))
	})
}
