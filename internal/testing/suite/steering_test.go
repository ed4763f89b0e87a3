package suite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs/cronspec"
)

// A calendar moves the time of the stores a and b, on any engine.
type calendar struct {
	*Suite
	ahead time.Duration
	// midnight is the last before the calendar was made. It starts at 00:30.
	midnight time.Time
}

func (s *Suite) calendar() *calendar {
	c := &calendar{Suite: s, midnight: time.Now().UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)}
	c.goTo(0)
	return c
}

func (c *calendar) hour(n int) time.Time { return c.midnight.Add(time.Duration(n) * time.Hour) }

// goTo moves to half past an hour.
func (c *calendar) goTo(hour int) { c.moveTo(c.hour(hour).Add(30 * time.Minute)) }

func (c *calendar) moveTo(at time.Time) {
	d := time.Until(at) - c.ahead
	c.ahead += d
	for _, store := range []*dblock.Store{c.a, c.b} {
		host.Of(store).Advance(d)
	}
}

// start schedules the job, and returns once the scheduler is known to be there.
func (c *calendar) start(store *dblock.Store, spec string, fn job, opts ...dblock.JobOption) (stop func()) {
	now := time.Now().Add(c.ahead - time.Millisecond) // SQLite's clock moves in those
	stop = c.schedule(store, spec, fn, opts...)
	c.until("the scheduler has started", func() bool {
		return c.number(`SELECT COUNT(*) FROM dblock_schedules WHERE spec = ? AND seen >= ?`, []byte(spec), now.UnixMicro()) > 0
	})
	return stop
}

// reached waits until the hour's run is in a state.
func (c *calendar) reached(hour int, state dblock.RunState) {
	c.T().Helper()
	c.until(fmt.Sprint("hour ", hour, " is ", state), func() bool {
		return slices.ContainsFunc(c.runs("job"), func(r dblock.Run) bool { return r.Scheduled.Equal(c.hour(hour)) && r.State == state })
	})
}

func (c *calendar) history() (lines []string) {
	runs, err := c.b.History(c.ctx, "job", 100)
	c.NoError(err)
	for _, r := range slices.Backward(runs) {
		lines = append(lines, strings.ReplaceAll(fmt.Sprint(r.Scheduled.Format("15 "), r.State, " ", r.Error), c.midnight.Format("2006-01-02T"), ""))
	}
	return lines
}

func (s *Suite) job() dblock.Job {
	jobs, err := s.b.Jobs(s.ctx)
	s.NoError(err)
	s.Len(jobs, 1)
	return jobs[0]
}

func (s *Suite) TestAPausedJobSkipsItsTicksEvenUnderCatchUp() {
	s.ErrorIs(s.b.PauseJob(s.ctx, "job"), dblock.ErrNotFound)
	c := s.calendar()
	stop := c.start(s.a, "@hourly", succeed, dblock.CatchUp(24*time.Hour))
	c.goTo(1)
	c.reached(1, dblock.RunSucceeded)
	stop()

	c.goTo(2) // this tick is missed before the pause, and so is still owed
	for range 2 {
		s.NoError(s.b.PauseJob(s.ctx, "job"))
	}
	c.start(s.a, "@hourly", succeed, dblock.CatchUp(24*time.Hour))
	c.goTo(4)
	job := s.job()
	s.Equal([]any{"job", "@hourly", true, c.hour(5), c.hour(1)}, []any{job.Name, job.Spec, job.Paused, job.Next, job.Last.Scheduled})

	s.NoError(s.b.ResumeJob(s.ctx, "job"))
	s.NoError(s.b.ResumeJob(s.ctx, "job"))
	s.False(s.job().Paused)
	c.reached(2, dblock.RunSucceeded)
	c.goTo(5)
	c.reached(5, dblock.RunSucceeded)
	s.Len(s.runs("job"), 3)
	s.Regexp(`^03 skipped b had paused the job; likewise the ticks after it, until 04:3`, c.history()[1])
}

func (s *Suite) TestTheHistoryExplainsEachSkippedTick() {
	_, err := s.b.History(s.ctx, "job", 5)
	s.ErrorIs(err, dblock.ErrNotFound)
	c, slow := s.calendar(), make(chan struct{})
	stop := c.start(s.a, "@hourly", func(context.Context, *dblock.Attempt) error {
		<-slow
		return nil
	})
	c.goTo(1)
	c.reached(1, dblock.RunRunning)
	c.goTo(2)
	close(slow)
	c.reached(1, dblock.RunSucceeded)
	stop()
	c.goTo(4)
	c.start(s.a, "@hourly", succeed)
	c.goTo(5)
	c.reached(5, dblock.RunSucceeded)
	s.Equal([]string{
		"01 succeeded ", "02 skipped the run 01:00:00Z was under way",
		"03 skipped no scheduler started it; likewise the ticks after it, until 05:00:00Z", "05 succeeded ",
	}, c.history())
}

