package sagas

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
)

// An attempt is one call of a branch. It has its own copy of all that the call needs, since the driver's row moves on meanwhile.
type attempt struct {
	// from is the progress that the call is made from.
	from   progress.Progress
	id     progress.BranchID
	action progress.Action
	code   Step
	call   Call
	began  sqldb.Time

	ctx    context.Context
	cancel context.CancelFunc
	// interrupted is set before ctx is cancelled, if the saga no longer wants the call.
	interrupted atomic.Bool
	// reported is set once the call has been reported as hanging.
	reported atomic.Bool
}

func (a *attempt) interrupt() {
	a.interrupted.Store(true)
	a.cancel()
}

func (a *attempt) span(saga string) tracing.Span {
	return tracing.Span{
		Kind:    tracing.SagaCall,
		Name:    saga,
		ID:      a.call.ID,
		Step:    a.code.Name,
		Item:    a.call.Item,
		Action:  string(a.action),
		Attempt: a.call.Attempt,
		Parent:  tracing.Decode(a.from.Trace),
	}
}

// A finishedCall is an attempt that has ended.
type finishedCall struct {
	*attempt
	progress.Result
	// change is what the call does to the state, if it has succeeded. It is nil if the call leaves the state alone.
	change Change
	// halts is set if the result leaves the other branches nothing to do.
	halts bool
	took  time.Duration
	err   error
}

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse marks a step's error as a definite no.
func Refuse(err error) error { return refusal{err} }

// IsRefusal reports whether [Refuse] has marked err.
func IsRefusal(err error) bool { return errors.As(err, new(refusal)) }

var errGoexit = errors.New("the step ended its goroutine")

// beginCalls starts a goroutine for each of the calls that is not Local. It returns the one that is, if there is one.
func (d *driver) beginCalls(ids []progress.BranchID, now optin.Now) (local progress.BranchID, hasLocal bool) {
	for _, id := range ids {
		if d.row.Progress.Steps[id.Step].Local {
			local, hasLocal = id, true
			continue
		}
		a := d.newAttempt(d.leaseCtx, id, now())
		if !d.calls.add(a) {
			a.cancel()
			break
		}
		d.calls.goroutines.Go(func() { d.callRemote(a) })
	}
	return local, hasLocal
}

// callRemote runs on the call's own goroutine.
func (d *driver) callRemote(a *attempt) {
	var call *finishedCall
	defer func() {
		if call == nil {
			call = d.classify(a, errGoexit)
		}
		a.cancel()
		if call.Outcome != progress.Succeeded {
			call.halts = a.from.After(a.id, call.Result, a.code.Retry, a.began).Halting()
		}
		d.calls.finish(call)
	}()
	call = d.invoke(a, nil)
}

// newAttempt starts the timeout of an attempt, whose context derives from ctx. The caller cancels the attempt when it is over.
func (d *driver) newAttempt(ctx context.Context, id progress.BranchID, now sqldb.Time) *attempt {
	p := d.row.Progress
	step := p.Steps[id.Step]
	a := &attempt{from: p, id: id, action: p.NextAction(id), code: d.steps[step.Name], began: now}
	a.call = Call{
		ID:          d.row.ID,
		Saga:        d.row.Nonce,
		Key:         d.row.Nonce + "-" + p.Key(id),
		Item:        p.Branch(id).Item,
		Attempt:     p.Branch(id).Calls + 1,
		MustFinish:  p.MustFinish(id),
		SharesState: step.SharesState() && a.code.SharesState(),
		StateJSON:   d.row.StateJSON,
		Signal:      d.signals[step.Name],
		SpareStates: &d.spareStates,
	}
	if !step.Await {
		a.call.Signal = d.signals[p.Steps[p.Top(id.Step)].Name]
	}

	timeout := a.code.Timeout
	if p.Deadline > 0 && p.MayRollBack() && a.action == progress.Do {
		untilDeadline := max(d.row.Started.Add(p.Deadline).Sub(now), 0) + time.Millisecond
		timeout = min(cmp.Or(timeout, untilDeadline), untilDeadline)
	}
	a.ctx, a.cancel = optin.CallContext(ctx, timeout)
	return a
}

// invoke calls the step's function. tx is nil unless the step is Local.
func (d *driver) invoke(a *attempt, tx *sql.Tx) *finishedCall {
	began := time.Now()
	call := a.call
	call.Tx = tx

	var change Change
	err := d.host.Tracer().Run(a.ctx, a.span(d.def.Name), func(ctx context.Context) error {
		return d.catchPanic(a.code.Name, func() (err error) {
			change, err = a.code.Functions[a.action](ctx, call)
			return err
		})
	})
	finished := d.classify(a, err)
	finished.change = change
	finished.took = time.Since(began)
	return finished
}

// catchPanic runs a user's code, and turns its panic into an error.
func (r *Runner) catchPanic(step string, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			r.pacer.Warn("dblock: a saga's step panicked",
				"name", r.def.Name, "step", step, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = fmt.Errorf("the step panicked: %v", value)
		}
	}()
	return fn()
}

// classify says what a call's error means. Once the call has been cut short, its error says
// nothing about the step, even if the step has marked it as permanent or as a refusal.
func (d *driver) classify(a *attempt, err error) *finishedCall {
	call := &finishedCall{attempt: a, err: err}
	if err == nil {
		call.Outcome = progress.Succeeded
		return call
	}

	call.Text = optin.ErrorText(err)
	switch {
	case d.stoppedBy(err):
		call.Outcome = progress.Interrupted
		call.Stopped = true
	case d.leaseCtx.Err() != nil, a.interrupted.Load():
		call.Outcome = progress.Interrupted
	case IsRefusal(err):
		call.Outcome = progress.Refused
		call.Permanent = errs.IsPermanent(err)
	default:
		call.Outcome = progress.Failed
		call.Permanent = errs.IsPermanent(err)
	}
	return call
}

// stoppedBy reports whether a call that failed with err was cut short by a stop of the store or of Work, rather than by the loss of a lease.
func (d *driver) stoppedBy(err error) bool {
	if d.leaseCtx.Err() != nil {
		return !errors.Is(context.Cause(d.leaseCtx), errs.ErrLost)
	}
	// Close ends the locks in no order, so one of the step's own may have ended before the driver's lease.
	return d.pacer.Closed.Err() != nil || d.pacer.RefusedByStop(err)
}
