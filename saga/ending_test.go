package saga_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestTheProcessFinishesASagaWhoseCallerHasLeft(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		type key struct{}
		flaky := func(ctx context.Context, c *call) error {
			if c.Attempt == 1 || ctx.Value(key{}) == nil {
				return errBoom
			}
			return nil
		}

		orders := open(env, env.Store(), []step{
			{Name: "a", Do: flaky, Backoff: []time.Duration{time.Minute}},
			{Name: "b", Await: true, Do: succeed[int]},
		})
		inspector := inspect(env)
		ctx, leave := context.WithCancel(context.WithValue(env.Ctx, key{}, true))
		ended := run(ctx, env, orders, "1")
		awaitIdle(env, "1")
		leave()
		env.ErrorIs(harness.Await(env, ended), context.Canceled)

		env.Advance(time.Minute)
		awaitOrder(env, inspector, "1", saga.Waiting)
		elsewhere := open(env, env.Store(), []step{{Name: "a", Do: succeed[int]}})
		env.NoError(elsewhere.Signal(env.Ctx, "1", "b", nil))
		awaitOrder(env, inspector, "1", saga.Done)
	})
}

func TestASagaKeepsItsTimeoutWhenADeployRemovesAwait(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		inspector := inspect(env)
		before := open(env, store, []step{{Name: "paid", Await: true, AwaitTimeout: time.Hour, Do: succeed[int]}})
		after := open(env, store, []step{{Name: "paid", Do: succeed[int]}})
		forget := func(p string) string { return regexp.MustCompile(`,"await_timeout":\d+`).ReplaceAllString(p, "") }

		stop := work(env, before)
		for _, id := range []string{"waiting", "old and waiting"} {
			env.NoError(start(env, before, id, 0))
			awaitIdle(env, id)
		}
		stop()
		env.NoError(start(env, before, "new", 0))
		env.NoError(start(env, before, "old", 0))
		rewriteProgress(env, "old and waiting", forget)
		rewriteProgress(env, "old", forget)

		work(env, after)
		awaitIdle(env, "new")
		env.Advance(61 * time.Minute)
		for _, id := range []string{"waiting", "old and waiting", "new"} {
			env.Contains(awaitOrder(env, inspector, id, saga.Aborted).Error, "no signal came in 1h0m0s")
		}
		env.Contains(awaitOrder(env, inspector, "old", saga.Stuck).Error, "no record of its timeout")
		env.NoError(after.Signal(env.Ctx, "old", "paid", nil))
		awaitOrder(env, inspector, "old", saga.Done)
	})
}

func TestAbortEndsTheContextOfACall(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		entered := make(chan struct{}, 1)
		undone := make(chan struct{}, 1)
		hang := func(ctx context.Context, _ *call) error {
			entered <- struct{}{}
			<-ctx.Done()
			return saga.Refuse(ctx.Err()) // which says nothing of its effect
		}

		undo := func(ctx context.Context, _ *call) error {
			undone <- struct{}{}
			return ctx.Err()
		}
		ended := run(env.Ctx, env, open(env, env.Store(), []step{{Name: "a", Do: hang, Undo: undo}}), "1")
		harness.Await(env, entered)
		env.NoError(inspect(env).Abort(env.Ctx, "order", "1"))
		env.ErrorIs(harness.Await(env, ended), saga.ErrAborted)
		env.Len(undone, 1)
	})
}

func TestAbortEndsTheContextOfALocalCall(t *testing.T) {
	harness.Servers(t, func(env *harness.Env) {
		entered := make(chan struct{}, 1)
		ended := run(env.Ctx, env, open(env, env.Store(), bookingSteps(env, func(ctx context.Context, _ *call) error {
			entered <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})), "1")
		harness.Await(env, entered)
		env.NoError(inspect(env).Abort(env.Ctx, "order", "1"))
		env.ErrorIs(harness.Await(env, ended), saga.ErrAborted)
		env.Zero(countBookings(env, "1"))
	})
}

func TestASagaThatNobodyDrivesIsStuck(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		orders := open(env, env.Store(), []step{{Name: "a", Do: succeed[int]}})
		inspector := inspect(env)
		env.NoError(start(env, orders, "1", 0))
		env.Advance(14 * time.Minute)
		awaitOrder(env, inspector, "1", saga.Running)
		env.Advance(2 * time.Minute)
		env.Contains(awaitOrder(env, inspector, "1", saga.Stuck).Error, "calls Work")
		work(env, orders)
		awaitOrder(env, inspector, "1", saga.Done)
	})
}

func TestRunningOutOfAttemptsIsLogged(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		fail := func(_ context.Context, c *call) error {
			if c.ID == "refused" {
				return saga.Refuse(errBoom)
			}
			return errBoom
		}
		orders := open(env, env.Store(), []step{{Name: "a", Do: fail, Backoff: []time.Duration{0}}})
		for _, id := range []string{"refused", "failed"} {
			_, err := orders.Run(env.Ctx, id, 0)
			env.ErrorIs(err, saga.ErrAborted)
		}
		env.Logged(`msg="dblock: a saga is rolling back" name=order id=failed cause="step \"a\": boom"`)
		env.NotContains(env.Log(), "refused")
	})
}

func TestASagaWhoseProgressIsDamagedIsNotReportedAsDone(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		orders := open(env, env.Store(), []step{
			{Name: "a", Do: func(context.Context, *call) error { return saga.Refuse(errBoom) }},
		})
		_, err := orders.Run(env.Ctx, "1", 0)
		env.ErrorIs(err, saga.ErrAborted)
		rewriteProgress(env, "1", func(p string) string { return strings.TrimSuffix(p, "}") })
		_, err = orders.Wait(env.Ctx, "1")
		env.ErrorContains(err, "damaged")
	})
}

func TestASignalWithAnotherPayloadIsRefused(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		measure := func(_ context.Context, c *call) error {
			*c.State = len(c.Signal)
			return nil
		}
		orders := open(env, env.Store(), []step{{Name: "paid", Await: true, Do: measure}})
		env.NoError(start(env, orders, "1", 0))
		for range 2 {
			env.NoError(orders.Signal(env.Ctx, "1", "paid", []byte("pending")))
		}
		err := orders.Signal(env.Ctx, "1", "paid", []byte("ok"))
		env.ErrorIs(err, saga.ErrSignalDiffers)
		env.NotErrorIs(err, dblock.ErrConflict)
		env.NotContains(fmt.Sprint(err), "pending")

		length, err := orders.Run(env.Ctx, "1", 0)
		env.NoError(err)
		env.Equal(len("pending"), length)
	})
}

func TestTheProcessFinishesASagaWhoseCallerLeftWhileWorkWasRunning(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		failOnce := func(_ context.Context, c *call) error {
			if c.Attempt == 1 {
				return errBoom
			}
			return nil
		}
		orders := open(env, env.Store(), []step{{Name: "a", Do: failOnce, Backoff: []time.Duration{time.Minute}}})
		stopWork := work(env, orders)
		ctx, leave := context.WithCancel(env.Ctx)
		ended := run(ctx, env, orders, "1")
		awaitIdle(env, "1")
		leave()
		env.ErrorIs(harness.Await(env, ended), context.Canceled)
		stopWork()

		env.Advance(2 * time.Minute)
		awaitOrder(env, inspect(env), "1", saga.Done)
	})
}
