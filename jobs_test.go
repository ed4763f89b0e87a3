package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

type job = func(context.Context, *dblock.Attempt) error

func fail(context.Context, *dblock.Attempt) error { return errBoom }

// expectOnce calls Once for the job "job", and checks whether it ran and with what error.
func expectOnce(env *harness.Env, store *dblock.Store, run string, fn job, wantRan bool, want error, opts ...dblock.JobOption) {
	env.T.Helper()
	ran, err := store.Once(env.Ctx, "job", run, fn, opts...)
	env.ErrorIs(err, want)
	env.Equal(wantRan, ran)
}

func runsOf(env *harness.Env, job string) []dblock.Run {
	env.T.Helper()
	runs, err := env.B.Runs(env.Ctx, job, 1000)
	env.NoError(err)
	return runs
}

func requireLastRun(env *harness.Env, state dblock.RunState, attempts int) {
	env.T.Helper()
	run := runsOf(env, "job")[0]
	env.Equal([]any{state, attempts}, []any{run.State, run.Attempts})
}

// loseLock ends an attempt's lease, and has the runner find that out.
func loseLock(env *harness.Env, attempt *dblock.Attempt) error {
	expireClaim(env, attempt.Lock)
	env.ErrorIs(attempt.Lock.Renew(env.Ctx), dblock.ErrLost)
	return nil
}

// crashing returns loseLock as a job.
func crashing(env *harness.Env) job {
	return func(_ context.Context, a *dblock.Attempt) error { return loseLock(env, a) }
}

// writeAndComplete writes a row and records success, in one transaction.
func writeAndComplete(env *harness.Env, attempt *dblock.Attempt, result string) error {
	tx := env.Begin()
	if _, err := tx.ExecContext(env.Ctx, `INSERT INTO writes VALUES (1)`); err != nil {
		return err
	}
	if err := attempt.Complete(env.Ctx, tx, []byte(result)); err != nil {
		return err
	}
	return tx.Commit()
}

func TestAQuickJobIsNotRepeatedByALateNode(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "monday", succeed, true, nil)
		expectOnce(env, env.B, "monday", fail, false, nil)
		ageRows(env, 20*time.Minute)
		env.Equal(1, env.Reap(), "the lock's row")
		expectOnce(env, env.Store(), "monday", fail, false, nil)
		expectOnce(env, env.B, "tuesday", succeed, true, nil)

		runs := runsOf(env, "job")
		env.Len(runs, 2)
		env.False(runs[0].Finished.Before(runs[0].Started))
		env.WithinDuration(time.Now(), runs[0].Finished, time.Minute)
		env.Equal(dblock.Run{
			Job:      "job",
			Run:      "tuesday",
			State:    dblock.RunSucceeded,
			Owner:    "b",
			Attempts: 1,
			Started:  runs[0].Started,
			Finished: runs[0].Finished,
			Result:   runs[0].Result,
		}, runs[0])
	})
}

func TestOtherCallersWaitForTheRun(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var starts, ran atomic.Int64
		var finished atomic.Bool
		env.NoError(harness.Concurrently(10, func(i int) error {
			did, err := eitherStore(env, i).Once(env.Ctx, "job", "1", func(context.Context, *dblock.Attempt) error {
				starts.Add(1)
				time.Sleep(3500 * time.Millisecond) // well past the TTL
				finished.Store(true)
				return nil
			}, dblock.TTL(1500*time.Millisecond))
			if did {
				ran.Add(1)
			}
			env.Assert().True(finished.Load())
			return err
		}))
		env.EqualValues(1, starts.Load())
		env.EqualValues(1, ran.Load())

		env.MustAcquire(env.A, "job")
		expectOnce(env, env.B, "2", fail, false, dblock.ErrHeld, dblock.MaxWait(0))
	})
}

func TestAKilledRunnerIsTakenOver(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		runner := env.StartChild(reportProgram, "2s")
		readFence(env, runner)
		var number int
		standby := env.Go(func() error {
			_, err := env.A.Once(env.Ctx, "report", "1", func(_ context.Context, attempt *dblock.Attempt) error {
				number = attempt.Number
				return nil
			})
			return err
		})

		env.Until("it stands by", func() bool { return len(env.Claims("report")) == 2 })
		runner.Kill()
		env.LessOrEqual(time.Until(env.Claims("report")[0].Expires), 2*time.Second+time.Millisecond)
		env.NoError(harness.Await(env, standby))
		env.Equal(2, number)
	})
}

