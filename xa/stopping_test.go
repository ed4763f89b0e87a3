package xa_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/xa"
)

func TestRecoveryGoesOnForATransactionThatShutdownWaitsFor(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		dying := leaveHalfCommitted(env, 1, bankA, bankB)
		store := env.Store()
		coordinator := open(env, store, pools{"a": bankA.pool(), "b": bankB.pool()}, xa.Timeout(hang))
		began := make(chan struct{})
		done := env.Go(func() error {
			return coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
				close(began)
				return transfer(1, "a")(ctx, tx)
			})
		})

		harness.Await(env, began)
		stopped := env.Go(func() error { return store.Shutdown(env.Ctx) })
		env.Until("the store is stopping", func() bool { return errors.Is(coordinator.Do(env.Ctx, transfer(0)), dblock.ErrClosed) })

		env.NoError(dying.Close())
		expectDuplicates(env, []<-chan error{done})
		env.NoError(harness.Await(env, stopped))
	})
}

func TestShutdownLetsATransactionCommitAndLeavesNoDecision(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		store := env.Store()
		coordinator := open(env, store, pools{"a": bankA.pool(), "b": bankB.pool()})
		var stopped <-chan error
		env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			stopped = env.Go(func() error { return store.Shutdown(env.Ctx) })
			env.Until("the store is stopping", func() bool {
				return errors.Is(coordinator.Do(env.Ctx, transfer(0)), dblock.ErrClosed)
			})
			return transfer(1, "a", "b")(ctx, tx)
		}))
		env.NoError(harness.Await(env, stopped))
		env.Equal([]int{1}, bankA.transfers())
		env.Zero(storedDecisions(env))
	})
}

func TestCloseDuringAPrepareRollsBackAndSaysWhy(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		pool, tap := bankA.tapped()
		store := env.Store()
		coordinator := open(env, store, pools{"a": pool, "b": bankB.pool()})
		preparing := make(chan struct{})
		closed := env.Go(func() error {
			<-preparing
			return store.Close()
		})
		err := coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			tap.Intercept(at(prepares, func(statement faults.Statement) error {
				close(preparing)
				<-host.Of(store).Stopping().Done()
				time.Sleep(300 * time.Millisecond) // for longer than a statement may outlast its context
				return statement.Run()
			}))
			return transfer(1, "a", "b")(ctx, tx)
		})
		env.ErrorIs(err, dblock.ErrClosed)
		env.NotErrorIs(err, dblock.ErrUnknownOutcome)
		env.NoError(harness.Await(env, closed))

		recoverAll(env, open(env, env.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.Empty(bankA.transfers())
		env.Empty(bankB.transfers())
	})
}
