package jobs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/storage"
)

const (
	// longestSleep breaks up a long wait for a tick, since this machine's clock may drift, or stop while the machine sleeps.
	longestSleep = time.Minute
	// longestQueueDelay is the queue delay of a tick, unless the next tick is near. See Task.queueDelay.
	longestQueueDelay = time.Second
)

// A Scheduler performs a task at each tick of a cron spec. Every process that
// schedules the job has one, and the row of each tick's run lets only one of them run it.
type Scheduler struct {
	// Task is the model for the task of each tick.
	Task
	Schedules *ScheduleStore
	// Text is the cron spec as it is stored, with its zone unless that is UTC. Ticks is the same spec, parsed.
	Text  string
	Ticks cronspec.Spec
	// CatchUp and Jitter are the values of the options of those names, or 0.
	CatchUp, Jitter time.Duration

	// cursor is the time up to which ticks have been dealt with. It is zero until the scheduler has registered.
	cursor time.Time
	// spec is the spec's row, as this scheduler last wrote it.
	spec storage.Spec
	// hasOtherSpecs is set if the job has ever had another spec.
	hasOtherSpecs bool
}

func (s *Scheduler) job() string { return s.Key.Job.Text }

// Run performs ticks until the scheduler is halted, or meets an error that waiting would not cure.
func (s *Scheduler) Run(ctx context.Context) error {
	// A test that moves the time waits until the scheduler has set its cursor.
	s.Underway.Add()
	started := sync.OnceFunc(s.Underway.Done)
	defer started()

	stopWatching := s.Schedules.watchNudges()
	defer stopWatching()
	defer s.deregister(ctx)
	s.Fn = s.recoverPanics(s.Fn)

	delays := loop.OutageBackoff()
	for {
		wakeup := s.Wakeups.Next()
		err := s.initCursor(ctx)
		started()

		var sleep time.Duration
		if err == nil {
			sleep, err = s.step(ctx)
		}
		if err != nil {
			if err := s.BackOff(ctx, &delays, s.job(), err); err != nil {
				return err
			}
			continue
		}

		delays = loop.OutageBackoff()
		if err := s.Sleep(ctx, sleep, wakeup); err != nil {
			return err
		}
	}
}