func TestShutdownLetsAJobFinish(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var shutdown <-chan error
		expectOnce(env, env.A, "1", func(ctx context.Context, _ *dblock.Attempt) error {
			shutdown = env.Go(func() error { return env.A.Shutdown(env.Ctx) })
			_, err := env.B.Acquire(env.Ctx, "job", dblock.MaxWait(3*time.Second))
			env.ErrorIs(err, dblock.ErrHeld)
			env.Empty(shutdown)
			return ctx.Err()
		}, true, nil, dblock.TTL(1500*time.Millisecond))
		env.NoError(harness.Await(env, shutdown))
		requireLastRun(env, dblock.RunSucceeded, 1)
	})
}

func TestAFailedRunIsFinal(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", fail, true, errBoom)
		expectOnce(env, env.B, "1", succeed, false, dblock.ErrRunFailed, dblock.Retries(5))
		env.Equal("boom", runsOf(env, "job")[0].Error)

		env.ErrorIs(env.B.ForgetRun(env.Ctx, "job", "2"), dblock.ErrNotFound)
		env.NoError(env.B.ForgetRun(env.Ctx, "job", "1"))
		expectOnce(env, env.B, "1", func(context.Context, *dblock.Attempt) error {
			env.ErrorIs(env.A.ForgetRun(env.Ctx, "job", "1"), dblock.ErrHeld)
			return nil
		}, true, nil)
	})
}

func TestRetries(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", fail, true, dblock.ErrRunFailed, dblock.Retries(2))
		requireLastRun(env, dblock.RunFailed, 3)
		expectOnce(env, env.A, "2", func(ctx context.Context, attempt *dblock.Attempt) error {
			if attempt.Number == 1 {
				return errBoom
			}
			return ctx.Err()
		}, true, nil, dblock.Retries(2))
		requireLastRun(env, dblock.RunSucceeded, 2)
		expectOnce(env, env.A, "3", fail, false, dblock.ErrInvalid, dblock.Retries(1), dblock.AtMostOnce())
		expectOnce(env, env.A, "3", fail, false, dblock.ErrInvalid, dblock.CatchUp(time.Hour))
	})
}

// Three runners lose their lock and a fourth panics, after which the run has failed for good.
func TestThreeTakeoversAndNoMore(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for range 3 {
			expectOnce(env, env.A, "1", crashing(env), true, dblock.ErrLost)
		}
		env.Panics(func() {
			expectOnce(env, env.B, "1", func(context.Context, *dblock.Attempt) error { panic("ouch") }, true, nil)
		})
		expectOnce(env, env.B, "1", succeed, false, dblock.ErrRunFailed)
		requireLastRun(env, dblock.RunFailed, 4)
	})
}

func TestAnInterruptedRunUsesNoAttempt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for range 5 {
			ctx, cancel := context.WithCancel(env.Ctx)
			_, err := env.A.Once(ctx, "job", "1", func(ctx context.Context, _ *dblock.Attempt) error {
				cancel()
				return ctx.Err()
			})
			env.ErrorIs(err, context.Canceled)
			env.NotErrorIs(err, dblock.ErrRunFailed)
		}

		expectOnce(env, env.A, "1", func(ctx context.Context, _ *dblock.Attempt) error {
			return errors.Join(env.A.Close(), ctx.Err())
		}, true, dblock.ErrClosed)
		requireLastRun(env, dblock.RunInterrupted, 1)
		expectOnce(env, env.B, "1", succeed, true, nil)
		requireLastRun(env, dblock.RunSucceeded, 1)
	})
}

func TestReachingMaxHoldIsAFailure(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", func(ctx context.Context, _ *dblock.Attempt) error {
			<-ctx.Done()
			return nil
		}, true, dblock.ErrRunFailed, dblock.MaxHold(time.Second))
		expectOnce(env, env.B, "1", succeed, false, dblock.ErrRunFailed)
	})
}

func TestAtMostOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "lost", crashing(env), true, dblock.ErrLost, dblock.AtMostOnce())
		expectOnce(env, env.B, "lost", succeed, false, dblock.ErrRunFailed)
		expectOnce(env, env.A, "closed", func(ctx context.Context, _ *dblock.Attempt) error {
			return errors.Join(env.A.Close(), ctx.Err())
		}, true, dblock.ErrRunFailed, dblock.AtMostOnce())
		expectOnce(env, env.B, "closed", succeed, false, dblock.ErrRunFailed, dblock.AtMostOnce())
	})
}

func TestComplete(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE writes (n INTEGER)`)
		expectOnce(env, env.A, "recorded", func(_ context.Context, attempt *dblock.Attempt) error {
			env.NoError(writeAndComplete(env, attempt, "done"))
			env.ErrorIs(writeAndComplete(env, attempt, "again"), dblock.ErrConflict)
			return errBoom // as if the commit's reply were lost
		}, true, nil, dblock.Retries(3))
		requireLastRun(env, dblock.RunSucceeded, 1)
		env.Equal("done", string(runsOf(env, "job")[0].Result))

		expectOnce(env, env.A, "overtaken", func(_ context.Context, attempt *dblock.Attempt) error {
			expireClaim(env, attempt.Lock)
			expectOnce(env, env.B, "overtaken", func(_ context.Context, a *dblock.Attempt) error {
				return writeAndComplete(env, a, "b")
			}, true, nil)
			err := writeAndComplete(env, attempt, "a")
			env.ErrorIs(err, dblock.ErrConflict)
			env.ErrorIs(err, dblock.ErrLost)
			return err
		}, true, nil)
		env.Equal(2, env.CountRows("writes"))
	})
}

// A run takes four commits. The tap drops the reply to each in turn, and the job must still run exactly once.
func TestARunSurvivesALostReplyAtEachStep(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		for step := range int64(4) { // acquire, start, finish, release
			var commits atomic.Int64
			tap.Intercept(func(statement faults.Statement) error {
				if statement.Commits && commits.Add(1) == step+1 {
					return faults.DropReply(statement)
				}
				return statement.Run()
			})
			expectOnce(env, store, fmt.Sprint(step), succeed, true, nil, dblock.AtMostOnce())
			env.Greater(commits.Load(), int64(4))
			requireLastRun(env, dblock.RunSucceeded, 1)
		}
	})
}

func TestRunsAreKeptForKeepFor(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "kept", succeed, true, nil)
		expectOnce(env, env.A, "brief", func(context.Context, *dblock.Attempt) error {
			env.Exec(`UPDATE dblock_runs SET expires = 1 WHERE state = 1`)
			env.Zero(env.Reap(), "it is under way")
			return nil
		}, true, nil, dblock.KeepFor(time.Hour))

		ageRows(env, 2*time.Hour)
		expectOnce(env, env.A, "brief", succeed, true, nil, dblock.KeepFor(time.Hour))
		ageRows(env, 2*time.Hour)
		env.Reap()
		env.Equal(1, env.CountRows("dblock_runs"))
		expectOnce(env, env.A, "kept", fail, false, nil)
	})
}

func TestLoadFiftyIdempotentCalls(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		var starts, ran atomic.Int64
		stores := env.Stores(3)
		env.NoError(harness.Concurrently(50, func(i int) error {
			response, did, err := stores[i%3].Idempotent(env.Ctx, "key", []byte("request"), func(context.Context, *dblock.Attempt) ([]byte, error) {
				time.Sleep(50 * time.Millisecond)
				return fmt.Append(nil, "response ", starts.Add(1)), nil
			})
			if did {
				ran.Add(1)
			}
			env.Assert().Equal("response 1", string(response))
			return err
		}))
		env.EqualValues(1, starts.Load())
		env.EqualValues(1, ran.Load())
	})
}

// While the first runner is still going, it loses its lock, and the key is used for a different request.
func TestARunnerThatWasOvertakenGetsNoOtherRequestsResponse(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		_, _, err := env.A.Idempotent(env.Ctx, "key", []byte("mine"), func(_ context.Context, attempt *dblock.Attempt) ([]byte, error) {
			env.NoError(loseLock(env, attempt))
			_, _, err := env.B.Idempotent(env.Ctx, "key", []byte("mine"), func(context.Context, *dblock.Attempt) ([]byte, error) {
				return nil, errBoom
			})
			env.Equal(errBoom, err)
			_, _, err = env.B.Idempotent(env.Ctx, "key", []byte("theirs"), func(context.Context, *dblock.Attempt) ([]byte, error) {
				return []byte("secret"), nil
			})
			return nil, err
		})
		env.ErrorIs(err, dblock.ErrConflict)
	})
}

// The reply to the run's start is lost, and the store closes then, or at the renewal that follows.
func TestARunThatNeverStartedIsNotSpent(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		// A record that has run out, and is not yet reaped, must not come back.
		expectOnce(env, env.A, "old", succeed, true, nil, dblock.KeepFor(time.Hour))
		ageRows(env, 2*time.Hour)
		for run, closeAt := range map[string]string{"1": "start", "2": "renewal", "old": "start"} {
			store, tap := env.TappedStore()
			var started, closed atomic.Bool
			closing := make(chan error, 1)
			tap.Intercept(func(statement faults.Statement) error {
				step := "renewal"
				if strings.Contains(statement.SQL, "dblock_runs") {
					step = "start"
				}
				isFirstStart := statement.Commits && step == "start" && !started.Swap(true)
				mayClose := statement.Commits && step == closeAt && started.Load()
				closesNow := mayClose && !closed.Swap(true)
				if !isFirstStart && !closesNow {
					return statement.Run()
				}
				err := faults.DropReply(statement)
				if closesNow {
					go func() { closing <- store.Close() }()
					env.Until("the store is closed", func() bool {
						return errors.Is(store.ForceRelease(env.Ctx, "none", 1), dblock.ErrClosed)
					})
					time.Sleep(100 * time.Millisecond) // for it to end the lock's context
				}
				return err
			})

			ran, err := store.Once(env.Ctx, "job", run, succeed, dblock.AtMostOnce())
			env.NoError(harness.Await(env, closing))
			if !ran {
				env.ErrorIs(err, dblock.ErrClosed)
				expectOnce(env, env.B, run, succeed, true, nil, dblock.AtMostOnce())
			}
		}
	})
}

func TestIdempotent(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE writes (n INTEGER)`)
		env.MustAcquire(env.B, "key")
		_, ran, err := env.A.Idempotent(env.Ctx, "key", []byte("other"), func(context.Context, *dblock.Attempt) ([]byte, error) {
			env.Len(env.Claims(""), 1, "keys are not listed")
			return nil, errBoom
		})
		env.Equal(errBoom, err)
		env.True(ran)

		response, _, err := env.A.Idempotent(env.Ctx, "key", nil, func(_ context.Context, attempt *dblock.Attempt) ([]byte, error) {
			return []byte("returned"), writeAndComplete(env, attempt, "recorded")
		})
		env.NoError(err)
		env.Equal("recorded", string(response))

		huge := func(context.Context, *dblock.Attempt) ([]byte, error) { return make([]byte, 1<<20+1), nil }
		_, ran, err = env.B.Idempotent(env.Ctx, "key", []byte("other"), huge)
		env.ErrorIs(err, dblock.ErrConflict)
		env.False(ran)
		env.Empty(runsOf(env, "key"))

		_, _, err = env.B.Idempotent(env.Ctx, "huge", nil, huge)
		env.ErrorIs(err, dblock.ErrInvalid)
		_, ran, err = env.B.Idempotent(env.Ctx, "huge", nil, huge)
		env.ErrorIs(err, dblock.ErrRunFailed)
		env.False(ran)
	})
}

