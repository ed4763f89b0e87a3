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
		a, b := newBank(env), newBank(env)
		dying := leaveHalfCommitted(env, 1, a, b)
		store := env.Store()
		c := open(env, store, pools{"a": a.pool(), "b": b.pool()}, xa.Timeout(hang))
		began := make(chan struct{})
		done := env.Go(func() error {
			return c.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
				close(began)
				return transfer(1, "a")(ctx, tx)
			})
		})
		harness.Await(env, began)
		stopped := env.Go(func() error { return store.Shutdown(env.Ctx) })
		env.Until("the store is stopping", func() bool { return errors.Is(c.Do(env.Ctx, transfer(0)), dblock.ErrClosed) })

		env.NoError(dying.Close())
		expectDuplicates(env, []<-chan error{done})
		env.NoError(harness.Await(env, stopped))
	})
}

func TestShutdownLetsATransactionCommitAndLeavesNoDecision(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		a, b := newBank(env), newBank(env)
		store := env.Store()
		c := open(env, store, pools{"a": a.pool(), "b": b.pool()})
		var stopped <-chan error
		env.NoError(c.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			stopped = env.Go(func() error { return store.Shutdown(env.Ctx) })
			env.Until("the store is stopping", func() bool { return errors.Is(c.Do(env.Ctx, transfer(0)), dblock.ErrClosed) })
			return transfer(1, "a", "b")(ctx, tx)
		}))
		env.NoError(harness.Await(env, stopped))
		env.Equal([]int{1}, a.transfers())
		env.Zero(storedDecisions(env))
	})
}

func TestCloseDuringAPrepareRollsBackAndSaysWhy(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		a, b := newBank(env), newBank(env)
		pool, tap := a.tapped()
		store := env.Store()
		c := open(env, store, pools{"a": pool, "b": b.pool()})
		preparing := make(chan struct{})
		closed := env.Go(func() error {
			<-preparing
			return store.Close()
		})
		err := c.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			tap.Intercept(at(prepares, func(st faults.Statement) error {
				close(preparing)
				<-host.Of(store).Stopping().Done()
				time.Sleep(300 * time.Millisecond) // for longer than a statement may outlast its context
				return st.Run()
			}))
			return transfer(1, "a", "b")(ctx, tx)
		})
		env.ErrorIs(err, dblock.ErrClosed)
		env.NotErrorIs(err, dblock.ErrUnknownOutcome)
		env.NoError(harness.Await(env, closed))

		recoverAll(env, open(env, env.Store(), pools{"a": a.pool(), "b": b.pool()}))
		env.Empty(a.transfers())
		env.Empty(b.transfers())
	})
}
