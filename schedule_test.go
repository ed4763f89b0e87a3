package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// startScheduler runs the job "job" until stop is called.
func startScheduler(env *harness.Env, store *dblock.Store, spec string, fn job, opts ...dblock.JobOption) (stop func()) {
	ctx, cancel := context.WithCancel(env.Ctx)
	done := env.Go(func() error { return store.Schedule(ctx, "job", spec, fn, opts...) })
	stop = sync.OnceFunc(func() {
		cancel()
		env.Assert().ErrorIs(<-done, context.Canceled)
	})
	env.T.Cleanup(stop)
	return stop
}

func ticksTo(ticks chan<- time.Time) job {
	return func(_ context.Context, attempt *dblock.Attempt) error {
		ticks <- attempt.Scheduled
		return nil
	}
}

func TestScheduleRunsEachTickOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ticks := make(chan time.Time, 100)
		for _, store := range []*dblock.Store{env.A, env.B} {
			startScheduler(env, store, "@every 1s", func(ctx context.Context, attempt *dblock.Attempt) error {
				env.Assert().Equal(attempt.Scheduled.Format(time.RFC3339), attempt.Run)
				env.Assert().False(time.Now().Before(attempt.Scheduled))
				return errors.Join(ticksTo(ticks)(ctx, attempt), errBoom)
			}, dblock.CatchUp(time.Minute))
		}

		first := harness.Await(env, ticks)
		env.Equal(first.Add(time.Second), harness.Await(env, ticks))
		env.Equal(first.Add(2*time.Second), harness.Await(env, ticks))
		env.Logged("a scheduled run failed")
	})
}

func TestTicksDuringARunAreSkipped(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		type span struct{ tick, end time.Time }
		spans := make(chan span, 100)
		for _, store := range []*dblock.Store{env.A, env.B} {
			startScheduler(env, store, "* * * * * *", func(_ context.Context, attempt *dblock.Attempt) error {
				time.Sleep(1300 * time.Millisecond)
				spans <- span{attempt.Scheduled, time.Now()}
				return nil
			})
		}
		first := harness.Await(env, spans)
		env.True(harness.Await(env, spans).tick.After(first.end))
	})
}

// The job's horizon is the time from which ticks are owed. The test moves it back to play an outage of four hours.
func TestCatchUp(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		const hour = time.Hour
		now := time.Now().UTC()
		ticks := make(chan time.Time, 100)
		// catchUp returns the ticks that a scheduler runs before it comes to rest.
		catchUp := func(window time.Duration, want int) (ran []time.Time) {
			stop := startScheduler(env, env.A, "@hourly", ticksTo(ticks), dblock.CatchUp(window), dblock.KeepFor(hour))
			defer stop()
			for len(ran) < want {
				tick := harness.Await(env, ticks)
				if tick.Before(now) { // the hour may turn
					ran = append(ran, tick)
				}
			}

			time.Sleep(500 * time.Millisecond)
			for len(ticks) > 0 {
				env.False((<-ticks).Before(now))
			}
			return ran
		}
		catchUp(100*hour, 0) // the job is new
		env.Until("the job is recorded", func() bool { return catchUp(100*hour, 0) == nil && env.CountRows("dblock_jobs") == 1 })

		last := now.Truncate(hour)
		env.Exec(`UPDATE dblock_jobs SET horizon = ?`, last.Add(-4*hour).UnixMicro())
		env.Equal([]time.Time{last.Add(-hour), last}, catchUp(time.Since(last)+90*time.Minute, 2))
		env.Equal([]time.Time{last.Add(-4 * hour), last.Add(-3 * hour), last.Add(-2 * hour)}, catchUp(100*hour, 3))

		ageRows(env, 2*hour)
		env.Reap()
		env.Zero(env.CountRows("dblock_runs"))
		catchUp(100*hour, 0)
	})
}

