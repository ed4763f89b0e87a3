package dblock

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/tracing"
)

// An Attempt is one start of a run.
type Attempt struct {
	// Job and Run name the run. Under [Store.Idempotent], Job is the key and Run is empty.
	Job, Run string
	// Number counts from 1. A run that is resumed after an interruption keeps its number.
	Number int
	// Scheduled is the tick, under [Store.Schedule]. Otherwise it is zero.
	Scheduled time.Time
	// Lock is the job's lock. Releasing it ends fn's context, but frees it only once the attempt's end is recorded.
	Lock *Lock

	inner *jobs.Attempt
}

// callJob calls a job's function with a handle of its own on the job's lock. If the function could free the
// lock before the attempt's end was recorded, a waiting process would take the runner for dead.
func callJob(ctx context.Context, fn jobFunc, attempt *jobs.Attempt) ([]byte, error) {
	lock := attempt.Lock.(jobLock).Lock
	own := lock.grant.addHandle(ctx, duringCallback)
	if own != nil { // otherwise the lock has already ended
		defer own.grant.removeHandle(own)
		lock = own
		ctx = newLockContext(ctx, own)
	}

	row := attempt.Row
	described := &Attempt{
		Job:       row.Job.Text,
		Run:       row.Run,
		Number:    row.Attempts,
		Scheduled: row.Scheduled.UTC(),
		Lock:      lock,
		inner:     attempt,
	}
	if row.Job.Space == storage.Idempotency { // the key is a client's secret, and the call belongs to its request's span
		return fn(ctx, described)
	}

	var result []byte
	span := tracing.Span{Kind: tracing.Job, Name: row.Job.Text, ID: row.Run, Attempt: row.Attempts}
	err := lock.grant.store.tracer.Run(ctx, span, func(ctx context.Context) (err error) {
		result, err = fn(ctx, described)
		return err
	})
	return result, err
}

// Complete guards tx and records the run's success in it, with a result of up
// to 1 MiB. So the writes in tx happen exactly once, however often the run
// starts. It may be called last, just before the commit. Once tx has committed
// the run has succeeded, whatever fn then returns. tx must end before fn returns: from
// this call on, only a commit records success, and without one the attempt has failed.
//
// It gives [ErrConflict] if the run has already succeeded, and [ErrLost] if the
// lock is gone. On any error it rolls tx back.
func (a *Attempt) Complete(ctx context.Context, tx Tx, result []byte) (err error) {
	if tx == nil {
		return errs.ErrNilTx
	}
	defer rollbackOnError(tx, &err)
	if a.inner == nil {
		return errs.Invalid("the Attempt did not come from Once, Schedule or Idempotent")
	}
	return a.inner.Complete(ctx, tx, result, func() error { return a.Lock.Guard(ctx, tx) })
}
