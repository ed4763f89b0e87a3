package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

// attemptNumbers consumes the group "g" of the topic "t", and returns the attempt at which each of n messages came.
func attemptNumbers(env *harness.Env, box *outbox.Box, n int) []int {
	seen := make(chan int, n)
	stop := consume(env, box, "g", func(_ context.Context, delivery *outbox.Delivery) error {
		seen <- delivery.Attempt
		return nil
	})
	var all []int
	for range n {
		all = append(all, harness.Await(env, seen))
	}
	env.ErrorIs(stop(), context.Canceled)
	return all
}

func TestAHandlerThatAStopCutsShortUsesNoAttemptWhateverItReturns(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		for _, closing := range []bool{false, true} {
			store := env.Store()
			started := make(chan string, 3)
			stop := consume(env, open(env, store), "g", func(ctx context.Context, delivery *outbox.Delivery) error {
				started <- delivery.ID
				<-ctx.Done()
				switch delivery.ID {
				case "permanent":
					return dblock.Permanent(fmt.Errorf("calling the bank: %w", ctx.Err()))
				case "opaque":
					return dblock.Permanent(errBoom)
				}
				_ = env.Transact(func(tx *sql.Tx) error { return delivery.Complete(ctx, tx) }) // a careless handler
				return nil
			}, outbox.Backoff())

			publish(env, box, "permanent", "opaque", "uncommitted")
			harness.AwaitN(env, started, 3)
			if closing {
				env.NoError(store.Close())
			}
			env.Error(stop())

			env.Zero(statsOf(env, box, "g").Dead)
			env.Equal([]int{1, 1, 1}, attemptNumbers(env, box, 3))
		}
	})
}

func TestARelayThatIsRefusedALockByShutdownUsesNoAttempt(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		publish(env, box, "1")
		started := make(chan string, 1)
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				started <- batch[0].ID
				for {
					if err := store.Do(env.Ctx, "x", func(context.Context, *dblock.Lock) error { return nil }); err != nil {
						return dblock.Permanent(err)
					}
				}
			})
		})
		harness.AwaitN(env, started, 1)
		env.NoError(store.Shutdown(env.Ctx))

		successor := open(env, env.Store())
		env.Zero(statsOf(env, successor, "g").Dead)
		env.Equal([]int{1}, attemptNumbers(env, successor, 1))
	})
}

func TestClosingTheStoreAndThenItsPoolHandsMessagesBack(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		pool := env.Database.Open(env.T)
		store := env.StoreOn(pool)
		box := open(env, store)
		publish(env, box, numberedIDs(0, 10, 10)...)
		started := make(chan string, 10)
		stop := consume(env, box, "g", func(ctx context.Context, delivery *outbox.Delivery) error {
			started <- delivery.ID
			<-ctx.Done()
			return ctx.Err()
		})
		harness.AwaitN(env, started, 10)
		successor := open(env, env.Store())

		env.NoError(store.Close())
		env.NoError(pool.Close())
		env.Error(stop())
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state <> 0`), "the successor need not wait")
		env.Equal([]int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, attemptNumbers(env, successor, 10))
	})
}

func TestCloseKillsNoMessageWhicheverOfItsLocksEndsFirst(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		ids := []string{"1", "2", "3", "4", "5", "6", "7", "8"}
		started := make(chan string, len(ids))
		stop := consume(env, box, "g", func(_ context.Context, delivery *outbox.Delivery) error {
			inner, err := store.Acquire(env.Ctx, "inner "+delivery.ID)
			if err != nil {
				return err
			}
			started <- delivery.ID
			<-inner.Context().Done()
			return dblock.Permanent(errBoom)
		})

		publish(env, box, ids...)
		harness.AwaitN(env, started, len(ids))
		env.NoError(store.Close())
		env.ErrorIs(stop(), dblock.ErrClosed)
		env.Zero(statsOf(env, open(env, env.Store()), "g").Dead)
	})
}

func TestAHandlerCanTakeLocksDuringShutdown(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		started := make(chan string, 1)
		stopping := host.Of(store).Stopping()
		consume(env, box, "g", func(ctx context.Context, delivery *outbox.Delivery) error {
			started <- delivery.ID
			<-stopping.Done()
			return store.Do(ctx, "account", func(context.Context, *dblock.Lock) error { return nil })
		})

		publish(env, box, "1")
		harness.AwaitN(env, started, 1)
		env.NoError(store.Shutdown(env.Ctx))
		env.Zero(statsOf(env, open(env, env.Store()), "g").Pending)
	})
}

func TestStoppingUsesNoAttempt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.B)
		for _, how := range []string{"cancel", "close", "shutdown", "shutdown, and a lock"} {
			store := env.Store()
			started := make(chan string, 100)
			finish := make(chan struct{})
			stop := subscribeAndConsume(env, open(env, store), func(ctx context.Context, delivery *outbox.Delivery) error {
				if delivery.ID == "quick" {
					return nil
				}
				started <- delivery.ID
				select {
				case <-finish:
					if how == "shutdown, and a lock" {
						return store.Do(env.Ctx, "x", doNothing) // only the handler's own context would be let in
					}
				case <-ctx.Done():
				}
				return ctx.Err()
			}, outbox.Workers(1), outbox.Backoff())

			publish(env, box, "quick", "1", "2", "3")
			env.Equal("1", harness.Await(env, started))
			want := []string{"1", "2", "3"}
			switch how {
			case "close":
				env.NoError(store.Close())
			case "shutdown", "shutdown, and a lock":
				done := env.Go(func() error { return store.Shutdown(env.Ctx) })
				env.Until("it is stopping", func() bool { return errors.Is(store.Do(env.Ctx, "x", doNothing), dblock.ErrClosed) })
				close(finish)
				env.NoError(harness.Await(env, done))
			}

			if how == "shutdown" {
				want = want[1:]
			}
			env.Error(stop())
			env.Empty(started)

			got := make(chan string, 10)
			stop = subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
				got <- strings.Repeat(delivery.ID, delivery.Attempt)
				return nil
			})
			env.ElementsMatch(want, harness.AwaitN(env, got, len(want)), how)
			awaitBacklog(env, box, "g", 0, 0)
			env.ErrorIs(stop(), context.Canceled)
		}
	})
}