// The next tests check that the record of a run is true.

// The function calls Complete and returns with no commit. A repeat may get the response only if the transaction commits later.
func TestOnlyItsCommitRecordsSuccessAfterComplete(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for _, fate := range []string{"left open", "left open and committed", "rolled back", "refused"} {
			var tx *sql.Tx
			_, ran, err := env.A.Idempotent(env.Ctx, fate, nil, func(ctx context.Context, attempt *dblock.Attempt) ([]byte, error) {
				tx = env.Begin()
				if fate == "refused" {
					env.ErrorIs(attempt.Complete(ctx, tx, make([]byte, 2<<20)), dblock.ErrInvalid)
					return []byte("paid"), nil
				}
				env.NoError(attempt.Complete(ctx, tx, []byte("paid")))
				if fate == "rolled back" {
					env.NoError(tx.Rollback())
				}
				return []byte("paid"), nil
			}, dblock.TTL(3*time.Second))
			env.True(ran)
			env.ErrorContains(err, "had not committed", fate)
			env.Equal(strings.HasPrefix(fate, "left open"), errors.Is(err, dblock.ErrUnknownOutcome), err)

			want := "again"
			if fate == "left open and committed" {
				env.NoError(tx.Commit())
				want = "paid"
			}
			_ = tx.Rollback()
			response, _, err := env.B.Idempotent(env.Ctx, fate, nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
				return []byte("again"), nil
			})
			env.NoError(err)
			env.Equal(want, string(response), fate)
		}
	})
}

