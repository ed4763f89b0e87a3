package dblock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// beginShutdown returns once the store is stopping, with a channel for Shutdown's result.
func beginShutdown(env *harness.Env, store *dblock.Store) <-chan error {
	result := env.Go(func() error { return store.Shutdown(env.Ctx) })
	<-host.Of(store).Stopping().Done()
	return result
}

func lastRun(env *harness.Env, store *dblock.Store, job string) dblock.Run {
	runs, err := store.Runs(env.Ctx, job, 1)
	env.NoError(err)
	env.Len(runs, 1)
	return runs[0]
}

func TestAScheduledJobGoesOnTakingLocksDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		other := env.Store()
		busy, err := other.Acquire(env.Ctx, "account 5")
		env.NoError(err)
		third := make(chan struct{})
		scheduler := env.Go(func() error {
			return store.Schedule(env.Ctx, "interest", "@every 1s", func(ctx context.Context, _ *dblock.Attempt) error {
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
		harness.Await(env, third)
		shutdown := beginShutdown(env, store)

		env.ErrorIs(store.Do(env.Ctx, "unrelated", doNothing), dblock.ErrClosed)
		env.Until("the job waits for the busy account, or has ended", func() bool {
			claims, err := other.List(env.Ctx, "account 5")
			return err == nil && len(claims) == 2 || len(shutdown) > 0
		})
		env.NoError(busy.Release(env.Ctx))
		env.NoError(harness.Await(env, shutdown))
		env.ErrorIs(harness.Await(env, scheduler), dblock.ErrClosed)
		env.Equal(dblock.RunSucceeded, lastRun(env, other, "interest").State)
	})
}

func TestARunThatAStopRefusesIsInterrupted(t *testing.T) {
	t.Parallel()
	reports := map[string]func(error) error{
		"as it is":  func(err error) error { return err },
		"permanent": dblock.Permanent,
		"as text":   func(err error) error { return errors.New("locking: " + err.Error()) },
	}
	harness.Each(t, func(env *harness.Env) {
		other := env.Store()
		for job, report := range reports {
			store := env.Store()
			var shutdown <-chan error
			_, err := store.Once(env.Ctx, job, "1", func(context.Context, *dblock.Attempt) error {
				shutdown = beginShutdown(env, store)
				return report(store.Do(env.Ctx, "with a context that is not the job's", doNothing))
			})
			env.NotErrorIs(err, dblock.ErrRunFailed, job)
			env.NoError(harness.Await(env, shutdown))

			ran, err := other.Once(env.Ctx, job, "1", func(context.Context, *dblock.Attempt) error { return nil })
			env.NoError(err, job)
			env.True(ran, job)
			env.Equal(1, lastRun(env, other, job).Attempts, job)
		}
	})
}

func TestARunsOwnFailureStillCountsDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		_, err := store.Once(env.Ctx, "job", "1", func(context.Context, *dblock.Attempt) error {
			beginShutdown(env, store)
			return errors.New("the input is malformed")
		})
		env.ErrorIs(err, dblock.ErrRunFailed)
	})
}

func TestNoLeaderIsElectedFromInsideALockDuringAShutdown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		err := store.Do(env.Ctx, "outer", func(ctx context.Context, _ *dblock.Lock) error {
			beginShutdown(env, store)
			return store.Lead(ctx, "leader", doNothing)
		})
		env.ErrorIs(err, dblock.ErrClosed)
	})
}

func TestClosingTheStoreAndThenThePoolLooksLikeNoCrash(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		const jobs = 10
		pool := env.Pool(16)
		store := env.StoreOn(pool, dblock.WithDefaultTTL(time.Hour))
		successor := env.Store()
		started := make(chan struct{})
		for job := range jobs {
			env.Go(func() error {
				_, err := store.Once(env.Ctx, fmt.Sprint(job), "1", func(ctx context.Context, _ *dblock.Attempt) error {
					started <- struct{}{}
					<-ctx.Done()
					return dblock.Permanent(ctx.Err())
				})
				return err
			})
			harness.Await(env, started)
		}
		env.NoError(store.Close())
		env.NoError(pool.Close())

		for job := range jobs {
			ran, err := successor.Once(env.Ctx, fmt.Sprint(job), "1", func(_ context.Context, attempt *dblock.Attempt) error {
				env.Equal(1, attempt.Number)
				return nil
			}, dblock.MaxWait(0))
			env.NoError(err)
			env.True(ran)
		}
	})
}

func TestCloseFailsNoRunWhicheverOfItsLocksEndsFirst(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		started := make(chan struct{})
		var results []<-chan error
		for job := range 20 {
			results = append(results, env.Go(func() error {
				_, err := store.Once(env.Ctx, fmt.Sprint("job ", job), "1", func(context.Context, *dblock.Attempt) error {
					inner, err := store.Acquire(env.Ctx, fmt.Sprint("inner ", job))
					if err != nil {
						return err
					}
					started <- struct{}{}
					<-inner.Context().Done()
					return dblock.Permanent(errors.New("the work was cut short"))
				})
				return err
			}))
			harness.Await(env, started)
		}

		env.NoError(store.Close())
		for _, result := range results {
			env.NotErrorIs(harness.Await(env, result), dblock.ErrRunFailed)
		}
	})
}

