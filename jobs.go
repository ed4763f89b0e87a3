package dblock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/storage"
)

// defaultKeepFor is how long a tick or an idempotency key is remembered. Those come without end, and their rows only absorb repeats.
const defaultKeepFor = 30 * 24 * time.Hour

// Once makes the named run of a job happen once, across every process that
// calls it. It holds the lock named job, so runs of one job never overlap, and
// it remembers the run for good, unless [KeepFor] is given. ran reports whether this call started fn.
//
// Other callers wait, as with [sync.Once], and then return ran == false. An
// error from fn is final unless [Retries] allows more: this caller gets it
// along with [ErrRunFailed], and later ones get [ErrRunFailed].
//
// If the runner dies or loses the lock, a waiting or later caller takes over, up
// to 3 times. If fn fails because ctx ended or the store was closed, the run is
// only interrupted: the next caller resumes it. So fn may start more than once,
// unless under [AtMostOnce]. Use [Attempt.Complete] for writes that must not.
func (s *Store) Once(ctx context.Context, job, run string, fn func(context.Context, *Attempt) error, opts ...JobOption) (ran bool, err error) {
	t, set, err := s.newTask(lockName(job), withNoResult(fn), opts)
	if err == nil {
		err = check.Name("run's name", run)
	}
	if err == nil && (set.catchUp > 0 || set.jitter > 0) {
		err = errs.Invalid("CatchUp and Jitter are only for Schedule")
	}
	if err != nil {
		return false, err
	}
	t.Key.Run = run
	t.KeepFor = cmp.Or(set.keepFor, storage.KeepForever)
	out := t.Perform(ctx)
	return out.Ran, out.Err
}

// Schedule runs a job at each tick of a cron spec, once across every process
// that schedules it, as [Store.Once] does. The run's name is the tick in RFC
// 3339 form, in UTC. Ticks fall due by the database's clock.
//
// The spec has five fields, or six with seconds first, or is a word such as
// "@daily" or "@every 90s". It is in UTC unless it starts with a zone, as in
// "CRON_TZ=Europe/Berlin 30 2 * * *". A local time that is skipped or repeated
// runs once. A spec that is bad or ambiguous, or never fires, is [ErrInvalid].
//
// Unfinished runs are resumed at the start and before every tick. Ticks that
// fall due while fn is running, or while no process is up, are skipped unless [CatchUp] is given.
//
// [Store.PauseJob] stops ticks fleet-wide, and [Store.History] says why one did not run.
//
// Schedule blocks, and logs fn's errors and outages. A panic in fn is logged too, and counts as the runner's death. It returns the context's
// error, [ErrClosed] at shutdown, or the error for a missing table or grant.
func (s *Store) Schedule(ctx context.Context, job, spec string, fn func(context.Context, *Attempt) error, opts ...JobOption) error {
	t, set, err := s.newTask(lockName(job), withNoResult(fn), opts)
	if err != nil {
		return err
	}
	set.scheduled = true
	s.holds.Add() // so that the scheduler can sign off before the pool is closed
	defer s.holds.Done()
	ticks, err := cronspec.Parse(spec, time.UTC)
	if err != nil {
		return errs.Invalid("%v", err)
	}
	return (&jobs.Scheduler{
		Task: *t, ScheduleStore: s.schedules, Text: strings.Join(strings.Fields(spec), " "), Ticks: ticks, CatchUp: set.catchUp, Jitter: set.jitter,
	}).Run(ctx)
}

// Idempotent calls fn once for a key, and gives its response, of up to 1 MiB,
// to every caller that brings the same key and request within [KeepFor]. Callers
// that come while it runs wait. ran reports whether this call started fn.
//
// The same key with a different request is [ErrKeyReused]. Unless it is [Permanent], an error from fn is
// not stored, so the next caller runs fn again, as it does after a crash; see
// [Attempt.Complete] and [AtMostOnce]. Keys have a namespace of their own, and
// are never listed or logged.
func (s *Store) Idempotent(ctx context.Context, key string, request []byte, fn func(context.Context, *Attempt) ([]byte, error), opts ...JobOption) (response []byte, ran bool, err error) {
	t, set, err := s.newTask(storage.Name{Space: storage.Idempotency, Text: key}, fn, opts)
	if err != nil {
		return nil, false, err
	}
	if set.catchUp > 0 || set.jitter > 0 || set.retries > 0 {
		return nil, false, errs.Invalid("Idempotent cannot take CatchUp, Jitter or Retries")
	}
	hash := sha256.Sum256(request)
	t.Request = hash[:]
	out := t.Perform(ctx)
	if out.Err != nil {
		return nil, out.Ran, out.Err
	}
	return out.Row.Result, out.Ran, nil
}

type jobFunc = func(context.Context, *Attempt) ([]byte, error)

func withNoResult(fn func(context.Context, *Attempt) error) jobFunc {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, a *Attempt) ([]byte, error) { return nil, fn(ctx, a) }
}

func (s *Store) newTask(job storage.Name, fn jobFunc, opts []JobOption) (*jobs.Task, *settings, error) {
	set, err := gather(s, opts, JobOption.job)
	if err != nil {
		return nil, nil, err
	}
	if fn == nil {
		return nil, nil, errs.ErrNilFunc
	}
	return &jobs.Task{
		RunRequest: jobs.RunRequest{Key: storage.RunKey{Job: job}, Owner: set.Owner, Retries: set.retries, AtMostOnce: set.atMostOnce},
		RunStore:   jobs.RunStore{Runs: s.tables.Runs, KeepFor: cmp.Or(set.keepFor, defaultKeepFor)},
		Pacer:      s.pacer(), TTL: set.TTL, MaxWait: set.maxWait, Report: s.reportRun,
		Gates: &s.gates,
		WithLock: func(ctx context.Context, wait time.Duration, held func(context.Context, jobs.Lock)) error {
			rest := *set
			rest.maxWait, rest.tentative = wait, wait == 0 && set.maxWait != 0
			_, failure := s.withLock(ctx, job, &rest, func(ctx context.Context, l *Lock) error {
				held(ctx, jobLock{l})
				return nil
			})
			return failure
		},
		WithBusyTimeout: func(ctx context.Context, op func(context.Context) error) error {
			return s.withBusyTimeout(ctx, set, op)
		},
		Fn: func(ctx context.Context, a *jobs.Attempt) ([]byte, error) { return callJob(ctx, fn, a) },
	}, set, s.open("job's name or key", job.Text)
}

// jobLock is a Lock as a task needs it.
type jobLock struct{ *Lock }

func (l jobLock) Err() error { return l.err() }

func (s *Store) reportRun(row storage.Run, took time.Duration, err error) {
	state := runStates[row.State]
	switch row.State {
	case storage.Absent:
		state = RunFailed
	case storage.Running:
		state = RunInterrupted
	}
	s.events.emit(Event{Kind: EventRun, Name: label(row.Job), Run: row.Run, Fence: row.Fence, State: state, Duration: took, Err: err})
}
