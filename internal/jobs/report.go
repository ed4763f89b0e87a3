package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Report is how a job stands.
type Report struct {
	storage.Job
	// Spec is the zero Spec if none is known.
	Spec   storage.Spec
	Pauses []storage.Pause
	// Runs are the newest, and All is set if there are no others.
	Runs []storage.Run
	All  bool
	Now  sqldb.Time
}

// Reports returns one for each scheduled job from first up to but not including end, with up to limit of its runs.
func (b *ScheduleStore) Reports(ctx context.Context, first, end string, limit int) ([]Report, error) {
	jobs, err := b.jobs(ctx, first, end)
	if err != nil {
		return nil, err
	}
	now, err := b.now(ctx) // a run that starts while the rest is read must not look skipped
	reports := make([]Report, len(jobs))
	for i := 0; i < len(jobs) && err == nil; i++ {
		r := Report{Job: jobs[i], Now: now}
		specs, specsErr := b.specs(ctx, r.Name)
		var pausesErr, runsErr error
		r.Pauses, pausesErr = b.pauses(ctx, r.Name, r.Floor)
		r.Runs, runsErr = b.Recent(ctx, r.Name, limit)
		r.Spec, r.All = currentSpec(specs), len(r.Runs) < limit
		reports[i], err = r, cmp.Or(specsErr, pausesErr, runsErr)
	}
	return reports, err
}

// Paused reports whether a pause has yet to end.
func (r Report) Paused() bool { return paused(r.Pauses) }

func paused(pauses []storage.Pause) bool {
	return slices.ContainsFunc(pauses, func(p storage.Pause) bool { return p.Ended == storage.Forever })
}

// ticks returns a function that gives the first tick after a time, or storage.Forever.
func (r Report) ticks() func(sqldb.Time) sqldb.Time {
	spec, err := cronspec.ParseStored(r.Spec.Text) // it may be missing, or a later release's
	return func(after sqldb.Time) sqldb.Time {
		if err == nil {
			if tick := spec.Next(time.UnixMicro(int64(after))); !tick.IsZero() {
				return sqldb.Time(tick.UnixMicro())
			}
		}
		return storage.Forever
	}
}

// Next returns the next tick, or 0 if that is not known.
func (r Report) Next() sqldb.Time {
	if tick := r.ticks()(r.Now); tick != storage.Forever {
		return tick
	}
	return 0
}

// A Skip is a tick that has no run, with those after it that have none for the same reason.
type Skip struct {
	Tick   sqldb.Time
	Reason string
}

// startWithin is how long, beyond a spec's slack, a tick may take to start before it counts as skipped.
const startWithin = 5 * time.Second

// Skips explains the gaps among the runs, oldest first. Nothing is stored for a tick
// that is skipped, since often nobody is there to store it. It is worked out from the spec.
func (r Report) Skips() (skips []Skip) {
	from := max(r.Floor, r.Spec.Since)
	if !r.All {
		from = max(from, r.Runs[len(r.Runs)-1].Started)
	}
	made := map[sqldb.Time]bool{}
	for _, run := range r.Runs {
		if tick, ok := tickOf(run.Run); ok {
			made[tick] = true
		}
	}
	next := r.ticks()
	for tick := next(from - 1); tick <= r.Now; {
		if made[tick] {
			tick = next(tick)
			continue
		}
		reason, end := r.explain(tick)
		for other := range made {
			if other > tick {
				end = min(end, other)
			}
		}
		if end = min(end, r.Now+1); end <= tick {
			break
		}
		if next(tick) < end {
			reason += "; likewise the ticks after it, until " + cronspec.RunName(end.UTC())
		}
		skips, tick = append(skips, Skip{tick, reason}), next(end-1)
	}
	return skips
}

// explain says why a tick did not run, and until when that holds.
func (r Report) explain(tick sqldb.Time) (reason string, end sqldb.Time) {
	reason, end = "no scheduler started it", r.Now.Add(-r.Spec.Slack-startWithin)
	for _, p := range r.Pauses {
		if p.Began <= tick && tick < p.Ended {
			return fmt.Sprintf("%s had paused the job", p.Owner), p.Ended
		} else if p.Began > tick {
			end = min(end, p.Began)
		}
	}
	for _, run := range r.Runs {
		finished := run.Finished
		if run.State == storage.Running {
			finished = storage.Forever
		}
		switch {
		case run.Started <= tick.Add(r.Spec.Slack) && tick < finished && run.Scheduled < tick:
			return fmt.Sprintf("the run %s was under way", run.Run), finished
		case run.Attempts > 1 && run.Scheduled < tick && tick < run.Started: // Started is the last attempt's
			return fmt.Sprintf("the run %s was unfinished", run.Run), run.Started
		case run.Started > tick:
			end = min(end, run.Started)
		}
	}
	return reason, end
}
