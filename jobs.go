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

// defaultKeepFor is how long a tick or an idempotency key is remembered.
// Those come without end, and their rows serve only to absorb repeats.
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
func (s *Store) Once(
	ctx context.Context, job, run string, fn func(context.Context, *Attempt) error, opts ...JobOption,
) (ran bool, err error) {
	task, set, err := s.newTask(lockName(job), withNoResult(fn), opts)
	if err != nil {
		return false, err
	}
	if err := check.Name("run's name", run); err != nil {
		return false, err
	}
	if set.catchUp > 0 || set.jitter > 0 {
		return false, errs.Invalid("CatchUp and Jitter are only for Schedule")
	}

	task.Key.Run = run
	task.Runs.KeepFor = cmp.Or(set.keepFor, storage.KeepForever)
	out := task.Perform(ctx)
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
// Schedule blocks, and logs fn's errors and outages. A panic in fn is logged too, and counts as the runner's
// death. Schedule returns the context's error, [ErrClosed] at shutdown, or the error for a missing table or grant.
func (s *Store) Schedule(ctx context.Context, job, spec string, fn func(context.Context, *Attempt) error, opts ...JobOption) error {
	task, set, err := s.newTask(lockName(job), withNoResult(fn), opts)
	if err != nil {
		return err
	}
	set.purpose = forScheduler // the task reads these settings whenever it asks for the lock

	// A scheduler makes a last write as it stops, which must come before the pool is closed.
	s.userWork.Add()
	defer s.userWork.Done()

	ticks, err := cronspec.Parse(spec, time.UTC)
	if err != nil {
		return errs.Invalid("%v", err)
	}
	scheduler := &jobs.Scheduler{
		Task:      *task,
		Schedules: s.schedules,
		Text:      strings.Join(strings.Fields(spec), " "),
		Ticks:     ticks,
		CatchUp:   set.catchUp,
		Jitter:    set.jitter,
	}
	return scheduler.Run(ctx)
}

// Idempotent calls fn once for a key, and gives its response, of up to 1 MiB,
// to every caller that brings the same key and request within [KeepFor]. Callers
// that come while it runs wait. ran reports whether this call started fn.
//
// The same key with a different request is [ErrKeyReused]. Unless it is [Permanent], an error from fn is
// not stored, so the next caller runs fn again, as it does after a crash; see
// [Attempt.Complete] and [AtMostOnce]. Keys have a namespace of their own, and
// are never listed or logged.
func (s *Store) Idempotent(
	ctx context.Context, key string, request []byte, fn func(context.Context, *Attempt) ([]byte, error), opts ...JobOption,
) (response []byte, ran bool, err error) {
	task, set, err := s.newTask(idempotencyName(key), fn, opts)
	if err != nil {
		return nil, false, err
	}
	if set.catchUp > 0 || set.jitter > 0 || set.retries > 0 {
		return nil, false, errs.Invalid("Idempotent cannot take CatchUp, Jitter or Retries")
	}

	hash := sha256.Sum256(request)
	task.Request = hash[:]
	out := task.Perform(ctx)
	if out.Err != nil {
		return nil, out.Ran, out.Err
	}
	return out.Row.Result, out.Ran, nil
}

// idempotencyName returns the name of a key's lock. A key is stored as a job with one run, whose name is empty.
func idempotencyName(key string) storage.Name {
	return storage.Name{Space: storage.Idempotency, Text: key}
}
