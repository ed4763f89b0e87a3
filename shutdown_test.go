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

// This one runs alone, since any other test's goroutines would count as its own.
func TestCloseLeavesNothingRunning(t *testing.T) {
	for _, e := range testdb.Engines() {
		t.Run(string(e), func(t *testing.T) {
			e.Need(t)
			env := harness.New(t, e.New(t))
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
		held, manual := env.MustAcquire(env.A, "held"), env.MustAcquire(env.A, "manual", dblock.NoRenew())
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
				if time.Sleep(time.Duration(i%7) * time.Millisecond); i == 3 {
					return store.Close()
				}
				_, _ = store.Acquire(env.Ctx, string(rune('a'+i%10))) // any outcome will do
				return nil
			}))
			env.Empty(env.Claims(""))
		}
	})
}
