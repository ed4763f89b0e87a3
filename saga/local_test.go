package saga_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

// bookingSteps returns a Local step that inserts a row and then calls finish. Its Undo deletes the row.
func bookingSteps(env *harness.Env, finish func(context.Context, *call) error) []step {
	env.Exec(`CREATE TABLE IF NOT EXISTS bookings (id VARCHAR(50))`)
	return []step{{
		Name:    "book",
		Local:   true,
		Backoff: []time.Duration{0, 0},
		Do: func(ctx context.Context, c *call) error {
			if _, err := c.Tx.ExecContext(ctx, env.Engine.Rebind(`INSERT INTO bookings VALUES (?)`), c.ID); err != nil {
				return err
			}
			return finish(ctx, c)
		},
		Undo: func(ctx context.Context, c *call) error {
			_, err := c.Tx.ExecContext(ctx, env.Engine.Rebind(`DELETE FROM bookings WHERE id = ?`), c.ID)
			return err
		},
	}}
}

func countBookings(env *harness.Env, id string) int64 {
	return env.Number(`SELECT COUNT(*) FROM bookings WHERE id = ?`, id)
}

func TestALocalStepThatCommitsItselfRunsOnceAndIsUndoneByAbort(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		inspector := inspect(env)
		orders := open(env, store, bookingSteps(env, func(_ context.Context, c *call) error {
			err := c.Tx.Commit()
			switch c.ID {
			case "fails":
				return errors.Join(err, errBoom)
			case "refuses":
				return saga.Refuse(err)
			case "dies":
				runtime.Goexit() // the driver stores nothing, as in a crash
			}
			return err
		}))

		work(env, orders)
		for _, id := range []string{"returns nil", "fails", "refuses", "dies"} {
			env.NoError(start(env, orders, id, 0))
			env.Contains(awaitOrder(env, inspector, id, saga.Stuck).Error, "ended Call.Tx")
			env.EqualValues(1, countBookings(env, id), id)

			env.NoError(orders.Abort(env.Ctx, id))
			_, err := orders.Wait(env.Ctx, id)
			env.ErrorIs(err, saga.ErrAborted)
			env.Zero(countBookings(env, id), id)
		}

		env.NoError(start(env, orders, "retried", 0))
		awaitOrder(env, inspector, "retried", saga.Stuck)
		env.ErrorIs(inspector.Retry(env.Ctx, "order", "retried"), dblock.ErrConflict)
		env.NoError(inspector.MarkDone(env.Ctx, "order", "retried", "book", saga.Do))
		awaitOrder(env, inspector, "retried", saga.Done)

		env.Advance(31 * 24 * time.Hour)
		_, err := store.Reap(env.Ctx)
		env.NoError(err)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_saga_signals`))
	})
}

func TestAnAbortLeavesASagaStuckIfNobodyKnowsWhetherItsStepCommitted(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		inspector := inspect(env)
		orders := open(env, env.Store(), bookingSteps(env, func(_ context.Context, c *call) error { return c.Tx.Commit() }))
		work(env, orders)
		env.NoError(start(env, orders, "1", 0))
		awaitIdle(env, "1")
		rewriteProgress(env, "1", func(progress string) string {
			progress = regexp.MustCompile(`"unknown":true,`).ReplaceAllString(progress, "")
			return regexp.MustCompile(`it has ended[^"]*`).ReplaceAllString(progress,
				"it has ended Call.Tx itself, so nobody knows whether it has had its effect")
		})

		env.NoError(orders.Abort(env.Ctx, "1"))
		awaitIdle(env, "1")
		info, _, err := inspector.History(env.Ctx, "order", "1")
		env.NoError(err)
		env.Equal(saga.Stuck, info.Standing)

		env.NoError(inspector.MarkDone(env.Ctx, "order", "1", "book", saga.Do))
		awaitOrder(env, inspector, "1", saga.Aborted)
		env.Zero(countBookings(env, "1"))
	})
}

func TestALocalStepThatCommitsImplicitlyHasItsEffectOnce(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		inspector := inspect(env)
		orders := open(env, env.Store(), bookingSteps(env, func(ctx context.Context, c *call) error {
			_, err := c.Tx.ExecContext(ctx, `CREATE TABLE archive (n INT)`)
			return err
		}))
		_, err := orders.Run(env.Ctx, "creates", 0)
		env.EqualValues(1, countBookings(env, "creates"))
		env.NoError(err)

		// The statement commits even though it fails.
		run(env.Ctx, env, orders, "exists")
		awaitOrder(env, inspector, "exists", saga.Stuck)
		env.EqualValues(1, countBookings(env, "exists"))
	}, testdb.MySQL, testdb.MariaDB)
}

