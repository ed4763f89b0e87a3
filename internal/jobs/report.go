package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// startWithin is how long, beyond a spec's slack, a tick may take to start before it counts as skipped.
const startWithin = 5 * time.Second

// A Report is how a scheduled job stands.
type Report struct {
	storage.Job
	// Spec is the job's current spec, or the zero Spec if none is known.
	Spec   storage.Spec
	Pauses []storage.Pause
	// Runs are the job's newest runs, newest first. HasAllRuns is set if there are no others.
	Runs       []storage.Run
	HasAllRuns bool
	// Now is the database's time before the rest was read.
	Now sqldb.Time
}

// Reports returns a report, with up to limit runs, for each scheduled job from first up to but not including end.
func (s *ScheduleStore) Reports(ctx context.Context, first, end string, limit int) ([]Report, error) {
	return s.FirstReports(ctx, first, end, limit, math.MaxInt)
}

// FirstReports is [ScheduleStore.Reports] for no more than mostJobs jobs.
func (s *ScheduleStore) FirstReports(ctx context.Context, first, end string, limit, mostJobs int) ([]Report, error) {
	jobs, err := s.jobs(ctx, first, end)
	if err != nil {
		return nil, err
	}
	jobs = jobs[:min(len(jobs), mostJobs)]
	// The time is read first, so that a run that starts while the rest is read does not look skipped.
	now, err := s.now(ctx)
	if err != nil {
		return nil, err
	}

	reports := make([]Report, len(jobs))
	for i, job := range jobs {
		specs, specsErr := s.specs(ctx, job.Name)
		pauses, pausesErr := s.pauses(ctx, job.Name, job.Floor)
		runs, runsErr := s.runs.Recent(ctx, job.Name, limit)
		if err := cmp.Or(specsErr, pausesErr, runsErr); err != nil {
			return nil, err
		}
		reports[i] = Report{
			Job:        job,
			Spec:       currentSpec(specs),
			Pauses:     pauses,
			Runs:       runs,
			HasAllRuns: len(runs) < limit,
			Now:        now,
		}
	}
	return reports, nil
}

// Paused reports whether a pause has yet to end.
func (r Report) Paused() bool { return isPaused(r.Pauses) }

// Next returns the next tick, or 0 if that is not known.
func (r Report) Next() sqldb.Time {
	tickAfter := r.parseTicks()
	tick := tickAfter(r.Now)
	if tick == storage.Forever {
		return 0
	}
	return tick
}

// parseTicks returns a function that gives the spec's first tick after a time, or storage.Forever if none is known.
func (r Report) parseTicks() func(after sqldb.Time) sqldb.Time {
	spec, err := cronspec.ParseStored(r.Spec.Text)
	if err != nil { // the spec is missing, or a later release wrote it
		return func(sqldb.Time) sqldb.Time { return storage.Forever }
	}
	return func(after sqldb.Time) sqldb.Time {
		tick := spec.Next(time.UnixMicro(int64(after)))
		if tick.IsZero() {
			return storage.Forever
		}
		return dbTime(tick)
	}
}

// A Skip is a tick that has no run. It also stands for the ticks right after it that have none for the same reason.
type Skip struct {
	Tick   sqldb.Time
	Reason string
}

// Skips explains the gaps among the report's runs, oldest first. Nothing is stored for a tick that
// is skipped, since often no process is there to store it. So the gaps are worked out from the spec.
func (r Report) Skips() []Skip {
	from := max(r.Floor, r.Spec.Since)
	if !r.HasAllRuns {
		oldest := r.Runs[len(r.Runs)-1]
		from = max(from, oldest.Started)
	}
	hasRun := map[sqldb.Time]bool{}
	for _, run := range r.Runs {
		if tick, ok := tickOf(run.Run); ok {
			hasRun[tick] = true
		}
	}

	var skips []Skip
	tickAfter := r.parseTicks()
	tick := tickAfter(from - 1)
	for tick <= r.Now {
		if hasRun[tick] {
			tick = tickAfter(tick)
			continue
		}

		// The gap ends when its reason does, at the next tick that has a run, or now.
		reason, end := r.explain(tick)
		for other := range hasRun {
			if other > tick {
				end = min(end, other)
			}
		}
		end = min(end, r.Now+1)
		if end <= tick {
			break // the tick is so recent that it may yet start
		}

		if tickAfter(tick) < end {
			reason += "; likewise the ticks after it, until " + cronspec.RunName(end.UTC())
		}
		skips = append(skips, Skip{Tick: tick, Reason: reason})
		tick = tickAfter(end - 1)
	}
	return skips
}

// explain says why a tick did not run, and until when that reason holds.
func (r Report) explain(tick sqldb.Time) (reason string, end sqldb.Time) {
	// If there is no other reason, no scheduler was up. That holds until the next pause or run.
	end = r.Now.Add(-r.Spec.Slack - startWithin)

	for _, pause := range r.Pauses {
		switch {
		case pause.Began <= tick && tick < pause.Ended:
			return fmt.Sprintf("%s had paused the job", pause.Owner), pause.Ended
		case pause.Began > tick:
			end = min(end, pause.Began)
		}
	}

	for _, run := range r.Runs {
		finished := run.Finished
		if run.State == storage.Running {
			finished = storage.Forever
		}
		isEarlier := run.Scheduled < tick
		wasUnderWay := run.Started <= tick.Add(r.Spec.Slack) && tick < finished
		wasBetweenAttempts := run.Attempts > 1 && tick < run.Started // Started is that of the last attempt

		switch {
		case isEarlier && wasUnderWay:
			return fmt.Sprintf("the run %s was under way", run.Run), finished
		case isEarlier && wasBetweenAttempts:
			return fmt.Sprintf("the run %s was unfinished", run.Run), run.Started
		case run.Started > tick:
			end = min(end, run.Started)
		}
	}
	return "no scheduler started it", end
}
