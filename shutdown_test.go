package dblock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
)

func doNothing(context.Context, *dblock.Lock) error { return nil }

// beginShutdown returns once the store is stopping, with a channel for Shutdown's result.
func beginShutdown(e *harness.Env, store *dblock.Store) <-chan error {
	result := e.Go(func() error { return store.Shutdown(e.Ctx) })
	<-host.Of(store).Stopping().Done()
	return result
}

func lastRun(e *harness.Env, store *dblock.Store, job string) dblock.Run {
	runs, err := store.Runs(e.Ctx, job, 1)
	e.NoError(err)
	e.Len(runs, 1)
	return runs[0]
}

func TestAScheduledJobGoesOnTakingLocksDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store, other := e.Store(), e.Store()
		busy, err := other.Acquire(e.Ctx, "account 5")
		e.NoError(err)
		third := make(chan struct{})
		scheduler := e.Go(func() error {
			return store.Schedule(e.Ctx, "interest", "@every 1s", func(ctx context.Context, _ *dblock.Attempt) error {
				for account := range 10 {
					if account == 3 {
						close(third)
						<-host.Of(store).Stopping().Done()
					}
					if err := store.Do(ctx, fmt.Sprint("account ", account), doNothing); err != nil {
						return err
					}
				}
				return nil
			})
		})
		harness.Await(e, third)
		shutdown := beginShutdown(e, store)

		e.ErrorIs(store.Do(e.Ctx, "unrelated", doNothing), dblock.ErrClosed)
		e.Until("the job waits for the busy account, or has ended", func() bool {
			claims, err := other.List(e.Ctx, "account 5")
			return err == nil && len(claims) == 2 || len(shutdown) > 0
		})
		e.NoError(busy.Release(e.Ctx))
		e.NoError(harness.Await(e, shutdown))
		e.ErrorIs(harness.Await(e, scheduler), dblock.ErrClosed)
		e.Equal(dblock.RunSucceeded, lastRun(e, other, "interest").State)
	})
}

func TestARunThatAStopRefusesIsInterrupted(t *testing.T) {
	t.Parallel()
	reports := map[string]func(error) error{
		"as it is":  func(err error) error { return err },
		"permanent": dblock.Permanent,
		"as text":   func(err error) error { return errors.New("locking: " + err.Error()) },
	}
	harness.Each(t, func(e *harness.Env) {
		other := e.Store()
		for job, report := range reports {
			store := e.Store()
			var shutdown <-chan error
			_, err := store.Once(e.Ctx, job, "1", func(context.Context, *dblock.Attempt) error {
				shutdown = beginShutdown(e, store)
				return report(store.Do(e.Ctx, "with a context that is not the job's", doNothing))
			})
			e.NotErrorIs(err, dblock.ErrRunFailed, job)
			e.NoError(harness.Await(e, shutdown))

			ran, err := other.Once(e.Ctx, job, "1", func(context.Context, *dblock.Attempt) error { return nil })
			e.NoError(err, job)
			e.True(ran, job)
			e.Equal(1, lastRun(e, other, job).Attempts, job)
		}
	})
}

func TestARunsOwnFailureStillCountsDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		_, err := store.Once(e.Ctx, "job", "1", func(context.Context, *dblock.Attempt) error {
			beginShutdown(e, store)
			return errors.New("the input is malformed")
		})
		e.ErrorIs(err, dblock.ErrRunFailed)
	})
}

func TestNoLeaderIsElectedFromInsideALockDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		err := store.Do(e.Ctx, "outer", func(ctx context.Context, _ *dblock.Lock) error {
			beginShutdown(e, store)
			return store.Lead(ctx, "leader", doNothing)
		})
		e.ErrorIs(err, dblock.ErrClosed)
	})
}

func TestClosingTheStoreAndThenThePoolLooksLikeNoCrash(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		const jobs = 10
		pool := e.Pool(16)
		store, successor := e.StoreOn(pool, dblock.WithDefaultTTL(time.Hour)), e.Store()
		started := make(chan struct{})
		for job := range jobs {
			e.Go(func() error {
				_, err := store.Once(e.Ctx, fmt.Sprint(job), "1", func(ctx context.Context, _ *dblock.Attempt) error {
					started <- struct{}{}
					<-ctx.Done()
					return dblock.Permanent(ctx.Err())
				})
				return err
			})
			harness.Await(e, started)
		}
		e.NoError(store.Close())
		e.NoError(pool.Close())

		for job := range jobs {
			ran, err := successor.Once(e.Ctx, fmt.Sprint(job), "1", func(_ context.Context, attempt *dblock.Attempt) error {
				e.Equal(1, attempt.Number)
				return nil
			}, dblock.MaxWait(0))
			e.NoError(err)
			e.True(ran)
		}
	})
}

func TestCloseFailsNoRunWhicheverOfItsLocksEndsFirst(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		started := make(chan struct{})
		var results []<-chan error
		for job := range 20 {
			results = append(results, e.Go(func() error {
				_, err := store.Once(e.Ctx, fmt.Sprint("job ", job), "1", func(context.Context, *dblock.Attempt) error {
					inner, err := store.Acquire(e.Ctx, fmt.Sprint("inner ", job))
					if err != nil {
						return err
					}
					started <- struct{}{}
					<-inner.Context().Done()
					return dblock.Permanent(errors.New("the work was cut short"))
				})
				return err
			}))
			harness.Await(e, started)
		}
		e.NoError(store.Close())
		for _, result := range results {
			e.NotErrorIs(harness.Await(e, result), dblock.ErrRunFailed)
		}
	})
}
