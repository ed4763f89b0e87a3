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
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas/progress"
)

// An attempt is a call that is under way.
type attempt struct {
	// from is the progress that the call is made from.
	from progress.Progress
	ctx  context.Context
	// cancel ends ctx. aborted is set first, if that is because the saga has been aborted.
	cancel  context.CancelFunc
	aborted atomic.Bool
}

// A finishedCall is an attempt that has ended.
type finishedCall struct {
	progress.Result
	from progress.Progress
	// stateJSON is the state that the call has left, if it has succeeded.
	stateJSON []byte
	took      time.Duration
	err       error
}

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse marks a step's error as a definite no.
func Refuse(err error) error { return refusal{err} }

// call makes the call that p is at. It leaves the result in d.unsaved, unless the call's own transaction has stored it.
func (d *driver) call(p progress.Progress, now optin.Now) error {
	if p.Current().Local {
		return d.callLocal(p, now)
	}
	a, end := d.beginAttempt(d.leaseCtx, p, now)
	defer end()
	d.unsaved = d.invoke(a, nil)
	return nil
}

// beginAttempt starts the timeout of an attempt, whose context derives from ctx. The caller calls end when the attempt is over.
func (d *driver) beginAttempt(ctx context.Context, p progress.Progress, now optin.Now) (a *attempt, end func()) {
	timeout := d.codeOf(p).Timeout
	if p.Deadline > 0 && p.MayRollBack() {
		untilDeadline := max(d.row.Started.Add(p.Deadline).Sub(now()), 0) + time.Millisecond
		timeout = min(cmp.Or(timeout, untilDeadline), untilDeadline)
	}
	a = &attempt{from: p}
	a.ctx, a.cancel = optin.CallContext(ctx, timeout)
	stopWatching := d.watch(a, now)
	return a, func() {
		stopWatching()
		a.cancel()
	}
}

// invoke calls the step's function. tx is nil unless the step is Local.
func (d *driver) invoke(a *attempt, tx *sql.Tx) (finished *finishedCall) {
	p := a.from
	step := d.codeOf(p)
	began := time.Now()
	defer func() {
		if value := recover(); value != nil {
			d.pacer.Warn("dblock: a saga's step panicked",
				"name", d.def.Name, "step", step.Name, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			finished = d.classify(a, fmt.Errorf("the step panicked: %v", value))
		}
		if finished != nil { // it is nil under runtime.Goexit
			finished.took = time.Since(began)
		}
	}()

	stateJSON, loss, err := step.Functions[p.Action()](a.ctx, Call{
		ID:        d.row.ID,
		Key:       fmt.Sprint(d.row.Nonce, "-", p.At+1),
		Attempt:   p.Calls + 1,
		StateJSON: d.row.StateJSON,
		Tx:        tx,
		Signal:    d.signals[step.Name],
	})
	if loss != nil {
		d.warnOfStepLoss(step.Name, loss)
	}
	finished = d.classify(a, err)
	finished.stateJSON = stateJSON
	return finished
}

// warnOfStepLoss only logs. The step has had its effect, so a rollback would do more harm than the loss.
func (d *driver) warnOfStepLoss(step string, loss *roundtrip.Loss) {
	if d.warnedOf != nil && *d.warnedOf == loss.Path {
		return
	}
	d.warnedOf = &loss.Path
	d.pacer.Warn(lossWarning, "name", d.def.Name, "id", d.row.ID, "step", step, "error", loss.String())
}

// classify says what a call's error means. Once the call has been cut short, its error says
// nothing about the step, even if the step has marked it as permanent or as a refusal.
func (d *driver) classify(a *attempt, err error) *finishedCall {
	call := &finishedCall{from: a.from, err: err}
	if err == nil {
		call.Outcome = progress.Succeeded
		return call
	}

	call.Text = optin.ErrorText(err)
	switch {
	case d.stoppedBy(err):
		call.Outcome = progress.Interrupted
		call.Stopped = true
	case d.leaseCtx.Err() != nil, a.aborted.Load():
		call.Outcome = progress.Interrupted
	case errors.As(err, new(refusal)):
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