func TestAnUnfinishedRunResumesAtStart(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ticks := make(chan time.Time, 100)
		stop := startScheduler(env, env.A, "@every 1s", func(ctx context.Context, attempt *dblock.Attempt) error {
			ticks <- attempt.Scheduled
			<-ctx.Done()
			return ctx.Err()
		})

		interrupted := harness.Await(env, ticks)
		stop()
		done := env.Go(func() error { return env.B.Schedule(env.Ctx, "job", "@yearly", ticksTo(ticks)) })
		env.Equal(interrupted, harness.Await(env, ticks))
		env.NoError(env.B.Shutdown(env.Ctx))
		env.ErrorIs(harness.Await(env, done), dblock.ErrClosed)
	})
}

func TestDaylightSaving(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		// The job has been down since before the clocks last went forward, and back.
		const spec = "CRON_TZ=Europe/Berlin 30 2 25-31 3,10 0"
		berlin, err := time.LoadLocation("Europe/Berlin")
		env.NoError(err)
		year := time.Now().Year() - 1
		env.Exec(`INSERT INTO dblock_jobs VALUES (?, ?)`, []byte("job"), time.Date(year, 1, 1, 0, 0, 0, 0, berlin).UnixMicro())
		ticks := make(chan time.Time, 100)
		startScheduler(env, env.A, spec, ticksTo(ticks), dblock.CatchUp(3*366*24*time.Hour))
		var days []string
		last := time.Date(year, 10, 31, 0, 0, 0, 0, berlin)
		for {
			tick := harness.Await(env, ticks).In(berlin)
			days = append(days, tick.Format("01-02"))
			if tick.After(last) {
				break
			}
		}
		env.Equal(slices.Compact(slices.Clone(days)), days)
		for day := 25; day <= 31; day++ {
			env.Subset(days, []string{fmt.Sprint("03-", day), fmt.Sprint("10-", day)})
		}
	})
}

func TestBadSchedules(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for _, spec := range []string{"", "* * *", "0 0 30 2 *", "@every 10ms", "CRON_TZ=Mars/Olympus @daily"} {
			env.ErrorIs(env.A.Schedule(env.Ctx, "job", spec, succeed), dblock.ErrInvalid, spec)
		}
		env.Zero(env.CountRows("dblock_jobs"))
	})
}

