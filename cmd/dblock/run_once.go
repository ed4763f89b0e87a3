package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/storage"
)

// reapTimeout bounds the deleting of old rows after a run.
const reapTimeout = 2 * time.Second

// A onceRunner is one "dblock run --once". Cron starts such a process on every host for each tick,
// and the library's scheduler sees to it that only one of them runs the command.
type onceRunner struct {
	*runner
	spec cronspec.Spec
	// tick is the one for which this process was started.
	tick time.Time
	// lastAttemptErr is the result of the last attempt that this process has made.
	lastAttemptErr error
}

// newOnceRunner finds the tick for which the process was started. If there is none, the cron spec or its zone must be wrong.
func newOnceRunner(r *runner) (*onceRunner, error) {
	spec, err := cronspec.Parse(r.flags.cronSpec, time.Local)
	if err != nil {
		return nil, usageErrorf("--once: %w", err)
	}
	late := r.flags.late.value
	if tick, ok := spec.Due(r.startedAt, late); ok {
		return &onceRunner{runner: r, spec: spec, tick: tick}, nil
	}

	now := formatTime(r.startedAt)
	next := formatTime(spec.Next(r.startedAt))
	if late > 0 {
		return nil, usageErrorf("--once: it is %s, and %q has had no tick within --late %s (the next is %s)",
			now, r.flags.cronSpec, late, next)
	}
	return nil, usageErrorf("--once: it is %s, and %q has no tick within 5 minutes (the next is %s): "+
		"give the crontab line's own schedule, with CRON_TZ= first if cron uses another time zone, or --late if it may start late",
		now, r.flags.cronSpec, next)
}

// runTick runs the command for the tick, unless another host does. It also makes any retry that is due of an earlier run.
func (o *onceRunner) runTick(ctx context.Context, store *dblock.Store) error {
	runs, err := store.Runs(ctx, o.name, 1)
	if err != nil {
		return err
	}
	var previous *dblock.Run
	if len(runs) > 0 {
		previous = &runs[0]
	}

	tickCtx, interruptTick := context.WithCancel(ctx)
	defer interruptTick()
	scheduler, err := o.newScheduler(store, previous, interruptTick)
	if err != nil {
		return err
	}
	late := max(o.flags.late.value, time.Minute)
	if err := o.claimZone(ctx, store, scheduler, late); err != nil {
		return err
	}

	// Waiting for an earlier tick's run would pile processes up behind a slow job.
	if previous != nil && previous.Run != cronspec.RunName(o.tick) && previous.State == dblock.RunRunning {
		o.explainSkipf("the run %s is still under way on %s", previous.Run, previous.Owner)
		return o.heldError(dblock.ErrHeld)
	}

	outcomes, tickErr := scheduler.Tick(tickCtx, o.tick, late)
	var firstErr error
	for _, outcome := range outcomes {
		firstErr = cmp.Or(firstErr, o.reportOutcome(outcome))
	}
	if o.stopRequested {
		return o.lastAttemptErr
	}

	ranHere := slices.ContainsFunc(outcomes, func(outcome jobs.Outcome) bool { return outcome.Ran })
	if ranHere {
		reapBriefly(ctx, store)
	}
	return cmp.Or(firstErr, tickErr)
}

// newScheduler returns a scheduler whose attempts run the command. previous is the job's newest run, or nil.
func (o *onceRunner) newScheduler(store *dblock.Store, previous *dblock.Run, interruptTick func()) (*jobs.Scheduler, error) {
	// Only a host that runs the command warns, so that the fleet says each thing once.
	warnOnce := sync.OnceFunc(func() { o.warnOfOtherSchedule(previous) })

	attempt := func(ctx context.Context, lock *dblock.Lock, run storage.Run) error {
		warnOnce()
		o.lastAttemptErr = o.runCommand(ctx, lock, "DBLOCK_RUN="+run.Run, fmt.Sprint("DBLOCK_ATTEMPT=", run.Attempts))
		if o.stopRequested {
			// An attempt whose context has ended counts as interrupted rather than failed, so another host takes the run over.
			interruptTick()
		} else {
			// The scheduler may now wait again, for a retry.
			o.signals.routeToWait()
		}
		return o.lastAttemptErr
	}

	scheduler, err := host.Of(store).Scheduler(o.name, attempt, o.flags.lockOptions()...)
	if err != nil {
		return nil, err
	}
	scheduler.Text = o.specWithZone()
	scheduler.Ticks = o.spec
	scheduler.Retries = o.flags.retries
	scheduler.Warn = func(message string, _ ...any) {
		printStderrf("warning: %s", strings.TrimPrefix(message, "dblock: "))
	}
	return scheduler, nil
}

// reapBriefly deletes old rows, since no process of the command line lives long enough for the store's own reaper.
func reapBriefly(ctx context.Context, store *dblock.Store) {
	ctx, cancel := context.WithTimeout(ctx, reapTimeout)
	defer cancel()
	_, _ = store.Reap(ctx) // Whatever this leaves is deleted after the next run.
}

// reportOutcome returns the error with which dblock should exit for one run. If nothing ran here, it may also say why.
func (o *onceRunner) reportOutcome(outcome jobs.Outcome) error {
	if isExitError(outcome.Err) {
		return outcome.Err
	}
	if outcome.Ran {
		return o.errorAfterAttempt(outcome.Err)
	}
	return o.reportSkip(outcome.Row, outcome.Err)
}

// errorAfterAttempt is for a run at which this process has made an attempt. err is the scheduler's.
func (o *onceRunner) errorAfterAttempt(err error) error {
	switch {
	case errors.Is(err, dblock.ErrLost):
		return lockEndedError(err)
	case errors.Is(err, dblock.ErrRunFailed), errors.Is(err, dblock.ErrHeld), errors.Is(err, jobs.ErrSkipped):
		// The retry was left to another host, or to the end of a pause. This host exits as its own attempt did.
		return cmp.Or(o.lastAttemptErr, err)
	default:
		return err
	}
}

// reportSkip is for a run at which this process has made no attempt. err is the scheduler's.
func (o *onceRunner) reportSkip(run storage.Run, err error) error {
	switch {
	case errors.Is(err, dblock.ErrHeld):
		o.explainSkipf("another host is at the job")
		return o.heldError(err)
	case errors.Is(err, dblock.ErrRunFailed):
		// The host that ran the command has reported the failure, so this one exits 0.
		o.explainSkipf("the run %s failed on %s (%s); 'dblock retry' has it made again", run.Run, run.Owner, run.Failure)
		return nil
	case errors.Is(err, jobs.ErrSkipped):
		o.explainSkipf("%v", err)
		return nil
	case err == nil:
		o.explainSkipf("the run %s has succeeded on %s", run.Run, run.Owner)
		return nil
	case errors.Is(err, dblock.ErrLost):
		return lockEndedError(err)
	default:
		return err
	}
}

// explainSkipf says why nothing ran. Under cron it is silent, because cron would mail the remark.
func (o *onceRunner) explainSkipf(format string, args ...any) {
	if o.explains() {
		printStderrf("nothing was run: "+format, args...)
	}
}

// heldError returns held only if the user has given -E. Under --once, it is otherwise no error that another host has the job.
func (o *onceRunner) heldError(held error) error {
	if o.flags.given("conflict-exit-code") {
		return held
	}
	return nil
}
