package saga_test

import (
	"context"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// hangingCall returns a Do that says when it is called, and returns only when its context ends.
func hangingCall() (do func(context.Context, *call) error, entered <-chan struct{}) {
	calls := make(chan struct{}, 10)
	return func(ctx context.Context, _ *call) error {
		calls <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}, calls
}

// requireListed checks that the one saga has the same standing in every listing, and returns it.
func requireListed(env *harness.Env, inspector *saga.Inspector, want saga.Standing) saga.Info {
	env.T.Helper()
	all, err := inspector.List(env.Ctx, "", "", 10)
	env.NoError(err)
	env.Len(all, 1)
	env.Equal(want, all[0].Standing)

	some, err := inspector.List(env.Ctx, "order", want, 10)
	env.NoError(err)
	env.Len(some, 1)
	stats, err := inspector.Stats(env.Ctx)
	env.NoError(err)
	env.Equal([]saga.Stats{{Name: "order", Standing: want, Count: 1, Oldest: all[0].Started}}, stats)
	return all[0]
}

func TestACallThatHangsShowsItsProcessAndBecomesStuck(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		hang, entered := hangingCall()
		orders := open(env, env.Store(dblock.WithOwner("web-3")), []step{{Name: "a", Do: hang}})
		inspector := inspect(env)
		env.NoError(start(env, orders, "1", 0))
		env.Advance(time.Hour) // the wait for a process is no part of the call
		work(env, orders)
		harness.Await(env, entered)

		env.Advance(13 * time.Minute)
		info := requireListed(env, inspector, saga.Running)
		env.Equal("web-3", info.Holder)
		env.WithinDuration(info.Started.Add(time.Hour), info.Since, time.Minute)
		env.NotContains(env.Log(), "stuck")

		env.Advance(3 * time.Minute)
		env.Contains(requireListed(env, inspector, saga.Stuck).Error, `step "a": its call has not returned`)
		env.Logged("a saga is stuck")
		env.ErrorIs(inspector.Retry(env.Ctx, "order", "1"), dblock.ErrHeld)
		env.NoError(inspector.Abort(env.Ctx, "order", "1"))
		awaitOrder(env, inspector, "1", saga.Aborted)
	})
}

func TestACallIsNotStuckWithinItsTimeout(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		hang, entered := hangingCall()
		orders := open(env, env.Store(), []step{{Name: "a", Do: hang, Timeout: time.Hour}})
		inspector := inspect(env)
		env.NoError(start(env, orders, "1", 0))
		work(env, orders)
		harness.Await(env, entered)

		env.Advance(59 * time.Minute)
		requireListed(env, inspector, saga.Running)
		env.Advance(3 * time.Minute)
		requireListed(env, inspector, saga.Stuck)
	})
}

func TestAbortSaysThatItCannotEndAnUndoThatHangs(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		hang, entered := hangingCall()
		refuse := func(context.Context, *call) error { return saga.Refuse(errBoom) }
		orders := open(env, env.Store(), []step{{Name: "a", Do: succeed[int], Undo: hang}, {Name: "b", Do: refuse}})
		inspector := inspect(env)
		run(env.Ctx, env, orders, "1")
		harness.Await(env, entered)
		env.NoError(inspector.Abort(env.Ctx, "order", "1"), "it is rolling back already")

		env.Advance(16 * time.Minute)
		for _, err := range []error{inspector.Abort(env.Ctx, "order", "1"), inspector.Retry(env.Ctx, "order", "1")} {
			env.ErrorIs(err, dblock.ErrHeld)
			env.ErrorContains(err, "has not returned: restart the process")
		}
	})
}

func TestASiblingsLongTimeoutDoesNotHideABranchThatHangs(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		hang, entered := hangingCall()
		failThenHang := func(ctx context.Context, c *call) error {
			if c.Attempt == 1 {
				return errBoom
			}
			return hang(ctx, c)
		}
		orders := open(env, env.Store(), []step{{Name: "both", Parallel: []step{
			{Name: "long", Do: hang, Timeout: 24 * time.Hour},
			{Name: "hangs", Do: failThenHang, Backoff: []time.Duration{50 * time.Millisecond}},
		}}})
		env.NoError(start(env, orders, "1", 0))
		work(env, orders)
		harness.AwaitN(env, entered, 2)

		env.Advance(20 * time.Minute)
		requireListed(env, inspect(env), saga.Stuck)
		env.Logged(`step \"hangs\": its call has not returned`)
	})
}
