package dblock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestADowngradeLetsInReadersButNoWriter(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x")
		fence := lock.Fence()
		reader := env.StartWaiter(env.Ctx, env.B, "x", dblock.Shared())
		writer := env.StartWaiter(env.Ctx, env.B, "x")
		lateReader := env.StartWaiter(env.Ctx, env.B, "x", dblock.Shared())

		env.NoError(lock.Downgrade(env.Ctx))
		env.NoError(lock.Downgrade(env.Ctx))
		env.MustRelease(env.AwaitGrant(reader))
		own := env.Claims("x")[0]
		env.True(own.Shared)
		env.Equal(fence, own.Fence)
		env.Empty(writer)
		env.Empty(lateReader)

		env.ErrorIs(lock.Guard(env.Ctx, env.Begin()), dblock.ErrInvalid)
		env.ErrorIs(env.A.Do(lock.Context(), "x", doNothing, dblock.Reentrant()), dblock.ErrInvalid)
		env.NoError(env.A.Do(lock.Context(), "x", doNothing, dblock.Reentrant(), dblock.Shared()))
		env.MustRelease(lock)
		env.Greater(env.AwaitGrant(writer).Fence(), fence)
		env.ErrorIs(lock.Downgrade(env.Ctx), dblock.ErrLost)
	})
}

func TestADowngradeWaitsForGuardedTransactions(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		createCounters(env)
		lock := env.MustAcquire(env.A, "x")
		reader := env.StartWaiter(env.Ctx, env.B, "x", dblock.Shared())
		tx := env.Begin()
		env.NoError(lock.Guard(env.Ctx, tx))
		env.NoError(raiseCounter(env, tx, 1))

		impatient, cancel := context.WithTimeout(env.Ctx, 200*time.Millisecond)
		defer cancel()
		env.ErrorIs(lock.Downgrade(impatient), context.DeadlineExceeded)
		env.False(env.Claims("x")[0].Shared)

		downgraded := env.Go(func() error { return lock.Downgrade(env.Ctx) })
		env.NoError(tx.Commit())
		env.NoError(harness.Await(env, downgraded))
		env.AwaitGrant(reader)
		env.EqualValues(1, env.Number(`SELECT SUM(n) FROM counters`))
	})
}

func TestADowngradeInDoubtEndsGuarding(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		lock := env.MustAcquire(store, "x")
		tap.Intercept(func(s faults.Statement) error {
			if s.Commits {
				return faults.DropReply(s)
			}
			return s.Run()
		})
		env.Error(lock.Downgrade(env.Ctx))
		tap.Intercept(nil)

		env.ErrorIs(lock.Guard(env.Ctx, env.Begin()), dblock.ErrInvalid)
		env.MustRefuse(env.B, "x")
		env.NoError(lock.Downgrade(env.Ctx))
	})
}

func TestWhatCannotBeDowngraded(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for name, option := range map[string]dblock.LockOption{
			"shared": dblock.Shared(), "permit": dblock.Limit(2), "manual": dblock.NoRenew(), "held": dblock.HoldAtLeast(time.Second),
		} {
			env.ErrorIs(env.MustAcquire(env.A, name, option).Downgrade(env.Ctx), dblock.ErrInvalid, name)
		}

		outer := env.MustAcquire(env.A, "x")
		env.ErrorIs(env.A.Do(outer.Context(), "x", func(ctx context.Context, inner *dblock.Lock) error {
			return errors.Join(inner.Downgrade(ctx), outer.Downgrade(ctx))
		}, dblock.Reentrant()), dblock.ErrInvalid)
		env.MustRefuse(env.B, "x", dblock.Shared())

		expireClaim(env, outer)
		env.ErrorIs(outer.Downgrade(env.Ctx), dblock.ErrLost)
	})
}