// This one runs alone, since any other test's goroutines would count as its own.
func TestCloseLeavesNothingRunning(t *testing.T) {
	for _, engine := range testdb.Engines() {
		t.Run(string(engine), func(t *testing.T) {
			engine.Need(t)
			env := harness.New(t, engine.New(t))
			env.OpenStores()
			closeWhileBusy(env)
		})
	}
}

// closeWhileBusy keeps the pool open, so that closing it cannot end what Close should have.
func closeWhileBusy(env *harness.Env) {
	env.MustAcquire(env.B, "wanted", dblock.NoRenew(), dblock.TTL(time.Hour))
	db := env.Database.Open(env.T)
	before := goleak.IgnoreCurrent()
	store := env.StoreOn(db, dblock.WithReapInterval(10*time.Millisecond), dblock.WithObserver(func(dblock.Event) {}))

	env.MustAcquire(store, "held", dblock.MaxHold(time.Hour))
	waiter := env.StartWaiter(env.Ctx, store, "wanted")
	leading := make(chan struct{})
	leader := env.Go(func() error {
		return store.Lead(env.Ctx, "leader", func(ctx context.Context, _ *dblock.Lock) error {
			close(leading)
			<-ctx.Done()
			return context.Cause(ctx)
		})
	})

	scheduler := env.Go(func() error {
		return store.Schedule(env.Ctx, "job", "@yearly", func(context.Context, *dblock.Attempt) error { return nil })
	})
	harness.Await(env, leading)
	if env.Engine == testdb.Postgres {
		awaitListeners(env, 1)
	}

	env.NoError(store.Close())
	env.ErrorIs(harness.Await(env, waiter).Err, dblock.ErrClosed)
	env.ErrorIs(harness.Await(env, leader), dblock.ErrClosed)
	env.ErrorIs(harness.Await(env, scheduler), dblock.ErrClosed)
	// The MySQL driver keeps one goroutine for each connection, idle ones too.
	env.NoError(goleak.Find(before, goleak.IgnoreTopFunction("github.com/go-sql-driver/mysql.(*mysqlConn).startWatcher.func1")))
	env.Zero(db.Stats().InUse)
}

func TestClose(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		held := env.MustAcquire(env.A, "held")
		manual := env.MustAcquire(env.A, "manual", dblock.NoRenew())
		env.MustAcquire(env.B, "wanted")
		waiter := env.StartWaiter(env.Ctx, env.A, "wanted")

		env.ErrorIs(env.A.Do(env.Ctx, "callback", func(ctx context.Context, _ *dblock.Lock) error {
			env.NoError(env.A.Close())
			env.Equal(dblock.ErrClosed, context.Cause(ctx))
			env.MustRefuse(env.B, "callback")
			return nil
		}), dblock.ErrClosed)
		env.MustAcquire(env.B, "callback")

		env.Equal(dblock.ErrClosed, context.Cause(held.Context()))
		env.MustAcquire(env.B, "held")
		env.MustRelease(held)
		env.ErrorIs(harness.Await(env, waiter).Err, dblock.ErrClosed)
		env.Len(env.Claims("wanted"), 1)
		env.MustRefuse(env.B, "manual")
		env.MustRelease(manual)

		_, err := env.A.Acquire(env.Ctx, "new")
		env.ErrorIs(err, dblock.ErrClosed)
		_, err = env.A.Get(env.Ctx, "new")
		env.ErrorIs(err, dblock.ErrClosed)
		env.NoError(env.A.Close())
	})
}

func TestShutdownWaitsForHolders(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		held := env.MustAcquire(env.A, "held", dblock.TTL(1500*time.Millisecond))
		env.MustAcquire(env.A, "manual", dblock.NoRenew())
		waiter := env.StartWaiter(env.Ctx, env.A, "held")
		shutdown := env.Go(func() error { return env.A.Shutdown(env.Ctx) })

		env.ErrorIs(harness.Await(env, waiter).Err, dblock.ErrClosed)
		_, err := env.A.TryAcquire(env.Ctx, "new")
		env.ErrorIs(err, dblock.ErrClosed)
		_, err = env.B.Acquire(env.Ctx, "held", dblock.MaxWait(2*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)
		env.NoError(increment(env.Ctx, env.A, "a holder can still use records"))
		env.Empty(shutdown)

		env.MustRelease(held)
		env.NoError(harness.Await(env, shutdown))
		env.MustRefuse(env.B, "manual")
	})
}

func TestShutdownRunsOutOfTime(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		held := env.MustAcquire(env.A, "x")
		ctx, cancel := context.WithTimeout(env.Ctx, 50*time.Millisecond)
		defer cancel()
		env.ErrorIs(env.A.Shutdown(ctx), context.DeadlineExceeded)
		env.Equal(dblock.ErrClosed, context.Cause(held.Context()))
		env.MustAcquire(env.B, "x")
	})
}

func TestCloseRacesWithAcquires(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for range 5 {
			store := env.Store(dblock.WithDefaultTTL(time.Hour))
			env.NoError(harness.Concurrently(21, func(i int) error {
				time.Sleep(time.Duration(i%7) * time.Millisecond)
				if i == 3 {
					return store.Close()
				}
				_, _ = store.Acquire(env.Ctx, string(rune('a'+i%10))) // any outcome will do
				return nil
			}))
			env.Empty(env.Claims(""))
		}
	})
}
