package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/jobs/cronspec"
)

// An UnknownJobError says that no job with this name has been scheduled. It matches [dblock.ErrNotFound].
type UnknownJobError struct{ Name string }

func (e UnknownJobError) Error() string {
	return fmt.Sprintf("no job named %q has been scheduled", e.Name)
}

func (UnknownJobError) Unwrap() error { return dblock.ErrNotFound }

// Jobs returns the scheduled jobs that have these names, or every job if there are no names. They are in order of name.
// It gives an [UnknownJobError] for the first name that no job has.
func (a *Admin) Jobs(ctx context.Context, names ...string) ([]dblock.Job, error) {
	jobs, err := a.store.Jobs(ctx)
	if err != nil || len(names) == 0 {
		return jobs, err
	}

	for _, name := range names {
		scheduled := slices.ContainsFunc(jobs, func(job dblock.Job) bool { return job.Name == name })
		if !scheduled {
			return nil, UnknownJobError{Name: name}
		}
	}
	return slices.DeleteFunc(jobs, func(job dblock.Job) bool { return !slices.Contains(names, job.Name) }), nil
}

// JobPage returns a page of the scheduled jobs.
func (a *Admin) JobPage(ctx context.Context, cursor dblock.ListOption) ([]dblock.Job, error) {
	return a.store.Jobs(ctx, cursor)
}

// Job returns one scheduled job, or nil.
func (a *Admin) Job(ctx context.Context, name string) (*dblock.Job, error) {
	for cursor := ""; ; {
		jobs, err := a.store.Jobs(ctx, dblock.Cursor(&cursor))
		if i := slices.IndexFunc(jobs, func(job dblock.Job) bool { return job.Name == name }); i >= 0 {
			return &jobs[i], nil
		}
		if err != nil || cursor == "" {
			return nil, err
		}
	}
}

// TickAfter returns a job's first tick after a time. It is zero if the job's spec is not known.
func TickAfter(job dblock.Job, after time.Time) time.Time {
	spec, err := cronspec.ParseStored(job.Spec)
	if err != nil {
		return time.Time{}
	}
	return spec.Next(after)
}

// A Run is one run of a job, or a stretch of ticks that were skipped.
type Run dblock.Run

func asRun(run dblock.Run) Run { return Run(run) }

// Took returns the time from the run's start to its end. It returns false if the run has not finished.
func (r Run) Took() (time.Duration, bool) {
	if r.Finished.IsZero() {
		return 0, false
	}
	return r.Finished.Sub(r.Started), true
}

// A RunQuery selects the newest runs of one job.
type RunQuery struct {
	Job   string
	Limit int
	// WithSkipped adds an entry for each stretch of ticks that have no run, which says why they were skipped.
	WithSkipped bool
}

// Runs returns a job's runs, newest first. It gives [dblock.ErrNotFound] if the job has neither runs nor a schedule.
func (a *Admin) Runs(ctx context.Context, query RunQuery) ([]Run, error) {
	// History is read even if skipped ticks are not wanted, because only History tells an unknown job from one that is yet to run.
	runs, err := a.store.History(ctx, query.Job, query.Limit)
	if err == nil && !query.WithSkipped {
		runs, err = a.store.Runs(ctx, query.Job, query.Limit)
	}
	return convert(runs, asRun), err
}

// RecentRuns returns a job's latest runs, newest first.
func (a *Admin) RecentRuns(ctx context.Context, job string, limit int) ([]Run, error) {
	runs, err := a.store.Runs(ctx, job, limit)
	return convert(runs, asRun), err
}

// History returns a page of [dblock.Store.History].
func (a *Admin) History(ctx context.Context, job string, limit int, cursor dblock.ListOption) ([]Run, error) {
	runs, err := a.store.History(ctx, job, limit, cursor)
	return convert(runs, asRun), err
}

// PauseJob is [dblock.Store.PauseJob].
func (a *Admin) PauseJob(ctx context.Context, job string) error { return a.store.PauseJob(ctx, job) }

// ResumeJob is [dblock.Store.ResumeJob].
func (a *Admin) ResumeJob(ctx context.Context, job string) error { return a.store.ResumeJob(ctx, job) }

// RetryRun is [dblock.Store.RetryRun].
func (a *Admin) RetryRun(ctx context.Context, job, run string) error {
	return a.store.RetryRun(ctx, job, run)
}

// ForgetRun is [dblock.Store.ForgetRun].
func (a *Admin) ForgetRun(ctx context.Context, job, run string) error {
	return a.store.ForgetRun(ctx, job, run)
}