// schedulerProgram LOG writes a row for each tick. The reply to every third commit of such a row is lost.
var schedulerProgram = harness.NewProgram("schedule", func(child *harness.ChildEnv) error {
	log, err := os.OpenFile(child.Args[0], os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	child.Tap.Intercept(func(statement faults.Statement) error {
		if statement.Commits && strings.Contains(statement.SQL, "INTO ticks") && rand.N(3) == 0 {
			fmt.Fprintln(log, "dropped")
			return faults.DropReply(statement)
		}
		return statement.Run()
	})
	return child.Store.Schedule(child.Ctx, "job", "* * * * * *", func(_ context.Context, attempt *dblock.Attempt) error {
		fmt.Fprintln(log, "start", attempt.Lock.Fence())
		defer fmt.Fprintln(log, "end", attempt.Lock.Fence())
		// A doomed runner is killed before its transaction, in it, or after it.
		moment := -1
		if attempt.Number <= 3 && rand.N(5) == 0 {
			moment = rand.N(3)
		}
		reach := func(m int) {
			if m == moment {
				fmt.Println("kill me")
				time.Sleep(time.Minute)
			}
		}

		time.Sleep(20 * time.Millisecond)
		reach(0)
		defer reach(2)
		return writeInTransaction(child, `INSERT INTO ticks VALUES (?)`, attempt.Scheduled.Unix(), func(tx *sql.Tx) error {
			defer reach(1)
			return attempt.Complete(child.Ctx, tx, nil)
		})
	}, dblock.CatchUp(time.Hour), dblock.Retries(10), dblock.TTL(1500*time.Millisecond))
})

// Schedulers are killed at random points of their runs, and lose replies. Each tick must be written once, and runs must not
// overlap.
func TestLoadFiveProcessesShareASchedule(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE ticks (tick BIGINT)`)
		log := env.T.TempDir() + "/log"
		env.NoError(os.WriteFile(log, nil, 0o600))
		// A backlog of 30 ticks stands in for waiting that long. More fall due meanwhile.
		first := time.Now().Add(-30 * time.Second).Truncate(time.Second)
		env.Exec(`INSERT INTO dblock_jobs VALUES (?, ?)`, []byte("job"), first.UnixMicro())

		doomed := make(chan *harness.Child, 1000)
		var runners []*harness.Child
		startRunner := func() {
			child := env.PrepareChild(harness.ChildOptions{Database: env.Database, PlainPool: true}, schedulerProgram, log)
			child.Proceed()
			runners = append(runners, child)
			go func() {
				if child.ReadLine() == "kill me" {
					doomed <- child
				}
			}()
		}

		for range 5 {
			startRunner()
		}
		const ticks = 34
		last := first.Unix() + ticks - 1
		env.Until("every tick has run", func() bool {
			for len(doomed) > 0 {
				(<-doomed).Kill()
				startRunner()
			}
			ctx, cancel := context.WithTimeout(env.Ctx, 100*time.Millisecond) // a doomed runner may have the file
			defer cancel()
			var n int
			err := env.DB.QueryRowContext(ctx, fmt.Sprint(`SELECT COUNT(DISTINCT tick) FROM ticks WHERE tick <= `, last)).Scan(&n)
			return err == nil && n == ticks
		})

		for _, child := range runners {
			child.Kill()
		}
		env.Zero(env.Number(`SELECT COUNT(*) - COUNT(DISTINCT tick) FROM ticks`))
		env.Equal(cronspec.RunName(first), runsOf(env, "job")[len(runsOf(env, "job"))-1].Run)

		text, err := os.ReadFile(log)
		env.NoError(err)
		env.Contains(string(text), "dropped")
		running := ""
		for line := range strings.Lines(string(text)) {
			if fence, ok := strings.CutPrefix(line, "start "); ok {
				running = fence
			} else if fence, ok := strings.CutPrefix(line, "end "); ok {
				env.Equal(running, fence, "another run started during this one")
			}
		}
		env.T.Logf("%d runners killed", len(runners)-5)
	})
}

// A calendar moves the time of the stores A and B, on any engine.
type calendar struct {
	env   *harness.Env
	ahead time.Duration
	// midnight starts the calendar's day, which is tomorrow. The calendar begins at 00:30 on that day.
	midnight time.Time
}

func newCalendar(env *harness.Env) *calendar {
	clock := &calendar{env: env, midnight: time.Now().UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)}
	clock.goTo(0)
	return clock
}

func (c *calendar) hour(n int) time.Time { return c.midnight.Add(time.Duration(n) * time.Hour) }

// goTo moves to half past an hour. It goes a millisecond further, since SQLite's clock rounds down to those.
func (c *calendar) goTo(hour int) { c.moveTo(c.hour(hour).Add(30*time.Minute + time.Millisecond)) }

func (c *calendar) moveTo(at time.Time) {
	d := time.Until(at) - c.ahead
	c.ahead += d
	for _, store := range []*dblock.Store{c.env.A, c.env.B} {
		host.Of(store).Advance(d)
	}
}

// start schedules the job, and returns once the scheduler is known to be there.
func (c *calendar) start(store *dblock.Store, spec string, fn job, opts ...dblock.JobOption) (stop func()) {
	now := time.Now().Add(c.ahead - time.Millisecond) // SQLite's clock moves in those
	stop = startScheduler(c.env, store, spec, fn, opts...)
	c.env.Until("the scheduler has started", func() bool {
		return c.env.Number(`SELECT COUNT(*) FROM dblock_schedules WHERE spec = ? AND seen >= ?`, []byte(spec), now.UnixMicro()) > 0
	})
	return stop
}

// reached waits until the hour's run is in a state.
func (c *calendar) reached(hour int, state dblock.RunState) {
	c.env.T.Helper()
	c.env.Until(fmt.Sprint("hour ", hour, " is ", state), func() bool {
		return slices.ContainsFunc(runsOf(c.env, "job"), func(r dblock.Run) bool {
			return r.Scheduled.Equal(c.hour(hour)) && r.State == state
		})
	})
}

// history returns the job's history, oldest first, as "HOUR STATE ERROR" with the date left out.
func (c *calendar) history() (lines []string) {
	runs, err := c.env.B.History(c.env.Ctx, "job", 100)
	c.env.NoError(err)
	for _, run := range slices.Backward(runs) {
		line := fmt.Sprint(run.Scheduled.Format("15 "), run.State, " ", run.Error)
		lines = append(lines, strings.ReplaceAll(line, c.midnight.Format("2006-01-02T"), ""))
	}
	return lines
}

func onlyJob(env *harness.Env) dblock.Job {
	jobs, err := env.B.Jobs(env.Ctx)
	env.NoError(err)
	env.Len(jobs, 1)
	return jobs[0]
}

func TestAPausedJobSkipsItsTicksEvenUnderCatchUp(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.ErrorIs(env.B.PauseJob(env.Ctx, "job"), dblock.ErrNotFound)
		clock := newCalendar(env)
		stop := clock.start(env.A, "@hourly", succeed, dblock.CatchUp(24*time.Hour))
		clock.goTo(1)
		clock.reached(1, dblock.RunSucceeded)
		stop()

		clock.goTo(2) // this tick is missed before the pause, and so is still owed
		for range 2 {
			env.NoError(env.B.PauseJob(env.Ctx, "job"))
		}
		clock.start(env.A, "@hourly", succeed, dblock.CatchUp(24*time.Hour))
		clock.goTo(4)
		job := onlyJob(env)
		env.Equal([]any{"job", "@hourly", true, clock.hour(5), clock.hour(1)}, []any{
			job.Name,
			job.Spec,
			job.Paused,
			job.Next,
			job.Last.Scheduled,
		})

		env.NoError(env.B.ResumeJob(env.Ctx, "job"))
		env.NoError(env.B.ResumeJob(env.Ctx, "job"))
		env.False(onlyJob(env).Paused)
		clock.reached(2, dblock.RunSucceeded)
		clock.goTo(5)
		clock.reached(5, dblock.RunSucceeded)
		env.Len(runsOf(env, "job"), 3)
		env.Regexp(`^03 skipped b had paused the job; likewise the ticks after it, until 04:3`, clock.history()[1])
	})
}

func TestTheHistoryExplainsEachSkippedTick(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		_, err := env.B.History(env.Ctx, "job", 5)
		env.ErrorIs(err, dblock.ErrNotFound)
		clock := newCalendar(env)
		slow := make(chan struct{})
		stop := clock.start(env.A, "@hourly", func(context.Context, *dblock.Attempt) error {
			<-slow
			return nil
		})
		clock.goTo(1)
		clock.reached(1, dblock.RunRunning)
		clock.goTo(2)
		close(slow)
		clock.reached(1, dblock.RunSucceeded)
		stop()
		clock.goTo(4)
		clock.start(env.A, "@hourly", succeed)
		clock.goTo(5)
		clock.reached(5, dblock.RunSucceeded)
		env.Equal([]string{
			"01 succeeded ", "02 skipped the run 01:00:00Z was under way",
			"03 skipped no scheduler started it; likewise the ticks after it, until 05:00:00Z", "05 succeeded ",
		}, clock.history())
	})
}

func TestAnOperatorHasAFailedRunMadeAgain(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		clock := newCalendar(env)
		var repaired atomic.Bool
		clock.start(env.A, "@hourly", func(_ context.Context, attempt *dblock.Attempt) error {
			env.Assert().ErrorIs(env.B.RetryRun(env.Ctx, "job", attempt.Run), dblock.ErrHeld)
			env.Assert().Equal(clock.hour(1), attempt.Scheduled)
			if repaired.Load() {
				return nil
			}
			return errBoom
		}, dblock.AtMostOnce())

		run := cronspec.RunName(clock.hour(1))
		env.ErrorIs(env.B.RetryRun(env.Ctx, "job", run), dblock.ErrNotFound)
		clock.goTo(1)
		clock.reached(1, dblock.RunFailed)

		repaired.Store(true)
		env.NoError(env.B.RetryRun(env.Ctx, "job", run))
		env.EqualValues(1, env.Number(`SELECT nudges FROM dblock_schedules`))
		clock.reached(1, dblock.RunSucceeded)
		requireLastRun(env, dblock.RunSucceeded, 2)
		env.ErrorIs(env.B.RetryRun(env.Ctx, "job", run), dblock.ErrConflict)
	})
}

// Two releases of an application schedule one job, one on even hours and one on odd hours, as during a deploy and its rollback.
func TestSpecsThatComeAndGo(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		const even, odd = "0 */2 * * *", "0 1-23/2 * * *"
		clock := newCalendar(env)
		catchUp := dblock.CatchUp(24 * time.Hour)
		hours := func() (ran []int) {
			for _, run := range slices.Backward(runsOf(env, "job")) {
				ran = append(ran, run.Scheduled.Hour())
			}
			return ran
		}

		stopOld := clock.start(env.A, even, succeed, catchUp)
		clock.goTo(2)
		clock.reached(2, dblock.RunSucceeded)

		stopNew := clock.start(env.B, odd, succeed, catchUp) // both are live
		clock.goTo(3)
		clock.reached(3, dblock.RunSucceeded)
		clock.goTo(4)
		clock.reached(4, dblock.RunSucceeded)
		stopOld()
		stopNew()
		env.Equal(odd, onlyJob(env).Spec)

		clock.goTo(7) // after an outage, the new one owes its own ticks
		stopNew = clock.start(env.B, odd, succeed, catchUp)
		clock.reached(7, dblock.RunSucceeded)
		stopNew()

		stopOld = clock.start(env.A, even, succeed, catchUp) // so does the old one, which was live with it, and is only slower to return
		clock.reached(6, dblock.RunSucceeded)
		stopOld()

		stopNew = clock.start(env.B, odd, succeed, catchUp)
		clock.goTo(11)
		clock.reached(11, dblock.RunSucceeded)
		stopNew()
		clock.start(env.A, even, succeed, catchUp) // the old one comes back, and owes nothing from the new one's time
		clock.goTo(12)
		clock.reached(12, dblock.RunSucceeded)
		env.Equal([]int{2, 3, 4, 5, 7, 6, 9, 11, 12}, hours())
		env.Equal(even, onlyJob(env).Spec)
	})
}

func TestJitterDelaysEachRunAlikeOnEveryNode(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", succeed, false, dblock.ErrInvalid, dblock.Jitter(time.Second))
		type start struct{ tick, at time.Time }
		starts := make(chan start, 100)
		for _, store := range []*dblock.Store{env.A, env.B} {
			startScheduler(env, store, "@every 1s", func(_ context.Context, attempt *dblock.Attempt) error {
				starts <- start{attempt.Scheduled, time.Now()}
				return nil
			}, dblock.Jitter(time.Hour), dblock.CatchUp(time.Minute))
		}

		var delays time.Duration
		first := harness.Await(env, starts)
		for i := range 8 {
			next := harness.Await(env, starts)
			env.Equal(first.tick.Add(time.Duration(i+1)*time.Second), next.tick,
				"no tick is lost to a jitter that is longer than the interval")
			delays += next.at.Sub(next.tick)
		}
		env.Greater(delays, 500*time.Millisecond) // by chance it is less about once in four million
	})
}

func TestScheduleRefusesAnAmbiguousSpec(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for spec, cures := range map[string][]string{
			"0 9 1-7 * */7":  {`"* * sun#1"`, `"1-7 * 0-6/7"`},
			"0 15 10 ? * 6L": {"give the day's name"},
		} {
			err := store.Schedule(env.Ctx, "report", spec, func(context.Context, *dblock.Attempt) error { return nil })
			env.ErrorIs(err, dblock.ErrInvalid)
			for _, cure := range cures {
				env.ErrorContains(err, cure)
			}
		}
	})
}
