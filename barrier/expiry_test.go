package barrier_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestMain(m *testing.M) { harness.Main(m) }

const day = 24 * time.Hour

type gate func(context.Context, dblock.Tx, string) (bool, error)

func open(env *harness.Env, store *dblock.Store, opts ...barrier.Option) *barrier.Barrier {
	gates, err := barrier.Open(env.Ctx, store, opts...)
	env.NoError(err)
	return gates
}

// pass calls a gate in a transaction of its own.
func pass(env *harness.Env, call gate, key string) (work bool, err error) {
	err = env.Transact(func(tx *sql.Tx) error {
		work, err = call(env.Ctx, tx, key)
		return err
	})
	return work, err
}

func requireAnswer(env *harness.Env, want bool, call gate, key string) {
	env.T.Helper()
	work, err := pass(env, call, key)
	env.NoError(err)
	env.Equal(want, work, key)
}

// reapAfter moves the time on, and returns how many rows the barrier has after a pass of the reaper.
func reapAfter(env *harness.Env, store *dblock.Store, d time.Duration) int64 {
	env.Advance(d)
	_, err := store.Reap(env.Ctx)
	env.NoError(err)
	return env.Number(`SELECT COUNT(*) FROM dblock_barrier`)
}

func TestASagaThatIsAbortedAfterAMonthIsRefunded(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		gates := open(env, store)
		env.Exec(`CREATE TABLE charges (cents BIGINT)`)
		book := func(call gate, cents string) func(context.Context, *saga.Call[int]) error {
			return func(ctx context.Context, c *saga.Call[int]) error {
				return env.Transact(func(tx *sql.Tx) error {
					if work, err := call(ctx, tx, c.Key); !work {
						return err
					}
					_, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (`+cents+`)`)
					return err
				})
			}
		}

		orders, err := saga.Open(env.Ctx, store, "order", []saga.Step[int]{
			{Name: "charge", Do: book(gates.Do, "4999"), Undo: book(gates.Cancel, "-4999")},
			{Name: "ship", Await: true, Do: func(context.Context, *saga.Call[int]) error { return nil }},
		})
		env.NoError(err)
		ended := env.Go(func() error {
			_, err := orders.Run(env.Ctx, "1", 0)
			return err
		})
		env.Until("it waits", func() bool { return env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE state = 2`) == 1 })

		reapAfter(env, store, 31*day)
		env.NoError(orders.Abort(env.Ctx, "1"))
		env.ErrorIs(harness.Await(env, ended), saga.ErrAborted)
		env.Zero(env.Number(`SELECT SUM(cents) FROM charges`))
	})
}

func TestOnlyKeepForLetsADoExpire(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		plain := open(env, store)
		brief := open(env, store, barrier.KeepFor(time.Hour))
		requireAnswer(env, true, plain.Do, "plain")
		requireAnswer(env, false, brief.Do, "plain")
		requireAnswer(env, true, brief.Do, "brief")
		requireAnswer(env, true, brief.Do, "repeated with no KeepFor")
		requireAnswer(env, false, plain.Do, "repeated with no KeepFor")

		// An earlier release writes this row, after the barrier has been opened.
		env.Exec(`INSERT INTO dblock_barrier (state, expires, scope, id) VALUES (1, ?, ?, ?)`,
			time.Now().Add(30*day).UnixMicro(), []byte{}, []byte("old"))

		env.EqualValues(3, reapAfter(env, store, 31*day))
		env.EqualValues(3, reapAfter(env, store, 1000*day))
		for _, key := range []string{"plain", "repeated with no KeepFor", "old"} {
			requireAnswer(env, true, plain.Cancel, key)
		}
		env.Zero(reapAfter(env, store, 31*day))
	})
}

func TestAWindowCountsFromTheLastRepeat(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		gates := open(env, store)
		chosen := open(env, store, barrier.KeepFor(30*day))
		brief := open(env, store, barrier.KeepFor(time.Hour))
		first := func(ctx context.Context, tx dblock.Tx, id string) (bool, error) {
			return gates.First(ctx, tx, "inbox", id)
		}

		requireAnswer(env, true, first, "seen")
		requireAnswer(env, true, chosen.Do, "done")
		for _, key := range []string{"confirmed", "tried again", "cancelled too late"} {
			requireAnswer(env, true, gates.Try, key)
			requireAnswer(env, true, gates.Confirm, key)
		}
		requireAnswer(env, false, gates.Cancel, "cancelled")
		requireAnswer(env, false, gates.Cancel, "done too late")

		for range 2 {
			env.EqualValues(7, reapAfter(env, store, 20*day))
			requireAnswer(env, false, first, "seen")
			requireAnswer(env, false, chosen.Do, "done")
			requireAnswer(env, false, gates.Confirm, "confirmed")
			requireAnswer(env, false, gates.Try, "tried again")
			requireAnswer(env, false, gates.Cancel, "cancelled")
			requireAnswer(env, false, brief.Cancel, "cancelled") // a shorter window does not cut a longer one
			_, err := pass(env, gates.Cancel, "cancelled too late")
			env.ErrorIs(err, barrier.ErrConfirmed)
			_, err = pass(env, gates.Do, "done too late")
			env.ErrorIs(err, barrier.ErrCancelled)
		}
		env.Zero(reapAfter(env, store, 31*day))
	})
}
