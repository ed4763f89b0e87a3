package dblock

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A RunState says how a run stands.
type RunState string

// The states of a run.
const (
	// RunRunning is under way.
	RunRunning RunState = "running"
	// RunInterrupted was stopped from outside, or its runner has died. It is resumed by the next caller.
	RunInterrupted RunState = "interrupted"
	// RunRetrying has failed, and has [Retries] left or has been given to [Store.RetryRun].
	RunRetrying RunState = "retrying"
	// RunSucceeded is final.
	RunSucceeded RunState = "succeeded"
	// RunFailed is final.
	RunFailed RunState = "failed"
	// RunSkipped is a tick that has no run. Only [Store.History] gives it.
	RunSkipped RunState = "skipped"
)

// runStates maps each stored state to the one that users see.
var runStates = map[storage.RunState]RunState{
	storage.Running:     RunRunning,
	storage.Interrupted: RunInterrupted,
	storage.Retrying:    RunRetrying,
	storage.Succeeded:   RunSucceeded,
	storage.Failed:      RunFailed,
}

// A Run is the record of one run of a job.
type Run struct {
	Job, Run string
	State    RunState
	// Owner ran the last attempt. See [WithOwner].
	Owner    string
	Attempts int
	// Scheduled is the tick, or zero. Started and Finished are those of the last
	// attempt, on the database's clock. Finished is zero if it is running, or its runner died.
	Scheduled, Started, Finished time.Time
	// Error is the start of the last error's text.
	Error string
	// Result is what was given to [Attempt.Complete].
	Result []byte
}

// Runs returns up to limit of a job's runs, the most recently started first.
func (s *Store) Runs(ctx context.Context, job string, limit int, opts ...ListOption) ([]Run, error) {
	page, err := paging.Open[jobs.RunPlace]("runs", limit, opts)
	if err := cmp.Or(s.checkCall("job's name", job), err); err != nil {
		return nil, err
	}
	if !page.Wanted() {
		rows, err := s.runs.Recent(ctx, job, limit)
		return runsOf(rows), err
	}

	stored, err := s.runs.Page(ctx, job, page.After, limit)
	if err != nil {
		return nil, err
	}
	rows, err := s.runs.AsSeen(ctx, stored)
	if err != nil {
		return nil, err
	}
	page.Close(len(stored), limit, func(i int) jobs.RunPlace { return jobs.PlaceOf(stored[i]) })
	return runsOf(rows), nil
}

func runsOf(rows []storage.Run) []Run {
	var runs []Run
	for _, row := range rows {
		runs = append(runs, Run{
			Job:       row.Job.Text,
			Run:       row.Run,
			State:     runStates[row.State],
			Owner:     row.Owner,
			Attempts:  row.Attempts,
			Scheduled: row.Scheduled.UTC(),
			Started:   row.Started.UTC(),
			Finished:  row.Finished.UTC(),
			Error:     row.Failure,
			Result:    row.Result,
		})
	}
	return runs
}

// History is [Store.Runs] with the ticks of the job's present spec that have no run.
// Each stretch of those is one [RunSkipped] entry, named for its first tick, whose Error
// says why. It gives [ErrNotFound] if the job has neither runs nor a schedule.
//
// A later page costs as much as all of the pages before it, so use [Store.Runs] to go far back.
func (s *Store) History(ctx context.Context, job string, limit int, opts ...ListOption) ([]Run, error) {
	page, err := paging.Open[jobs.RunPlace]("history", limit, opts)
	if err != nil {
		return nil, err
	}
	if !page.Wanted() {
		return s.history(ctx, job, limit)
	}

	// Skipped ticks are worked out from the newest run backwards, so each page reads from the start until it has passed its own end.
	for toRead := min(limit, math.MaxInt/8) + 2; ; toRead *= 4 {
		runs, err := s.history(ctx, job, toRead)
		if err != nil {
			return nil, err
		}
		readAll := len(runs) < toRead
		slices.SortFunc(runs, func(a, b Run) int { return a.place().Compare(b.place()) })
		if page.After != nil {
			runs = slices.DeleteFunc(runs, func(run Run) bool { return run.place().Compare(*page.After) <= 0 })
		}
		passedTies := len(runs) > limit && runs[len(runs)-1].place().Started < runs[limit-1].place().Started
		if readAll || passedTies {
			runs = runs[:min(len(runs), limit)]
			page.Close(len(runs), limit, func(i int) jobs.RunPlace { return runs[i].place() })
			return runs, nil
		}
	}
}

// place returns where a run is in a history. A skipped tick never started, so it is placed by its tick.
func (r Run) place() jobs.RunPlace {
	return jobs.RunPlace{Started: sqldb.Time(cmp.Or(r.Started, r.Scheduled).UnixMicro()), Run: r.Run}
}

func (s *Store) history(ctx context.Context, job string, limit int) ([]Run, error) {
	runs, err := s.Runs(ctx, job, limit)
	if err != nil {
		return nil, err
	}
	reports, err := s.schedules.Reports(ctx, job, job+afterExactly, limit)
	switch {
	case err != nil:
		return nil, err
	case len(reports) == 0 && len(runs) == 0:
		return nil, fmt.Errorf("%w: no job is named %q", ErrNotFound, job)
	case len(reports) == 0: // the job has no schedule, and so no ticks
		return runs, nil
	}
	history := historyOf(reports[0])
	return history[:min(len(history), limit)], nil
}

// historyOf merges a job's runs with its skipped ticks, newest first.
func historyOf(report jobs.Report) []Run {
	runs := runsOf(report.Runs)
	for _, skip := range report.Skips() {
		tick := skip.Tick.UTC()
		runs = append(runs, Run{
			Job:       report.Name,
			Run:       cronspec.RunName(tick),
			State:     RunSkipped,
			Scheduled: tick,
			Error:     skip.Reason,
		})
	}

	slices.SortStableFunc(runs, func(a, b Run) int { return cmp.Compare(b.place().Started, a.place().Started) })
	return runs
}

// ForgetRun deletes a run's record, so that it can run again. It gives
// [ErrNotFound] if there is none, and [ErrHeld] if the run is under way.
func (s *Store) ForgetRun(ctx context.Context, job, run string) error {
	if err := errs.Join(check.Name("run's name", run), s.checkCall("job's name", job)); err != nil {
		return err
	}
	return s.runs.Forget(ctx, storage.RunKey{Job: lockName(job), Run: run})
}

// RetryRun has a run that failed or was interrupted made again, with its name, its
// Scheduled time and all of its [Retries], even under [AtMostOnce]. A live [Store.Schedule]
// starts it within seconds, unless the job is paused; so does the next [Store.Once] for that run.
//
// It gives [ErrNotFound] if there is no such run, [ErrHeld] if it is under way, and [ErrConflict] if it has succeeded.
func (s *Store) RetryRun(ctx context.Context, job, run string) error {
	if err := errs.Join(check.Name("run's name", run), s.checkCall("job's name", job)); err != nil {
		return err
	}
	if err := s.runs.Retry(ctx, storage.RunKey{Job: lockName(job), Run: run}); err != nil {
		return err
	}
	s.schedules.Nudge(ctx, job)
	return nil
}