// recoverPanics keeps a tick that panics from killing one node after another, as each takes the run over.
func (s *Scheduler) recoverPanics(fn Func) Func {
	return func(ctx context.Context, attempt *Attempt) (result []byte, err error) {
		defer func() {
			value := recover()
			if value == nil {
				return
			}
			s.Warn("dblock: a scheduled run panicked",
				"job", s.job(), "run", attempt.Row.Run, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = fmt.Errorf("%w: %v", errPanicked, value)
		}()
		return fn(ctx, attempt)
	}
}

// initCursor registers the spec, and sets the cursor before the oldest tick that may still run. It does so only once.
func (s *Scheduler) initCursor(ctx context.Context) error {
	if !s.cursor.IsZero() {
		return nil
	}
	floor, err := s.Schedules.catchUpFloor(ctx, s.job())
	if err != nil {
		return err
	}
	now, err := s.register(ctx, s.Jitter)
	if err != nil {
		return err
	}

	// A tick that has passed is still to come if its jitter has not, so the search starts far enough back for that too.
	cursor := now.UTC().Add(-max(s.CatchUp, s.Jitter))
	floor = max(floor, s.spec.Since)
	if cursor.Before(floor.UTC()) {
		cursor = (floor - 1).UTC()
	}

	windowStart := now.UTC().Add(-s.CatchUp)
	for {
		tick := s.Ticks.Next(cursor)
		if tick.IsZero() || s.dueTime(tick).After(windowStart) {
			s.cursor = cursor
			return nil
		}
		cursor = tick
	}
}

// step resumes the unfinished runs, and then deals with one tick. It returns how long to sleep before the next step.
func (s *Scheduler) step(ctx context.Context) (sleep time.Duration, err error) {
	ran, err := s.resumeUnfinished(ctx)
	if ran || err != nil {
		return 0, err
	}

	clock, err := s.Schedules.now(ctx)
	if err != nil {
		return 0, err
	}
	if clock.Sub(s.spec.Seen) > specHeartbeat {
		if err := s.saveSpec(ctx, clock); err != nil {
			return 0, err
		}
	}
	now := clock.UTC()

	// Long sleeps end on a grid, so that a store's schedulers wake together, and share their reads.
	longSleep := now.Truncate(longestSleep).Add(longestSleep).Sub(now)
	tick := s.nextTick(now)
	if tick.IsZero() {
		return longSleep, nil
	}
	due := s.dueTime(tick)
	if due.After(now) {
		return min(due.Sub(now), longSleep), nil
	}

	kind := s.kindOf(tick, now)
	out := s.performTick(ctx, dbTime(tick), kind, s.queueDelayFor(tick, now))
	if kind == owedTick && !out.Ran && errors.Is(out.Err, errJobPaused) {
		return longSleep, nil // the tick is from before the pause, so it waits for the job to be resumed
	}
	if err := s.checkOutcome(ctx, out, kind); err != nil {
		return 0, err
	}
	s.cursor = tick
	return 0, nil
}

// nextTick returns the tick to deal with next, or zero if the spec has no more. Of the ticks that
// are due, it passes over those from before the catch-up window, except for the newest tick of all.
func (s *Scheduler) nextTick(now time.Time) time.Time {
	tick := s.Ticks.Next(s.cursor)
	if tick.IsZero() {
		return tick
	}
	windowStart := now.Add(-s.CatchUp)
	for tick.Before(windowStart) {
		next := s.Ticks.Next(tick)
		if next.IsZero() || s.dueTime(next).After(now) {
			break
		}
		tick = next
	}
	return tick
}

// kindOf says whether a tick that is due lies within the catch-up window.
func (s *Scheduler) kindOf(tick, now time.Time) tickKind {
	if s.CatchUp > 0 && !tick.Before(now.Add(-s.CatchUp)) {
		return owedTick
	}
	return ordinaryTick
}

// dueTime returns when a tick's run is to start. That is the same on every node, and well before the next tick.
func (s *Scheduler) dueTime(tick time.Time) time.Time {
	if s.Jitter == 0 {
		return tick
	}
	limit := s.Jitter
	next := s.Ticks.Next(tick)
	if !next.IsZero() {
		limit = min(limit, next.Sub(tick)/10*9)
	}
	return tick.Add(stableJitter(limit, s.job(), tick.Unix()))
}

// queueDelayFor returns a tick's queue delay, which takes at most a quarter of the time until the next tick.
func (s *Scheduler) queueDelayFor(tick, now time.Time) time.Duration {
	next := s.Ticks.Next(tick)
	if next.IsZero() {
		return longestQueueDelay
	}
	return min(longestQueueDelay, next.Sub(now)/4)
}

// resumeUnfinished performs each unfinished run, and reports whether it made an attempt at any.
// If a run is under way elsewhere, this scheduler waits for it, ready to take it over.
func (s *Scheduler) resumeUnfinished(ctx context.Context) (ran bool, err error) {
	runs, err := s.Runs.unfinished(ctx, s.job())
	if err != nil {
		return false, err
	}
	for _, run := range runs {
		out := s.performTick(ctx, run.Scheduled, ordinaryTick, 0)
		ran = ran || out.Ran
		if err := s.checkOutcome(ctx, out, ordinaryTick); err != nil {
			return ran, err
		}
	}
	return ran, nil
}

// checkOutcome logs a run's failure. It returns an error if the tick has not been dealt with, and is to be tried again.
func (s *Scheduler) checkOutcome(ctx context.Context, out Outcome, kind tickKind) error {
	switch {
	case errors.Is(out.Err, errPanicked): // recoverPanics has logged it
		return nil
	case errors.Is(out.Err, ErrSkipped):
		return nil
	case out.Ran:
		if out.Err != nil && s.Halted(ctx) == nil {
			s.Warn("dblock: a scheduled run failed", "job", s.job(), "run", out.Row.Run, "error", out.Err)
		}
		return nil
	case errors.Is(out.Err, errs.ErrRunFailed): // the run has failed with no attempt by this node
		return nil
	case errors.Is(out.Err, errs.ErrHeld) && kind != owedTick: // MaxWait has passed, so the tick is given up
		return nil
	}
	return out.Err
}
