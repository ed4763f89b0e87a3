package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Job is a row that a worker has claimed.
type Job struct {
	store.Claimed

	worker *worker
	// workerLock is the one under which the row was claimed.
	workerLock *dblock.Lock
	phase      atomic.Int32
}

// The phases of a job. They decide the race between a call of Complete and the handler's return.
const (
	handling int32 = iota
	completing
	returned
)

var (
	errTooLate     = fmt.Errorf("%w: the handler has returned, or its lock has ended", errs.ErrLost)
	errUncommitted = errors.New("the handler called Complete, but its transaction did not commit")
)

// Complete records the job as done in the caller's transaction. From then on, only the commit of that transaction is a success.
func (j *Job) Complete(ctx context.Context, tx sqldb.Execer) error {
	j.phase.CompareAndSwap(handling, completing)
	if j.phase.Load() == returned || j.workerLock.Context().Err() != nil {
		return errTooLate
	}
	completed, err := j.worker.client.Store.Complete(ctx, tx, j.Row)
	if completed || err != nil {
		return err
	}
	if j.workerLock.Context().Err() != nil {
		return errTooLate
	}
	return fmt.Errorf("%w: the delivery is done already, or is no longer this handler's", errs.ErrConflict)
}

// markReturned refuses later calls of Complete, and reports whether the handler has made one.
func (j *Job) markReturned() (calledComplete bool) {
	return j.phase.Swap(returned) == completing
}

// AwaitReceiver says that the job's call now only waits for its receiver, until done is called.
// If that is not soon, the call stops counting as one of the workers: see hanging.go.
func (j *Job) AwaitReceiver() (done func()) {
	w := j.worker
	if w.config.SpareCalls == 0 {
		return func() {}
	}
	timer := time.AfterFunc(quickCall, func() {
		w.slowCalls.Add(1)
		w.slowBytes.Add(j.Size)
		w.inbox.wake()
	})
	return func() {
		if !timer.Stop() {
			w.slowCalls.Add(-1)
			w.slowBytes.Add(-j.Size)
		}
	}
}