func TestAResponseThatCompleteDropsIsWarnedOf(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE writes (n INTEGER)`)
		response, _, err := env.A.Idempotent(env.Ctx, "secret", nil, func(_ context.Context, attempt *dblock.Attempt) ([]byte, error) {
			return []byte("response"), writeAndComplete(env, attempt, "")
		})
		env.NoError(err)
		env.Empty(response)
		env.Logged("the response is dropped")
		env.NotContains(env.Log(), "secret")
	})
}

// Eight callers wait for one failing run. The retry delay must hold whichever of them makes the next attempt.
func TestEveryCallerKeepsThePauseBeforeARetry(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		stores := env.Stores(4)
		var mu sync.Mutex
		var starts []time.Time
		env.ErrorIs(harness.Concurrently(8, func(i int) error {
			_, err := stores[i%4].Once(env.Ctx, "job", "1", func(context.Context, *dblock.Attempt) error {
				mu.Lock()
				defer mu.Unlock()
				starts = append(starts, time.Now())
				return errBoom
			}, dblock.Retries(4))
			return err
		}), dblock.ErrRunFailed)
		env.Len(starts, 5)
		for i := range 4 { // SQLite's clock moves in milliseconds
			env.GreaterOrEqual(starts[i+1].Sub(starts[i]), 50*time.Millisecond<<i-time.Millisecond)
		}

		env.Exec(`UPDATE dblock_runs SET state = 3, failures = 20`)
		expectOnce(env, env.A, "1", succeed, false, dblock.ErrHeld, dblock.MaxWait(time.Second))
	})
}

func TestAContextThatEndsBeforeTheStartSpendsNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		ctx, cancel := context.WithCancel(env.Ctx)
		tap.Intercept(func(statement faults.Statement) error {
			if statement.Commits && strings.Contains(statement.SQL, "dblock_runs") {
				cancel()
			}
			return statement.Run()
		})

		ran, err := store.Once(ctx, "job", "1", func(ctx context.Context, _ *dblock.Attempt) error {
			return ctx.Err()
		}, dblock.AtMostOnce())
		env.ErrorIs(err, context.Canceled)
		env.False(ran)
		expectOnce(env, env.B, "1", succeed, true, nil, dblock.AtMostOnce())
	})
}

// The reply to ForgetRun is lost, and the run is made again before ForgetRun repeats its request. The new record must stay.
func TestForgettingAfterALostReplySparesTheNextRun(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", fail, true, errBoom)
		store, tap := env.TappedStore()
		runAgain := sync.OnceFunc(func() {
			ran, err := env.B.Once(env.Ctx, "job", "1", succeed)
			env.Assert().True(ran, err)
		})
		lost := false
		tap.Intercept(func(statement faults.Statement) error {
			switch {
			case statement.Commits && !lost:
				lost = true
				return faults.DropReply(statement)
			case lost && (env.OnServer() || strings.HasPrefix(statement.SQL, "SELECT")): // on SQLite a write has the file by now
				runAgain()
			}
			return statement.Run()
		})

		env.NoError(store.ForgetRun(env.Ctx, "job", "1"))
		runAgain()
		expectOnce(env, env.A, "1", fail, false, nil)
	})
}

func TestAPanicInATickCountsAsACrash(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ticks := make(chan time.Time, 100)
		var first sync.Once
		var doomed string
		startScheduler(env, env.A, "@every 1s", func(ctx context.Context, attempt *dblock.Attempt) error {
			first.Do(func() { doomed = attempt.Run })
			if attempt.Run == doomed {
				panic("ouch")
			}
			return ticksTo(ticks)(ctx, attempt)
		})

		harness.Await(env, ticks)
		runs := runsOf(env, "job")
		run := runs[len(runs)-1]
		env.Equal([]any{doomed, dblock.RunFailed, 4}, []any{run.Run, run.State, run.Attempts})
		env.Logged("panic=ouch")
		env.Contains(env.Log(), "jobs_test.go", "the stack")
	})
}

func TestAJobThatReleasesItsLockAndFailsHasFailed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", func(ctx context.Context, attempt *dblock.Attempt) error {
			env.MustRelease(attempt.Lock)
			env.ErrorIs(ctx.Err(), context.Canceled)
			expectOnce(env, env.B, "1", succeed, false, dblock.ErrHeld, dblock.MaxWait(0))
			return errBoom
		}, true, dblock.ErrRunFailed)
		expectOnce(env, env.B, "1", succeed, false, dblock.ErrRunFailed)
	})
}

func TestAReusedKeyIsToldFromAConflictInside(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		_, _, err := env.A.Idempotent(env.Ctx, "key", []byte("one"), func(ctx context.Context, _ *dblock.Attempt) ([]byte, error) {
			_, _, err := env.B.Idempotent(ctx, "key", []byte("other"), func(context.Context, *dblock.Attempt) ([]byte, error) {
				return nil, nil
			})
			env.ErrorIs(err, dblock.ErrKeyReused)
			env.ErrorIs(err, dblock.ErrConflict)
			_, err = env.A.CompareAndSwap(ctx, "record", 7, nil)
			return nil, err
		})
		env.ErrorIs(err, dblock.ErrConflict)
		env.NotErrorIs(err, dblock.ErrKeyReused)
	})
}

func TestAPermanentErrorIsFinal(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.NoError(dblock.Permanent(nil))
		expectOnce(env, env.A, "1", func(context.Context, *dblock.Attempt) error {
			return fmt.Errorf("so: %w", dblock.Permanent(errBoom))
		}, true, errBoom, dblock.Retries(5))
		requireLastRun(env, dblock.RunFailed, 1)

		var calls atomic.Int64
		for range 2 {
			_, _, err := env.A.Idempotent(env.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
				calls.Add(1)
				return nil, dblock.Permanent(errBoom)
			})
			env.ErrorIs(err, dblock.ErrRunFailed)
		}
		env.EqualValues(1, calls.Load())
	})
}

func TestARunWhoseRunnerDiedIsNotRunning(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", func(_ context.Context, attempt *dblock.Attempt) error {
			requireLastRun(env, dblock.RunRunning, 1)
			return loseLock(env, attempt)
		}, true, dblock.ErrLost)
		requireLastRun(env, dblock.RunInterrupted, 1)
		env.MustAcquire(env.A, "job")
		env.Contains(runsOf(env, "job")[0].Error, "died")
	})
}

// The job is old, but its cron spec is new. Ticks of the new spec from before the change are not owed.
func TestANewSpecCatchesUpNothingFromBeforeIt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ticks := make(chan time.Time, 1000)
		stop := startScheduler(env, env.A, "@every 1s", ticksTo(ticks), dblock.CatchUp(time.Hour))
		harness.Await(env, ticks)
		stop()
		env.Exec(`UPDATE dblock_jobs SET horizon = 1`) // the job is old
		changed := time.Now().Add(-time.Millisecond)
		later := make(chan time.Time, 1000)
		startScheduler(env, env.B, "*/2 * * * * *", ticksTo(later), dblock.CatchUp(time.Hour))
		env.True(harness.Await(env, later).After(changed))
	})
}

const day = 24 * time.Hour

// runsAgain reports whether Once starts the named run.
func runsAgain(env *harness.Env, store *dblock.Store, job string) bool {
	ran, err := store.Once(env.Ctx, job, "release 7", succeed)
	if !errors.Is(err, dblock.ErrRunFailed) {
		env.NoError(err)
	}
	return ran
}

func reapThrough(env *harness.Env, store *dblock.Store) {
	_, err := store.Reap(env.Ctx)
	env.NoError(err)
}

func TestANamedRunIsRememberedForGood(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		env.True(runsAgain(env, store, "backfill"))
		_, err := store.Once(env.Ctx, "failing", "release 7", func(context.Context, *dblock.Attempt) error {
			return errors.New("boom")
		})
		env.ErrorIs(err, dblock.ErrRunFailed)

		for _, wait := range []time.Duration{31 * day, 3650 * day} {
			env.Advance(wait)
			reapThrough(env, store)
			env.False(runsAgain(env, store, "backfill"))
			env.False(runsAgain(env, store, "failing"))
		}
	})
}

func TestKeepForStillExpiresANamedRun(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for _, keepFor := range []time.Duration{day, 30 * day, 60 * day} {
			_, err := store.Once(env.Ctx, keepFor.String(), "release 7", succeed, dblock.KeepFor(keepFor))
			env.NoError(err)
		}
		// A runner that loses its lock leaves the run for the next caller to fail.
		options := []dblock.JobOption{dblock.KeepFor(60 * day), dblock.AtMostOnce()}
		_, err := store.Once(env.Ctx, "crashed", "release 7", func(ctx context.Context, attempt *dblock.Attempt) error {
			return errors.Join(store.ForceRelease(ctx, "crashed", attempt.Lock.Fence()), attempt.Lock.Renew(ctx))
		}, options...)
		env.ErrorIs(err, dblock.ErrLost)
		_, err = store.Once(env.Ctx, "crashed", "release 7", succeed, options...)
		env.ErrorIs(err, dblock.ErrRunFailed)

		env.Advance(31 * day)
		reapThrough(env, store)
		env.EqualValues(2, env.Number(`SELECT COUNT(*) FROM dblock_runs`))
		env.Advance(30 * day)
		reapThrough(env, store)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_runs`))
	})
}

