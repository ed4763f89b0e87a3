package dblock

import (
	"context"

	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/storage"
)

// This file implements host.CommandLine.

func (r storeRuntime) Upgrade(ctx context.Context) error { return r.Migrate(ctx, ownMigrations()) }

func (r storeRuntime) Scheduler(
	job string, fn func(context.Context, *Lock, storage.Run) error, opts ...LockOption,
) (*jobs.Scheduler, error) {
	// The command line has the same flags for a job's lock as for any other, so it gives lock options.
	jobOpts := make([]JobOption, len(opts))
	for i, lockOpt := range opts {
		jobOpts[i] = option(lockOpt.lock)
	}
	run := func(ctx context.Context, attempt *Attempt) error { return fn(ctx, attempt.Lock, attempt.inner.Row) }

	task, _, err := r.store.newTask(lockName(job), withNoResult(run), jobOpts)
	if err != nil {
		return nil, err
	}
	return &jobs.Scheduler{Task: *task, Schedules: r.store.schedules}, nil
}
