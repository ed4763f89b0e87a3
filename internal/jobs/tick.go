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
	errPaused = fmt.Errorf("%w: it fell due while the job was paused", ErrSkipped)
	errOnHold = fmt.Errorf("%w: the job is paused", ErrSkipped)
)

// perform performs one tick. mayOpen, if not nil, is asked under the lock whether a tick that has no row may start.
func (sch *Scheduler) perform(ctx context.Context, tick sqldb.Time, standBack time.Duration, mayOpen func(context.Context, sqldb.Time) error) Outcome {
	t := sch.Task
	if t.MaxWait < 0 {
		t.standBack = standBack
	}
	t.Key.Run, t.Scheduled = cronspec.RunName(tick.UTC()), tick
	t.permit = func(ctx context.Context, row storage.Run) error {
		pauses, err := sch.ScheduleStore.pauses(ctx, sch.job(), tick)
		switch {
		case err != nil:
			return err
		case !row.Exists() && len(pauses) > 0 && pauses[0].Began <= tick:
			return errPaused
		case paused(pauses):
			return errOnHold
		case !row.Exists() && mayOpen != nil:
			return mayOpen(ctx, tick)
		}
		return nil
	}
	out := t.Perform(ctx)
	out.Row.RunKey = t.Key
	return out
}

// mayOpen refuses a tick that is too old, or that fell due during another run and is not owed.
func (sch *Scheduler) mayOpen(ctx context.Context, tick sqldb.Time, owed bool) error {
	// The reaper raises the floor before it deletes a run, and this is read after the run was found absent.
	switch floor, err := sch.ScheduleStore.floor(ctx, sch.job()); {
	case err != nil:
		return err
	case tick < floor:
		return ErrSkipped
	case owed:
		return nil
	}
	due := sqldb.Time(sch.due(tick.UTC()).UnixMicro())
	before, err := sch.Latest(ctx, sch.job(), due-1, 1)
	if len(before) > 0 && before[0].Finished > due {
		return ErrSkipped
	}
	return err
}

// judge logs a run's failure. An error means that the tick is to be tried again.
func (sch *Scheduler) judge(ctx context.Context, out Outcome, owed bool) error {
	switch {
	case errors.Is(out.Err, errPanicked), errors.Is(out.Err, ErrSkipped):
	case out.Ran && out.Err != nil && sch.Halted(ctx) == nil:
		sch.Warn("dblock: a scheduled run failed", "job", sch.job(), "run", out.Row.Run, "error", out.Err)
	case out.Ran, errors.Is(out.Err, errs.ErrRunFailed), errors.Is(out.Err, errs.ErrHeld) && !owed:
	default:
		return out.Err
	}
	return nil
}

// Tick is Run for a process that a cron daemon has started for one tick, up to late after it. It performs
// that tick, and then the earlier ones that are due a retry.
func (sch *Scheduler) Tick(ctx context.Context, at time.Time, late time.Duration) (outcomes []Outcome, err error) {
	if _, err := sch.ScheduleStore.floor(ctx, sch.job()); err != nil {
		return nil, err
	}
	if _, err := sch.signOn(ctx, late); err != nil {
		return nil, err
	}
	tick := sqldb.Time(at.UnixMicro())
	outcomes = []Outcome{sch.perform(ctx, tick, 0, nil)}
	if errors.Is(outcomes[0].Err, errs.ErrHeld) || sch.Halted(ctx) != nil {
		return outcomes, nil
	}
	runs, err := sch.unfinished(ctx)
	for _, r := range runs {
		if r.State == storage.Retrying && r.Scheduled != tick && sch.Halted(ctx) == nil {
			outcomes = append(outcomes, sch.perform(ctx, r.Scheduled, 0, nil))
		}
	}
	return outcomes, err
}
