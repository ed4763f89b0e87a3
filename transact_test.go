package dblock_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
)

func createCounters(env *harness.Env) {
	env.Exec(`CREATE TABLE counters (id INTEGER PRIMARY KEY, n INTEGER)`)
	env.Exec(`INSERT INTO counters VALUES (1, 0), (2, 0)`)
}

func raiseCounter(env *harness.Env, tx *sql.Tx, id int) error {
	_, err := tx.ExecContext(env.Ctx, env.Engine.Rebind(`UPDATE counters SET n = n + 1 WHERE id = ?`), id)
	return err
}

func TestTransactCommitsOnlyAfterNil(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		createCounters(env)
		raiseThen := func(end func(*sql.Tx) error) error {
			return store.Transact(env.Ctx, func(tx *sql.Tx) error {
				env.NoError(raiseCounter(env, tx, 1))
				return end(tx)
			})
		}

		env.Equal(errBoom, raiseThen(func(*sql.Tx) error { return errBoom }))
		env.Panics(func() { _ = raiseThen(func(*sql.Tx) error { panic("boom") }) })
		env.ErrorIs(raiseThen((*sql.Tx).Rollback), dblock.ErrInvalid)
		env.NoError(raiseThen(func(*sql.Tx) error { return nil }))
		env.EqualValues(1, env.Number(`SELECT SUM(n) FROM counters`))

		env.ErrorIs(store.Transact(env.Ctx, nil), dblock.ErrInvalid)
		env.NoError(store.Close())
		env.ErrorIs(raiseThen(nil), dblock.ErrClosed)
	})
}

// Each transaction completes a run before it meets the other, so the loser's repeat must be able to complete the run again.
func TestTransactRepeatsAfterADeadlock(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		createCounters(env)
		var calls atomic.Int64
		var bothHoldARow sync.WaitGroup
		bothHoldARow.Add(2)

		env.NoError(harness.Concurrently(2, func(i int) error {
			meet := sync.OnceFunc(func() {
				bothHoldARow.Done()
				bothHoldARow.Wait()
			})
			store := eitherStore(env, i)
			_, err := store.Once(env.Ctx, []string{"a", "b"}[i], "1", func(ctx context.Context, attempt *dblock.Attempt) error {
				return store.Transact(ctx, func(tx *sql.Tx) error {
					calls.Add(1)
					if err := attempt.Complete(ctx, tx, nil); err != nil {
						return err
					}
					if err := raiseCounter(env, tx, 1+i); err != nil {
						return err
					}
					meet()
					return raiseCounter(env, tx, 2-i)
				})
			})
			return err
		}))
		env.GreaterOrEqual(calls.Load(), int64(3))
		env.EqualValues(4, env.Number(`SELECT SUM(n) FROM counters`))
	})
}

// The first call reads before it guards, and the last holder commits in between, so its snapshot is too old.
func TestTransactRepeatsAfterAStaleSnapshot(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		createCounters(env)
		plain, _ := env.TappedPool()
		store := env.StoreOn(plain)
		previous := env.MustAcquire(env.B, "x")
		var lock *dblock.Lock

		env.NoError(store.Transact(env.Ctx, func(tx *sql.Tx) error {
			if env.Engine.Dialect().String() == "postgres" {
				_, err := tx.ExecContext(env.Ctx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ`)
				env.NoError(err)
			}
			var n int
			env.NoError(tx.QueryRowContext(env.Ctx, `SELECT n FROM counters WHERE id = 1`).Scan(&n))
			if lock == nil {
				env.NoError(env.B.Transact(env.Ctx, func(tx *sql.Tx) error {
					env.NoError(previous.Guard(env.Ctx, tx))
					return raiseCounter(env, tx, 1)
				}))
				env.MustRelease(previous)
				lock = env.MustAcquire(store, "x")
			}
			if err := lock.Guard(env.Ctx, tx); err != nil {
				return err
			}
			_, err := tx.ExecContext(env.Ctx, env.Engine.Rebind(`UPDATE counters SET n = ? WHERE id = 1`), n+1)
			return err
		}))
		env.EqualValues(2, env.Number(`SELECT SUM(n) FROM counters`))
	})
}

func TestTransactNeverRepeatsACommitInDoubt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		createCounters(env)
		tap.Once(faults.DropReply)
		err := store.Transact(env.Ctx, func(tx *sql.Tx) error { return raiseCounter(env, tx, 1) })
		env.ErrorIs(err, dblock.ErrUnknownOutcome)
		env.EqualValues(1, env.Number(`SELECT SUM(n) FROM counters`))
	})
}