func TestIdempotencyKeysStillExpire(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		_, _, err := store.Idempotent(env.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
			return nil, nil
		})
		env.NoError(err)
		env.Advance(31 * day)
		reapThrough(env, store)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_runs`))
	})
}

func TestAStoredRunWithTheFormerDefaultDoesNotExpire(t *testing.T) {
	t.Parallel()
	const running, succeeded, failed = 1, 4, 5
	started := time.Now().Add(-100 * day)
	rows := []struct {
		job            string
		state, crashes int
		finished       int64
		expiresAfter   time.Duration
		meantToBeRerun bool
	}{
		{
			job:          "succeeded",
			state:        succeeded,
			finished:     started.Add(time.Hour).UnixMicro(),
			expiresAfter: time.Hour + 30*day + 3*time.Microsecond,
		},
		{job: "died, and was found days later", state: failed, crashes: 1, finished: started.UnixMicro(), expiresAfter: 35 * day},
		{job: "died, and was never found", state: running, expiresAfter: 30 * day},
		{job: "kept for a week", state: succeeded, finished: started.UnixMicro(), expiresAfter: 7 * day, meantToBeRerun: true},
	}
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for _, reapFirst := range []bool{false, true} {
			env.Exec(`DELETE FROM dblock_runs`)
			env.Exec(`DELETE FROM dblock_locks`)
			for _, row := range rows {
				env.Exec(`INSERT INTO dblock_runs (space, name, run, state, fence, attempts, failures, crashes, at_most_once, scheduled,
					started, finished, expires, owner, failure, request, result) VALUES (0, ?, ?, ?, 1, 1, 0, ?, 1, 0, ?, ?, ?, '', '', '', '')`,
					[]byte(row.job), []byte("release 7"), row.state, row.crashes, started.UnixMicro(), row.finished,
					started.Add(row.expiresAfter).UnixMicro())
			}

			if reapFirst {
				reapThrough(env, store)
				env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_runs WHERE expires < ?`, time.Now().UnixMicro()),
					"the next pass has nothing to read")
			}
			for _, row := range rows {
				env.Equal(row.meantToBeRerun, runsAgain(env, store, row.job), row.job)
			}
		}
	})
}