func TestALocalStepThatWasRolledBackUnseenIsNotTakenForDone(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		orders := open(env, env.Store(), bookingSteps(env, func(ctx context.Context, c *call) error {
			if c.Attempt == 1 {
				_, _ = c.Tx.ExecContext(ctx, `ROLLBACK`)
			}
			return nil
		}))
		_, err := orders.Run(env.Ctx, "1", 0)
		env.NoError(err)
		env.EqualValues(1, countBookings(env, "1"))
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_saga_signals`))
	})
}

// runAll calls Run for n sagas at once.
func runAll(env *harness.Env, orders *saga.Saga[int], prefix string, n int) error {
	failures := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { _, failures[i] = orders.Run(env.Ctx, fmt.Sprint(prefix, i), 0) })
	}
	wg.Wait()
	return errors.Join(failures...)
}

func TestLocalStepsLeaveRoomInThePoolForTheirLocks(t *testing.T) {
	harness.Servers(t, func(env *harness.Env) {
		const poolSize, each = 6, 20
		store := env.StoreOn(env.Pool(poolSize))
		var open, most atomic.Int64
		lock := func(ctx context.Context, c *call) error {
			most.Store(max(most.Load(), open.Add(1)))
			defer open.Add(-1)
			time.Sleep(20 * time.Millisecond) // so that the steps overlap
			return store.Do(ctx, c.Key, func(context.Context, *dblock.Lock) error { return nil })
		}

		var ended []<-chan error
		for _, name := range []string{"order", "refund"} {
			sagas, err := saga.Open(env.Ctx, store, name, []step{
				{Name: "a", Local: true, Do: lock, Timeout: 10 * time.Second, Backoff: []time.Duration{}},
			})
			env.NoError(err)
			ended = append(ended, env.Go(func() error { return runAll(env, sagas, "", each) }))
		}

		for _, result := range ended {
			env.NoError(harness.Await(env, result))
		}
		env.Less(most.Load(), int64(poolSize))
	})
}

func TestLocalStepsOnSQLiteLetRenewalsGoFirst(t *testing.T) {
	testdb.Slow(t)
	harness.On(t, func(env *harness.Env) {
		store := env.Store()
		unrelated, err := store.Acquire(env.Ctx, "unrelated", dblock.TTL(2*time.Second))
		env.NoError(err)
		slow := func(context.Context, *call) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}
		// The last step waits for longer than its timeout, and has only one attempt.
		orders := open(env, store, []step{{Name: "a", Local: true, Do: slow, Timeout: 2 * time.Second, Backoff: []time.Duration{}}})
		err = runAll(env, orders, "", 300)
		env.NoError(context.Cause(unrelated.Context()))
		env.NoError(err)
	}, testdb.SQLite)
}

// The first write of the item's result is lost. By then each statement commits by itself, unless dblock sees to it.
func TestALocalItemThatCommitsImplicitlyHasItsEffectOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store, tap := env.TappedStore()
		var loseItems atomic.Bool
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "dblock_saga_items") && loseItems.Swap(false) {
				return errBoom
			}
			return statement.Run()
		})
		script := newBookingScript().on("do rooms/0", func(ctx context.Context, c *bookingCall) error {
			_, insertErr := c.Tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`)
			_, commitErr := c.Tx.ExecContext(ctx, `COMMIT`)
			loseItems.Store(true)
			return errors.Join(insertErr, commitErr)
		})
		bookings := openBookings(env, store, []bookingStep{script.step("rooms local")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", rooms(2))

		inspector := inspect(env)
		awaitStatus(env, inspector, "1", "rooms/0", saga.StepStuck)
		awaitStatus(env, inspector, "1", "rooms/1", saga.StepDone)
		env.NoError(bookings.Abort(env.Ctx, "1"))
		state, err := bookings.Wait(env.Ctx, "1")
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal([]string{"do rooms/1", "undo rooms/1", "undo rooms/0"}, state.Stored)
		env.Equal(1, env.CountRows("effects"))
	})
}

func TestAnAbortThatComesWhileALocalStepWaitsForRoomEndsItsContext(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		hang, entered := hangingCall()
		orders := open(env, env.StoreOn(env.Pool(2)), []step{{Name: "a", Local: true, Do: hang}})
		inspector := inspect(env)
		first := run(env.Ctx, env, orders, "first")
		harness.Await(env, entered)
		second := run(env.Ctx, env, orders, "second")
		awaitOrder(env, inspector, "second", saga.Running)

		env.NoError(inspector.Abort(env.Ctx, "order", "second"))
		time.Sleep(600 * time.Millisecond) // long enough for a look at the row
		env.NoError(inspector.Abort(env.Ctx, "order", "first"))
		env.ErrorIs(harness.Await(env, first), saga.ErrAborted)
		env.ErrorIs(harness.Await(env, second), saga.ErrAborted)
	})
}
