package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// ErrSkipped is matched by the error of a tick that is not to run, or not now.
var ErrSkipped = errors.New("the tick is skipped")

var (
	// errDueInPause is final: the tick never runs.
	errDueInPause = fmt.Errorf("%w: it fell due while the job was paused", ErrSkipped)
	// errJobPaused lasts only until the job is resumed.
	errJobPaused = fmt.Errorf("%w: the job is paused", ErrSkipped)
)

// A tickKind says what, other than a pause, can keep a tick's run from starting for the first time.
type tickKind int

const (
	// An ordinaryTick is skipped if it is below the catch-up floor, or if it fell due during another run.
	ordinaryTick tickKind = iota
	// An owedTick is within the catch-up window. It is skipped only if it is below the catch-up floor.
	owedTick
	// An externalTick is one that a cron daemon has started this process for. Only a pause skips it.
	externalTick
)

// Tick is Run for a process that a cron daemon has started for one tick, at most
// late after it. It performs that tick, and then the other ticks that are due a retry.
func (s *Scheduler) Tick(ctx context.Context, at time.Time, late time.Duration) ([]Outcome, error) {
	// Reading the floor creates it, which makes the job known to listings and to PauseJob.
	if _, err := s.Schedules.catchUpFloor(ctx, s.job()); err != nil {
		return nil, err
	}
	if _, err := s.register(ctx, late); err != nil {
		return nil, err
	}

	tick := dbTime(at)
	out := s.performTick(ctx, tick, externalTick, 0)
	outcomes := []Outcome{out}
	if errors.Is(out.Err, errs.ErrHeld) || s.Halted(ctx) != nil {
		return outcomes, nil
	}

	runs, err := s.Runs.unfinished(ctx, s.job())
	for _, run := range runs {
		if run.State == storage.Retrying && run.Scheduled != tick && s.Halted(ctx) == nil {
			outcomes = append(outcomes, s.performTick(ctx, run.Scheduled, externalTick, 0))
		}
	}
	return outcomes, err
}

// performTick performs the task of one tick. The queue delay applies only if there is no MaxWait.
func (s *Scheduler) performTick(ctx context.Context, tick sqldb.Time, kind tickKind, queueDelay time.Duration) Outcome {
	task := s.Task
	task.Key.Run = cronspec.RunName(tick.UTC())
	task.Scheduled = tick
	task.mayStart = func(ctx context.Context, row storage.Run) error { return s.checkTick(ctx, row, tick, kind) }
	if task.MaxWait < 0 {
		task.queueDelay = queueDelay
	}

	out := task.Perform(ctx)
	out.Row.RunKey = task.Key // the outcome names its run even if no row was read
	return out
}

// checkTick is called under the job's lock before each attempt. It gives ErrSkipped if the attempt is not to start.
func (s *Scheduler) checkTick(ctx context.Context, row storage.Run, tick sqldb.Time, kind tickKind) error {
	pauses, err := s.Schedules.pauses(ctx, s.job(), tick)
	if err != nil {
		return err
	}

	isFirstStart := !row.Exists()
	dueInPause := len(pauses) > 0 && pauses[0].Began <= tick
	switch {
	case isFirstStart && dueInPause:
		return errDueInPause
	case isPaused(pauses):
		return errJobPaused
	case isFirstStart && kind != externalTick:
		return s.checkFirstStart(ctx, tick, kind)
	}
	return nil
}

// checkFirstStart gives ErrSkipped for a tick that is too old, or that fell due during another run and is not owed.
func (s *Scheduler) checkFirstStart(ctx context.Context, tick sqldb.Time, kind tickKind) error {
	// The tick may have no row because its run has been reaped. The reaper raises the floor
	// before it deletes a run, and the floor is read after the row was found absent, so that shows here.
	floor, err := s.Schedules.catchUpFloor(ctx, s.job())
	switch {
	case err != nil:
		return err
	case tick < floor:
		return ErrSkipped
	case kind == owedTick:
		return nil
	}

	due := dbTime(s.dueTime(tick.UTC()))
	earlier, err := s.Runs.latest(ctx, s.job(), due-1, 1)
	if len(earlier) > 0 && earlier[0].Finished > due {
		return ErrSkipped
	}
	return err
}
