package dblock

import (
	"cmp"
	"context"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/storage"
)

// This file joins internal/jobs, which makes runs happen, to the store's locks and events.

// A jobFunc is the user's function for a run.
type jobFunc = func(context.Context, *Attempt) ([]byte, error)

// withNoResult adapts the function of Once or Schedule. A nil function stays nil, for newTask to refuse.
func withNoResult(fn func(context.Context, *Attempt) error) jobFunc {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, attempt *Attempt) ([]byte, error) { return nil, fn(ctx, attempt) }
}

// newTask checks the arguments that every kind of job has. It returns a task whose run is yet to be named, and the settings.
func (s *Store) newTask(job storage.Name, fn jobFunc, opts []JobOption) (*jobs.Task, *settings, error) {
	set, err := s.jobSettings(opts)
	if err != nil {
		return nil, nil, err
	}
	if fn == nil {
		return nil, nil, errs.ErrNilFunc
	}
	if err := s.checkCall("job's name or key", job.Text); err != nil {
		return nil, nil, err
	}

	task := &jobs.Task{
		RunRequest: jobs.RunRequest{
			Key:        storage.RunKey{Job: job},
			Owner:      set.Owner,
			Retries:    set.retries,
			AtMostOnce: set.atMostOnce,
		},
		Pacer:   s.pacer(),
		TTL:     set.TTL,
		MaxWait: set.maxWait,
		Runs:    jobs.RunStore{Table: s.tables.Runs, KeepFor: cmp.Or(set.keepFor, defaultKeepFor)},
		Gates:   &s.gates,
		Report:  s.reportRun,
		Fn: func(ctx context.Context, attempt *jobs.Attempt) ([]byte, error) {
			return callJob(ctx, fn, attempt)
		},
		WithLock: func(ctx context.Context, wait time.Duration, held func(context.Context, jobs.Lock)) error {
			return s.withJobLock(ctx, job, *set, wait, held)
		},
		WithBusyTimeout: func(ctx context.Context, op func(context.Context) error) error {
			return s.withBusyTimeout(ctx, set, op)
		},
	}
	return task, set, nil
}

// withJobLock is jobs.Task.WithLock. It changes its own copy of the call's settings.
func (s *Store) withJobLock(
	ctx context.Context, job storage.Name, set settings, wait time.Duration, held func(context.Context, jobs.Lock),
) error {
	set.tentative = wait == 0 && set.maxWait != 0 // the task only tries, although the caller would wait
	set.maxWait = wait
	_, lockErr := s.withLock(ctx, job, &set, func(ctx context.Context, lock *Lock) error {
		held(ctx, jobLock{lock})
		return nil
	})
	return lockErr
}

// jobLock implements jobs.Lock, without adding a method to the API of Lock.
type jobLock struct{ *Lock }

func (l jobLock) Err() error { return l.err() }

// holderFence returns the fence of the holder of a job's lock, or 0 if there is none.
func (s *Store) holderFence(ctx context.Context, job string) (int64, error) {
	holders, err := s.Holders(ctx, job)
	if len(holders) == 0 {
		return 0, err
	}
	return holders[0].Fence, err
}

// reportRun tells the observers how an attempt has left its run.
func (s *Store) reportRun(row storage.Run, took time.Duration, err error) {
	state := runStates[row.State]
	switch row.State {
	case storage.Absent: // a failed call under Idempotent leaves no row
		state = RunFailed
	case storage.Running: // the attempt is over, but its end was not recorded
		state = RunInterrupted
	}
	s.events.emit(Event{
		Kind:     EventRun,
		Name:     label(row.Job),
		Run:      row.Run,
		Fence:    row.Fence,
		State:    state,
		Duration: took,
		Err:      err,
	})
}
