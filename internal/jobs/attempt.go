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

// An Attempt is one call of a task's function.
type Attempt struct {
	// Row is the run's, as it was written at the start.
	Row  storage.Run
	Lock Lock

	task *Task
	// completing is set once the run's success has been left to a transaction of the caller's.
	completing atomic.Bool
}

// Complete records success in tx, once guard has tied that to the lock. If guard fails, it must have rolled tx back.
func (a *Attempt) Complete(ctx context.Context, tx sqldb.Execer, result []byte, guard func() error) error {
	t := a.task
	a.completing.Store(true)
	if err := check.Value("result", result); err != nil {
		return err
	}
	if err := guard(); err != nil {
		// This read cannot be waiting for tx's connection.
		if row, _ := t.Read(ctx, t.Key); row.State == storage.Succeeded {
			return errs.Join(fmt.Errorf("%w: the run has already succeeded", errs.ErrConflict), err)
		}
		return err
	}
	wrote, err := t.Runs.AdvanceIn(ctx, tx, t.Finish(a.Row, Done, result, ""), t.KeepFor)
	if wrote || err != nil {
		return errs.Wrap(err, "completing the run")
	}
	return fmt.Errorf("%w: the run has already succeeded, or was forgotten", errs.ErrConflict)
}

// The bounds on how long the end of an attempt is tried for.
const minPatience, maxPatience = 5 * time.Second, time.Minute

var (
	errUncommitted = errors.New("dblock: Complete was called, but its transaction had not committed when the function returned")
	// errPanicked is what a function that is to be recovered returns in place of a panic.
	errPanicked = errors.New("dblock: the function panicked")
)

// attempt calls Fn if it should, and records how that ended. It has the lock, and held ends with that or with caller.
func (t *Task) attempt(caller, held context.Context, l Lock) Outcome {
	t.Underway.Add()
	defer t.Underway.Done()
	out := t.begin(held, l)
	if !out.Ran {
		return out
	}
	a, began := &Attempt{Row: out.Row, Lock: l, task: t}, time.Now()
	result, err := t.Fn(held, a)
	took := time.Since(began)
	end, err := a.conclude(caller, result, err)

	out.Row, out.Err = a.finish(held, end)
	switch {
	case out.Err != nil:
		out.Err = errs.Join(err, out.Err)
	case out.Row.Exists() && !bytes.Equal(out.Row.Request, t.Request):
		out.Row, out.Err = storage.Run{RunKey: t.Key}, errs.Join(err, errs.ErrKeyReused)
	case out.Row.State == storage.Succeeded:
		// This is final whatever Fn said, since its commit's reply may have been lost.
		if len(result) > 0 && len(out.Row.Result) == 0 && a.completing.Load() {
			t.Warn("dblock: the response is dropped, because Complete recorded an empty one: pass the response to Complete")
		}
	case out.Row.Fence != a.Row.Fence && (end == nil || !end.Delete):
		out.Err = errs.Join(err, fmt.Errorf("%w: the run was taken over or forgotten", errs.ErrLost))
	case out.Row.State == storage.Failed:
		out.Err = fmt.Errorf("%w: %w", errs.ErrRunFailed, err)
	default:
		out.Err = err
	}
	t.Report(out.Row, took, out.Err)
	return out
}

// conclude returns the write that Fn's return calls for, if any, and the attempt's error.
func (a *Attempt) conclude(caller context.Context, result []byte, err error) (*storage.Transition, error) {
	if err == nil && a.completing.Load() {
		// If it has committed, this ending finds the row changed. If not, there must be no success for a rollback to let in.
		err = errUncommitted
	}
	ending := Errored
	switch cause := context.Cause(a.Lock.Context()); {
	case errors.Is(cause, context.DeadlineExceeded): // MaxHold
		err = errs.Join(err, cause)
	case errors.Is(cause, errs.ErrLost):
		return nil, errs.Join(err, cause)
	case errors.Is(err, errPanicked):
		return nil, err
	case err == nil:
		ending = Done
		if err = check.Value("result", result); err != nil {
			ending = Hopeless // the work was done, so it must not be repeated
		}
	case a.task.CutShort(caller, err):
		ending = Stopped
	}
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	if ending != Stopped && errs.IsPermanent(err) {
		ending = Hopeless
	}
	return new(a.task.Finish(a.Row, ending, result, failure)), err
}

// finish records the attempt's end, unless Complete has, and returns the row as it then stands.
func (a *Attempt) finish(ctx context.Context, end *storage.Transition) (storage.Run, error) {
	t := a.task
	// Failing here would have finished work repeated, so it goes on for as long as a lease would.
	patience := min(max(t.TTL, minPatience), maxPatience)
	if !a.completing.Load() {
		return t.record(sqldb.Brief(ctx), a.Row, end, patience)
	}
	// The transaction may still be open, and waiting for this call to return.
	patience = min(max(t.TTL/2, time.Second), maxPatience)
	row, err := t.record(ctx, a.Row, nil, patience)
	if err == nil && row.State == storage.Running && row.Fence == a.Row.Fence {
		return t.record(ctx, a.Row, end, patience)
	}
	return row, err
}

// record makes a write, if there is one, and returns the row as it then stands. It goes on through any error, whatever becomes of ctx.
func (t *Task) record(ctx context.Context, running storage.Run, end *storage.Transition, patience time.Duration) (row storage.Run, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	for pause := loop.OutagePauses(); ; {
		var wrote bool
		if err = nil; end != nil {
			if wrote, err = t.advance(ctx, *end); wrote && err == nil {
				return end.After(), nil
			}
		}
		if err == nil {
			if row, err = t.Read(ctx, t.Key); err == nil {
				return row, nil
			}
		}
		if sqldb.IsBadSetup(err) || !pause.Sleep(ctx) {
			return running, fmt.Errorf("%w: the end of the run could not be recorded: %s", errs.ErrUnknownOutcome, err.Error())
		}
	}
}