func (s *Suite) TestAnOperatorHasAFailedRunMadeAgain() {
	c := s.calendar()
	var mended atomic.Bool
	c.start(s.a, "@hourly", func(_ context.Context, a *dblock.Attempt) error {
		s.Assert().ErrorIs(s.b.RetryRun(s.ctx, "job", a.Run), dblock.ErrHeld)
		s.Assert().Equal(c.hour(1), a.Scheduled)
		if mended.Load() {
			return nil
		}
		return errBoom
	}, dblock.AtMostOnce())
	run := cronspec.RunName(c.hour(1))
	s.ErrorIs(s.b.RetryRun(s.ctx, "job", run), dblock.ErrNotFound)
	c.goTo(1)
	c.reached(1, dblock.RunFailed)

	mended.Store(true)
	s.NoError(s.b.RetryRun(s.ctx, "job", run))
	s.EqualValues(1, s.number(`SELECT nudges FROM dblock_schedules`))
	c.reached(1, dblock.RunSucceeded)
	s.lastRun(dblock.RunSucceeded, 2)
	s.ErrorIs(s.b.RetryRun(s.ctx, "job", run), dblock.ErrConflict)
}

func (s *Suite) TestSpecsThatComeAndGo() {
	const even, odd = "0 */2 * * *", "0 1-23/2 * * *"
	c, catchUp := s.calendar(), dblock.CatchUp(24*time.Hour)
	hours := func() (ran []int) {
		for _, r := range slices.Backward(s.runs("job")) {
			ran = append(ran, r.Scheduled.Hour())
		}
		return ran
	}
	stopOld := c.start(s.a, even, succeed, catchUp)
	c.goTo(2)
	c.reached(2, dblock.RunSucceeded)

	stopNew := c.start(s.b, odd, succeed, catchUp) // both are live
	c.goTo(3)
	c.reached(3, dblock.RunSucceeded)
	c.goTo(4)
	c.reached(4, dblock.RunSucceeded)
	stopOld()
	stopNew()
	s.Equal(odd, s.job().Spec)

	c.goTo(7) // after an outage, the new one owes its own ticks
	stopNew = c.start(s.b, odd, succeed, catchUp)
	c.reached(7, dblock.RunSucceeded)
	stopNew()

	stopOld = c.start(s.a, even, succeed, catchUp) // so does the old one, which was live with it, and is only slower to return
	c.reached(6, dblock.RunSucceeded)
	stopOld()

	stopNew = c.start(s.b, odd, succeed, catchUp)
	c.goTo(11)
	c.reached(11, dblock.RunSucceeded)
	stopNew()
	c.start(s.a, even, succeed, catchUp) // the old one comes back, and owes nothing from the new one's time
	c.goTo(12)
	c.reached(12, dblock.RunSucceeded)
	s.Equal([]int{2, 3, 4, 5, 7, 6, 9, 11, 12}, hours())
	s.Equal(even, s.job().Spec)
}

func (s *Suite) TestJitterDelaysEachRunAlikeOnEveryNode() {
	s.once(s.a, "1", succeed, false, dblock.ErrInvalid, dblock.Jitter(time.Second))
	type start struct{ tick, at time.Time }
	starts := make(chan start, 100)
	for _, store := range []*dblock.Store{s.a, s.b} {
		s.schedule(store, "@every 1s", func(_ context.Context, a *dblock.Attempt) error {
			starts <- start{a.Scheduled, time.Now()}
			return nil
		}, dblock.Jitter(time.Hour), dblock.CatchUp(time.Minute))
	}
	var delays time.Duration
	first := await(s, starts)
	for i := range 8 {
		next := await(s, starts)
		s.Equal(first.tick.Add(time.Duration(i+1)*time.Second), next.tick, "no tick is lost to a jitter that is longer than the interval")
		delays += next.at.Sub(next.tick)
	}
	s.Greater(delays, 500*time.Millisecond) // by chance it is less about once in four million
}

func (s *Suite) TestALeaderThatFailsCanCampaignAgain() {
	terms := 0
	lead := func(context.Context, *dblock.Lock) error {
		if terms++; terms == 4 {
			return dblock.Permanent(errBoom)
		}
		return errBoom
	}
	s.Equal(errBoom, s.a.Lead(s.ctx, "x", lead))
	s.logged("campaigns no more")
	s.ErrorIs(s.a.Lead(s.ctx, "x", lead, dblock.KeepCampaigning()), errBoom)
	s.Equal(4, terms)
	s.logged("will campaign again")
	s.ErrorIs(s.a.Do(s.ctx, "x", nothing, dblock.KeepCampaigning()), dblock.ErrInvalid)
}

func (s *Suite) TestFollowersLearnOfEachLeader() {
	store, sever := s.severable()
	leaders := make(chan string, 10)
	watching := background(func() error {
		return store.WatchHolders(s.ctx, "x", func(holders []dblock.Claim) { leaders <- append(holders, dblock.Claim{})[0].Owner })
	})
	s.Empty(await(s, leaders))
	first := s.take(s.a, "x")
	s.Equal("a", await(s, leaders))

	mend := sever()
	s.NoError(first.Renew(s.ctx))
	s.release(first)
	s.take(s.b, "x")
	mend()
	if leader := await(s, leaders); leader != "b" { // a read may have been out when the link was cut
		s.Equal([]string{"", "b"}, []string{leader, await(s, leaders)})
	}
	s.NoError(store.Close())
	s.ErrorIs(await(s, watching), dblock.ErrClosed)
	s.Empty(leaders)
}
