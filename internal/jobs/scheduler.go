package jobs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// longestRest breaks a long one up, since this machine's clock may drift or sleep.
const longestRest = time.Minute

// A Scheduler performs a task at each tick.
type Scheduler struct {
	Task
	ScheduleStore *ScheduleStore
	// Text is the spec, with its zone unless that is UTC.
	Text            string
	Ticks           cronspec.Spec
	CatchUp, Jitter time.Duration

	// Ticks up to cursor have been dealt with.
	cursor time.Time
	// spec is as it was last noted, and shared is set if the job has had others.
	spec   storage.Spec
	shared bool
}

// Run goes on until it is halted, or meets an error that will not pass.
func (sch *Scheduler) Run(ctx context.Context) error {
	sch.Underway.Add()
	started := sync.OnceFunc(sch.Underway.Done)
	defer started()
	defer sch.ScheduleStore.listen()()
	defer sch.signOff(ctx)
	sch.Fn = sch.recovering(sch.Fn)
	for pause := loop.OutagePauses(); ; {
		wake := sch.Wakeups.Next()
		var rest time.Duration
		err := sch.findCursor(ctx)
		if started(); err == nil {
			rest, err = sch.step(ctx)
		}
		if err != nil {
			err = sch.BackOff(ctx, &pause, sch.job(), err)
		} else {
			pause, err = loop.OutagePauses(), sch.Sleep(ctx, rest, wake)
		}
		if err != nil {
			return err
		}
	}
}

// recovering keeps a tick that panics from killing each node in turn, as they take it over.
func (sch *Scheduler) recovering(fn func(context.Context, *Attempt) ([]byte, error)) func(context.Context, *Attempt) ([]byte, error) {
	return func(ctx context.Context, a *Attempt) (result []byte, err error) {
		defer func() {
			if r := recover(); r != nil {
				sch.Warn("dblock: a scheduled run panicked", "job", sch.job(), "run", a.Row.Run, "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
				err = fmt.Errorf("%w: %v", errPanicked, r)
			}
		}()
		return fn(ctx, a)
	}
}

func (sch *Scheduler) job() string { return sch.Key.Job.Text }

// step deals with one tick, or says how long to rest.
func (sch *Scheduler) step(ctx context.Context) (time.Duration, error) {
	if ran, err := sch.resume(ctx); ran || err != nil {
		return 0, err
	}
	clock, err := sch.ScheduleStore.now(ctx)
	if err == nil && clock.Sub(sch.spec.Seen) > noteEvery {
		err = sch.note(ctx, clock)
	}
	if err != nil {
		return 0, err
	}
	now, tick := clock.UTC(), sch.Ticks.Next(sch.cursor)
	// Long rests end on a grid, so that a store's schedulers wake together, and share their reads.
	rest := now.Truncate(longestRest).Add(longestRest).Sub(now)
	if tick.IsZero() {
		return rest, nil
	}
	// Of the ticks that are due, those before the window are dropped, except the newest.
	window := now.Add(-sch.CatchUp)
	for tick.Before(window) {
		next := sch.Ticks.Next(tick)
		if next.IsZero() || sch.due(next).After(now) {
			break
		}
		tick = next
	}
	if due := sch.due(tick); due.After(now) {
		return min(due.Sub(now), rest), nil
	}
	owed := sch.CatchUp > 0 && !tick.Before(window)
	standBack := time.Second
	if next := sch.Ticks.Next(tick); !next.IsZero() {
		standBack = min(standBack, next.Sub(now)/4)
	}
	out := sch.perform(ctx, sqldb.Time(tick.UnixMicro()), standBack, func(ctx context.Context, tick sqldb.Time) error { return sch.mayOpen(ctx, tick, owed) })
	if owed && errors.Is(out.Err, errOnHold) && !out.Ran {
		return rest, nil
	}
	if err := sch.judge(ctx, out, owed); err != nil {
		return 0, err
	}
	sch.cursor = tick
	return 0, nil
}

// due returns when a tick's run is to start. That is the same on every node, and well before the next tick.
func (sch *Scheduler) due(tick time.Time) time.Time {
	jitter := sch.Jitter
	if jitter == 0 {
		return tick
	}
	if next := sch.Ticks.Next(tick); !next.IsZero() {
		jitter = min(jitter, next.Sub(tick)/10*9)
	}
	return tick.Add(spread(jitter, sch.job(), tick.Unix()))
}

func (sch *Scheduler) findCursor(ctx context.Context) error {
	if !sch.cursor.IsZero() {
		return nil
	}
	floor, err := sch.ScheduleStore.floor(ctx, sch.job())
	if err != nil {
		return err
	}
	now, err := sch.signOn(ctx, sch.Jitter)
	if err != nil {
		return err
	}
	cursor, window := now.UTC().Add(-max(sch.CatchUp, sch.Jitter)), now.UTC().Add(-sch.CatchUp)
	if floor = max(floor, sch.spec.Since); cursor.Before(floor.UTC()) {
		cursor = (floor - 1).UTC()
	}
	// A tick that has passed is still to come if its jitter has not.
	for tick := sch.Ticks.Next(cursor); !tick.IsZero() && !sch.due(tick).After(window); tick = sch.Ticks.Next(tick) {
		cursor = tick
	}
	sch.cursor = cursor
	return nil
}

func (sch *Scheduler) unfinished(ctx context.Context) ([]storage.Run, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) ([]storage.Run, error) { return sch.Runs.Unfinished(ctx, sch.job()) })
}

// resume finishes the unfinished runs. For one that is under way elsewhere, that means standing by.
func (sch *Scheduler) resume(ctx context.Context) (ran bool, err error) {
	runs, err := sch.unfinished(ctx)
	for _, r := range runs {
		if err == nil {
			out := sch.perform(ctx, r.Scheduled, 0, func(ctx context.Context, tick sqldb.Time) error { return sch.mayOpen(ctx, tick, false) })
			ran, err = ran || out.Ran, sch.judge(ctx, out, false)
		}
	}
	return ran, err
}
