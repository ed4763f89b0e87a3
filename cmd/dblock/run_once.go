package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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

// mostLate is how long a run is remembered. A start that came later could repeat it.
const mostLate = 30 * 24 * time.Hour

// A tick is the one for which this process was started.
type tick struct {
	*runner
	spec cronspec.Spec
	at   time.Time
}

func (r *runner) currentTick(now time.Time) (tick, error) {
	spec, err := cronspec.Parse(r.once, time.Local)
	if err != nil {
		return tick{}, usage("--once: %w", err)
	}
	at, found := spec.Due(now, time.Duration(r.late))
	switch {
	case found:
		return tick{r, spec, at}, nil
	case r.late > 0:
		return tick{}, usage("--once: it is %s, and %q has had no tick within --late %s (the next is %s)", clock(now), r.once, &r.late, clock(spec.Next(now)))
	}
	return tick{}, usage("--once: it is %s, and %q has no tick within 5 minutes (the next is %s): give the crontab line's own schedule, "+
		"with CRON_TZ= first if cron uses another time zone, or --late if it may start late", clock(now), r.once, clock(spec.Next(now)))
}

// text returns the spec as other hosts are to read it, with this host's zone if it names none.
func (t tick) text() string {
	if t.spec.Zone() != time.Local {
		return strings.Join(strings.Fields(t.once), " ")
	}
	_, text := cronspec.SplitZone(t.once)
	zone, set := os.LookupEnv("TZ")
	if !set {
		zone, _ = os.Readlink("/etc/localtime") // if it is no link, the zone has no name to give
	}
	if _, after, found := strings.Cut(zone, "zoneinfo/"); found {
		zone = after
	}
	zone = strings.TrimPrefix(zone, ":")
	if name, _ := t.at.Local().Zone(); name == "UTC" {
		return text
	} else if _, err := time.LoadLocation(zone); err != nil || zone == "" {
		zone = jobs.UnnamedZone
	}
	return "CRON_TZ=" + zone + " " + text
}

func (t tick) run(ctx context.Context, store *dblock.Store) error {
	before, err := store.Runs(ctx, t.name, 1)
	if err != nil {
		return err
	}

	// Ending this context is what makes an attempt an interruption, which another host takes over.
	stoppable, stop := context.WithCancel(ctx)
	defer stop()
	warn := sync.OnceFunc(func() { t.warn(before) })
	var last error
	scheduler, err := host.Of(store).Scheduler(t.name, func(ctx context.Context, lock *dblock.Lock, row storage.Run) error {
		warn()
		if last = t.execute(ctx, lock, "DBLOCK_RUN="+row.Run, fmt.Sprint("DBLOCK_ATTEMPT=", row.Attempts)); t.stopped {
			stop()
		} else {
			t.await()
		}
		return last
	}, t.lockOptions()...)
	if err != nil {
		return err
	}
	scheduler.Text, scheduler.Ticks, scheduler.Retries = t.text(), t.spec, t.retries
	scheduler.Warn = func(message string, _ ...any) { say("warning: %s", strings.TrimPrefix(message, "dblock: ")) }
	late := max(time.Duration(t.late), time.Minute)
	if err := t.claimZone(ctx, store, scheduler, late); err != nil {
		return err
	}
	// Waiting out an earlier tick's run would pile processes up behind a slow job.
	if len(before) > 0 && before[0].Run != cronspec.RunName(t.at) && before[0].State == dblock.RunRunning {
		return t.skip(dblock.ErrHeld, "the run %s is still under way on %s", before[0].Run, before[0].Owner)
	}
	outcomes, err := scheduler.Tick(stoppable, t.at, late)

	var result error
	for _, out := range outcomes {
		result = cmp.Or(result, t.judge(out, last))
	}
	if t.stopped {
		return last
	}
	if slices.ContainsFunc(outcomes, func(out jobs.Outcome) bool { return out.Ran }) {
		// No process here lives long enough for the reaper. What this leaves, the next run gets.
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, _ = store.Reap(brief)
	}
	return cmp.Or(result, err)
}

// claimZone refuses a schedule that names no zone, if other hosts run the same line in another. Each zone would make its own runs.
func (t tick) claimZone(ctx context.Context, store *dblock.Store, scheduler *jobs.Scheduler, late time.Duration) error {
	if t.spec.Zone() != time.Local {
		return nil
	}
	err := scheduler.ClaimZone(ctx, t.at, late, func(claim func() error) error {
		return host.Of(store).Namespace("zones").Do(ctx, t.name, func(context.Context, *dblock.Lock) error { return claim() })
	})
	rival, ok := errors.AsType[jobs.ZoneError](err)
	if !ok {
		return err
	}
	where, zone := "the time zone "+rival.Zone, rival.Zone
	if zone == jobs.UnnamedZone {
		where, zone = "another time zone", "ZONE"
	}
	return usage("--once: other hosts run %q with this schedule in %s, so it would run twice: add CRON_TZ=%s before the schedule, "+
		"and have cron start the line at those times. If every host has moved, give CRON_TZ= the new zone", t.name, where, zone)
}

// judge returns the exit that an outcome calls for. last is that of the last command that ran here.
func (t tick) judge(out jobs.Outcome, last error) error {
	switch row, err := out.Row, out.Err; {
	case errors.As(err, new(exit)):
		return err
	case out.Ran && errors.Is(err, dblock.ErrLost):
		return ended(err)
	case out.Ran && (errors.Is(err, dblock.ErrRunFailed) || errors.Is(err, dblock.ErrHeld) || errors.Is(err, jobs.ErrSkipped)):
		// The retry was left to another host, or to the end of a pause.
		return cmp.Or(last, err)
	case out.Ran:
		return err
	case errors.Is(err, dblock.ErrHeld):
		return t.skip(err, "another host is at the job")
	case errors.Is(err, dblock.ErrRunFailed): // the host that ran it has reported how that went
		return t.skip(nil, "the run %s failed on %s (%s); 'dblock retry' has it made again", row.Run, row.Owner, row.Failure)
	case errors.Is(err, jobs.ErrSkipped):
		return t.skip(nil, "%v", err)
	case err == nil:
		return t.skip(nil, "the run %s has succeeded on %s", row.Run, row.Owner)
	case errors.Is(err, dblock.ErrLost):
		return ended(err)
	}
	return out.Err
}

// skip says why nothing ran, but not to cron, which would mail it. A held lock is an error only under -E.
func (t tick) skip(held error, format string, args ...any) error {
	if t.verbose || onTerminal() {
		say("nothing was run: "+format, args...)
	}
	if t.given("conflict-exit-code") {
		return held
	}
	return nil
}

// warn is for the host that runs the command, so that a fleet says each thing once.
func (t tick) warn(before []dblock.Run) {
	for _, last := range before {
		at, err := time.Parse(time.RFC3339, last.Run)
		if ours, _ := t.spec.Due(at, 0); err == nil && !ours.Equal(at) {
			say("warning: %s ran %q for %s, which is not on this host's schedule: unless the schedule has just changed, "+
				"the hosts are in different time zones, and each runs the job", last.Owner, last.Job, clock(at))
		}
	}
}
