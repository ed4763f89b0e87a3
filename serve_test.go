package dblock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestServeLetsWorkFinishBeforeItEndsTheWorkers(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ctx, signal := context.WithCancel(context.WithValue(env.Ctx, contextKey{}, "value"))
		defer signal()
		job := func(ctx context.Context, _ *dblock.Attempt) error {
			signal()
			<-host.Of(env.A).Stopping().Done()
			return env.A.Do(ctx, "more work", doNothing)
		}

		env.NoError(env.A.Serve(ctx, time.Minute,
			func(context.Context) error { return nil },
			func(ctx context.Context) error { return env.A.Schedule(ctx, "job", "@every 1s", job) },
			func(ctx context.Context) error {
				<-ctx.Done()
				env.Assert().Equal("value", ctx.Value(contextKey{}))
				env.Assert().ErrorIs(host.Of(env.A).Err(), dblock.ErrClosed)
				return ctx.Err()
			},
		))
		env.Equal(dblock.RunSucceeded, lastRun(env, env.B, "job").State)
		env.ErrorIs(env.A.Serve(env.Ctx, 0), dblock.ErrClosed)
	})
}

func TestServeStopsAtAFailure(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.ErrorIs(env.A.Serve(env.Ctx, -1), dblock.ErrInvalid)
		env.ErrorIs(env.A.Serve(env.Ctx, 0, nil), dblock.ErrInvalid)

		holding := make(chan struct{})
		err := env.A.Serve(env.Ctx, 10*time.Millisecond,
			func(ctx context.Context) error {
				return env.A.Do(ctx, "x", func(ctx context.Context, _ *dblock.Lock) error {
					close(holding)
					<-ctx.Done()
					return ctx.Err()
				})
			},
			func(context.Context) error {
				<-holding
				return errBoom
			},
		)
		env.ErrorIs(err, errBoom)
		env.ErrorIs(err, context.DeadlineExceeded, "the holder was cut short")
		env.MustAcquire(env.B, "x")
	})
}

func TestServeReportsAFailureDuringTheStop(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		ctx, signal := context.WithCancel(env.Ctx)
		signal()
		env.ErrorIs(env.Store().Serve(ctx, time.Minute, func(ctx context.Context) error {
			<-ctx.Done()
			return errors.Join(errBoom, ctx.Err())
		}), errBoom)
	})
}
