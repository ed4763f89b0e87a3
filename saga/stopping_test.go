package saga_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// drivers are the two ways in which a process comes to drive the saga with the given id.
var drivers = map[string]func(*harness.Env, *saga.Saga[int], string){
	"Run": func(env *harness.Env, orders *saga.Saga[int], id string) { run(env.Ctx, env, orders, id) },
	"Work": func(env *harness.Env, orders *saga.Saga[int], id string) {
		env.NoError(start(env, orders, id, 0))
		work(env, orders)
	},
}

func doNothing(context.Context, *dblock.Lock) error { return nil }

func TestAStepCanTakeLocksDuringShutdown(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		inspector := inspect(env)
		for id, drive := range drivers {
			store := env.Store()
			entered := make(chan struct{})
			stopping := make(chan struct{})
			locked := make(chan error, 1)
			drive(env, open(env, store, []step{{Name: "a", Do: func(ctx context.Context, _ *call) error {
				close(entered)
				<-stopping
				locked <- store.Do(ctx, "account", doNothing)
				return nil
			}}}), id)

			harness.Await(env, entered)
			stopped := env.Go(func() error { return store.Shutdown(env.Ctx) })
			env.Until("it is stopping", func() bool { return errors.Is(store.Do(env.Ctx, "other", doNothing), dblock.ErrClosed) })
			close(stopping)
			env.NoError(harness.Await(env, locked), id)
			env.NoError(harness.Await(env, stopped))
			awaitOrder(env, inspector, id, saga.Done)
		}
	})
}

// finishElsewhere has another process finish a saga that has been handed back, and returns the number of its attempt.
func finishElsewhere(env *harness.Env, id string, local bool) int {
	env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE holder <> 0`), id)
	note := func(_ context.Context, c *call) error {
		*c.State = c.Attempt
		return nil
	}
	attempt, err := open(env, env.Store(), []step{{Name: "a", Local: local, Do: note}}).Run(env.Ctx, id, 0)
	env.NoError(err, id)
	return attempt
}

func TestAStepThatAStopCutsShortIsHandedBackAtOnce(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		for name, drive := range drivers {
			for _, local := range []bool{false, true} {
				id := fmt.Sprint(name, " ", local)
				pool := env.Database.Open(env.T)
				store := env.StoreOn(pool)
				entered := make(chan struct{})
				drive(env, open(env, store, []step{{
					Name:    "a",
					Local:   local,
					Backoff: []time.Duration{},
					Do: func(ctx context.Context, _ *call) error {
						close(entered)
						<-ctx.Done()
						return dblock.Permanent(ctx.Err())
					},
				}}), id)

				harness.Await(env, entered)
				env.NoError(store.Close())
				env.NoError(pool.Close())
				env.Equal(1, finishElsewhere(env, id, local), id)
			}
		}
	})
}

func TestErrClosedDuringShutdownCausesNoRollback(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		for id, mark := range map[string]func(error) error{"permanent": dblock.Permanent, "refused": saga.Refuse} {
			store := env.Store()
			entered := make(chan struct{})
			run(env.Ctx, env, open(env, store, []step{{Name: "a", Do: func(context.Context, *call) error {
				close(entered)
				for {
					// This context is not the step's, so the store refuses it.
					if err := store.Do(env.Ctx, "account", doNothing); err != nil {
						return mark(fmt.Errorf("locking the account: %w", err))
					}
				}
			}}}), id)

			harness.Await(env, entered)
			env.NoError(store.Shutdown(env.Ctx))
			env.Equal(1, finishElsewhere(env, id, false), id)
		}
	})
}

func TestALocalStepThatWaitsForRoomDoesNotStartDuringShutdown(t *testing.T) {
	harness.Servers(t, func(env *harness.Env) {
		store := env.StoreOn(env.Pool(2))
		entered := make(chan string, 2)
		finish := make(chan struct{})
		orders := open(env, store, []step{{Name: "a", Local: true, Do: func(_ context.Context, c *call) error {
			entered <- c.ID
			<-finish
			return nil
		}}})

		run(env.Ctx, env, orders, "first")
		harness.Await(env, entered)
		run(env.Ctx, env, orders, "second")
		held := func() int64 { return env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE holder <> 0`) }
		env.Until("both are held", func() bool { return held() == 2 })

		stopped := env.Go(func() error { return store.Shutdown(env.Ctx) })
		env.Until("the second is handed back", func() bool { return held() == 1 })
		close(finish)
		env.NoError(harness.Await(env, stopped))
		env.Empty(entered)
		env.Equal(1, finishElsewhere(env, "second", true))
	})
}

func TestCloseRollsNoSagaBackWhicheverOfItsLocksEndsFirst(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		entered := make(chan struct{})
		refuseOnLoss := func(ctx context.Context, c *call) error {
			lock, err := store.Acquire(ctx, "account "+c.ID)
			if err != nil {
				return err
			}
			entered <- struct{}{}
			<-lock.Context().Done()
			return saga.Refuse(lock.Context().Err())
		}

		for i := range 20 {
			sagas, err := saga.Open(env.Ctx, store, fmt.Sprint("kind ", i), []step{
				{Name: "a", Do: refuseOnLoss, Undo: succeed[int]},
			})
			env.NoError(err)
			run(env.Ctx, env, sagas, fmt.Sprint(i))
			harness.Await(env, entered)
		}
		env.NoError(store.Close())

		running, err := inspect(env).List(env.Ctx, "", saga.Running, 100)
		env.NoError(err)
		env.Len(running, 20)
	})
}

func TestARefusalThatKeepsOnlyTheTextOfErrClosedCausesNoRollback(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		entered := make(chan struct{})
		lockUntilRefused := func(context.Context, *call) error {
			close(entered)
			for {
				if err := store.Do(env.Ctx, "account", doNothing); err != nil {
					return saga.Refuse(errors.New("locking: " + err.Error()))
				}
			}
		}

		run(env.Ctx, env, open(env, store, []step{{Name: "a", Do: lockUntilRefused, Undo: succeed[int]}}), "1")
		harness.Await(env, entered)
		env.NoError(store.Shutdown(env.Ctx))
		requireListed(env, inspect(env), saga.Running)
	})
}
