package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// These bound how long a runner goes on trying to record the end of an attempt.
const (
	minRecordTimeout = 5 * time.Second
	maxRecordTimeout = time.Minute
)

var (
	errUncommitted = errors.New("dblock: Complete was called, but its transaction had not committed when the function returned")
	// errPanicked is what a scheduled function returns in place of a panic.
	errPanicked = errors.New("dblock: the function panicked")
)

// An Attempt is one call of a task's function.
type Attempt struct {
	// Row is the run's row, as it was written at the start of the attempt.
	Row  storage.Run
	Lock Lock

	task *Task
	// completeCalled is set once recording the run's success has been left to a transaction of the user's.
	completeCalled atomic.Bool
}

// Complete calls guard, which ties tx to the lock, and then records the run's success in tx.
// If guard fails, it must have rolled tx back.
func (a *Attempt) Complete(ctx context.Context, tx sqldb.Execer, result []byte, guard func() error) error {
	task := a.task
	a.completeCalled.Store(true)
	if err := check.Value("result", result); err != nil {
		return err
	}

	if err := guard(); err != nil {
		// This read cannot be waiting for tx's connection, which the rollback has freed.
		row, _ := task.Runs.Read(ctx, task.Key)
		if row.State == storage.Succeeded {
			return errs.Join(fmt.Errorf("%w: the run has already succeeded", errs.ErrConflict), err)
		}
		return err
	}

	success := task.Finish(a.Row, Done, result, "")
	wrote, err := task.Runs.Table.AdvanceIn(ctx, tx, success, task.Runs.KeepFor)
	if err != nil {
		return errs.Wrap(err, "completing the run")
	}
	if !wrote {
		return fmt.Errorf("%w: the run has already succeeded, or was forgotten", errs.ErrConflict)
	}
	return nil
}

// attempt starts the run if it should, calls Fn, and records how that ended. It is called with the
// job's lock held. The context caller is that of Perform, and held also ends when the lock does.
func (t *Task) attempt(caller, held context.Context, lock Lock) Outcome {
	t.Underway.Add()
	defer t.Underway.Done()
	started := t.start(held, lock)
	if !started.Ran {
		return started
	}

	attempt := &Attempt{Row: started.Row, Lock: lock, task: t}
	began := time.Now()
	result, fnErr := t.Fn(held, attempt)
	took := time.Since(began)

	end, attemptErr := attempt.decideEnd(caller, result, fnErr)
	row, err := attempt.recordEnd(held, end)
	if err != nil {
		err = errs.Join(attemptErr, err)
	} else {
		row, err = attempt.interpret(row, end, result, attemptErr)
	}
	t.Report(row, took, err)
	return Outcome{Row: row, Ran: true, Err: err}
}

// decideEnd is given what Fn returned. It returns the write that ends the
// attempt, which is nil if nothing is to be written, and the attempt's error.
func (a *Attempt) decideEnd(caller context.Context, result []byte, err error) (*storage.Transition, error) {
	if err == nil && a.completeCalled.Load() {
		// Only the user's commit may record success now, or the run could succeed although its transaction
		// was rolled back. If the transaction has committed, the write of this failure finds the row changed.
		err = errUncommitted
	}

	ending := Errored
	lockEnded := context.Cause(a.Lock.Context())
	switch {
	case errors.Is(lockEnded, context.DeadlineExceeded): // the attempt has reached its MaxHold
		err = errs.Join(err, lockEnded)
	case errors.Is(lockEnded, errs.ErrLost): // the next holder takes the run over
		return nil, errs.Join(err, lockEnded)
	case errors.Is(err, errPanicked): // a panic counts as the runner's death
		return nil, err
	case err == nil:
		ending = Done
		err = check.Value("result", result)
		if err != nil {
			ending = FailedPermanently // the work was done, so it must not be repeated
		}
	case a.task.CutShort(caller, err):
		ending = Stopped
	}
	if ending != Stopped && errs.IsPermanent(err) {
		ending = FailedPermanently
	}

	failure := ""
	if err != nil {
		failure = err.Error()
	}
	end := a.task.Finish(a.Row, ending, result, failure)
	return &end, err
}

// recordEnd records the attempt's end, unless Complete has done so, and returns the row as it then stands.
func (a *Attempt) recordEnd(ctx context.Context, end *storage.Transition) (storage.Run, error) {
	task := a.task
	if !a.completeCalled.Load() {
		// A failure here would have finished work repeated, so the write is tried for as long as a lease would last.
		timeout := min(max(task.TTL, minRecordTimeout), maxRecordTimeout)
		return task.record(sqldb.Brief(ctx), a.Row, end, timeout)
	}

	// The user's transaction may still be open, and be waiting for this call to return. A write
	// would then wait for that transaction in turn, so the row is read first, and the timeout is shorter.
	timeout := min(max(task.TTL/2, time.Second), maxRecordTimeout)
	row, err := task.record(ctx, a.Row, nil, timeout)
	if err == nil && row.State == storage.Running && row.Fence == a.Row.Fence {
		return task.record(ctx, a.Row, end, timeout)
	}
	return row, err
}

// interpret is given the row as it stands after the attempt's end was recorded. It returns the row and the error for the caller.
func (a *Attempt) interpret(row storage.Run, end *storage.Transition, result []byte, attemptErr error) (storage.Run, error) {
	task := a.task
	deletedOwnRow := end != nil && end.Delete
	switch {
	case row.Exists() && !bytes.Equal(row.Request, task.Request):
		// Another request has taken the idempotency key since, and its row is not for this caller to see.
		return storage.Run{RunKey: task.Key}, errs.Join(attemptErr, errs.ErrKeyReused)
	case row.State == storage.Succeeded:
		// Success stands whatever Fn returned, since Fn may only have lost the reply to its commit.
		if a.completeCalled.Load() && len(result) > 0 && len(row.Result) == 0 {
			task.Warn("dblock: the response is dropped, because Complete recorded an empty one: pass the response to Complete")
		}
		return row, nil
	case row.Fence != a.Row.Fence && !deletedOwnRow:
		return row, errs.Join(attemptErr, fmt.Errorf("%w: the run was taken over or forgotten", errs.ErrLost))
	case row.State == storage.Failed:
		return row, fmt.Errorf("%w: %w", errs.ErrRunFailed, attemptErr)
	}
	return row, attemptErr
}

// record makes a write to a running row, unless the write is nil, and returns the row as it then stands.
// It retries through any outage until the timeout, even after ctx has ended. If it fails, it returns running.
func (t *Task) record(ctx context.Context, running storage.Run, write *storage.Transition, timeout time.Duration) (storage.Run, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()

	delays := loop.OutageBackoff()
	for {
		row, err := t.writeOrRead(ctx, write)
		if err == nil {
			return row, nil
		}
		if sqldb.IsBadSetup(err) || !delays.Sleep(ctx) {
			return running, fmt.Errorf("%w: the end of the run could not be recorded: %s", errs.ErrUnknownOutcome, err.Error())
		}
	}
}

// writeOrRead returns the row as the write leaves it. If there is no write, or the write finds the row changed, it reads the row.
func (t *Task) writeOrRead(ctx context.Context, write *storage.Transition) (storage.Run, error) {
	if write != nil {
		wrote, err := t.Runs.advance(ctx, *write)
		if err != nil {
			return storage.Run{}, err
		}
		if wrote {
			return write.After(), nil
		}
	}
	return t.Runs.Read(ctx, t.Key)
}
