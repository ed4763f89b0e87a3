package saga

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
)

// An ending is a call that has been made.
type ending struct {
	result
	// from is the progress that it was made from, and state what it left if it succeeded.
	from  progress
	state []byte
	took  time.Duration
	err   error
}

// runState says how the call has left its step, for an observer.
func (e *ending) runState(to progress) dblock.RunState {
	switch {
	case e.outcome == Succeeded:
		return dblock.RunSucceeded
	case e.outcome == Interrupted:
		return dblock.RunInterrupted
	case to.Phase != e.from.Phase:
		return dblock.RunFailed
	}
	return dblock.RunRetrying
}

// An attempt is a call that is under way.
type attempt struct {
	// from is the progress that it is made from.
	from progress
	ctx  context.Context
	// cancel ends ctx. aborted is set first, if that is because the saga has been aborted.
	cancel  context.CancelFunc
	aborted atomic.Bool
}

// call makes the call that p is at. It leaves the ending to be stored, unless that was done in the call's own transaction.
func (d *driver) call(p progress, now optin.Now) error {
	if p.Steps[p.At].Local {
		return d.callLocal(p, now)
	}
	a, end := d.begin(d.held, p, now)
	defer end()
	d.ended = d.invoke(a, nil)
	return nil
}

// begin starts the clock of an attempt, whose context derives from ctx. The caller calls end when the attempt is over.
func (d *driver) begin(ctx context.Context, p progress, now optin.Now) (a *attempt, end func()) {
	timeout := d.steps[p.Steps[p.At].Name].timeout
	if p.Deadline > 0 && p.mayRollBack() {
		left := max(d.row.started.Add(p.Deadline).Sub(now()), 0) + time.Millisecond
		timeout = min(cmp.Or(timeout, left), left)
	}
	a = &attempt{from: p}
	a.ctx, a.cancel = optin.Bind(ctx, timeout)
	stopWatching := d.watch(a, now)
	return a, func() {
		stopWatching()
		a.cancel()
	}
}

func (d *driver) invoke(a *attempt, tx *sql.Tx) (e *ending) {
	p := a.from
	name, began := p.Steps[p.At].Name, time.Now()
	defer func() {
		if r := recover(); r != nil {
			d.pacer.Warn("dblock: a saga's step panicked", "name", d.name, "step", name, "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
			e = d.judge(a, fmt.Errorf("the step panicked: %v", r))
		}
		if e != nil { // it is nil under runtime.Goexit
			e.took = time.Since(began)
		}
	}()
	state, loss, err := d.steps[name].functions[p.action()](a.ctx, Call[[]byte]{
		ID: d.row.id, Key: fmt.Sprint(d.row.nonce, "-", p.At+1), Attempt: p.Calls + 1, State: &d.row.state, Tx: tx, Signal: d.signals[name],
	})
	// The step has had its effect, so a rollback would do more harm than the loss.
	if loss != nil && (d.warnedOf == nil || *d.warnedOf != loss.Path) {
		d.warnedOf = &loss.Path
		d.pacer.Warn(lossWarning, "name", d.name, "id", d.row.id, "step", name, "error", loss.String())
	}
	e = d.judge(a, err)
	e.state = state
	return e
}

// judge says what a call's error means. Once the call has been cut short, its error says
// nothing about the step, even if the step has marked it as permanent or as a refusal.
func (d *driver) judge(a *attempt, err error) *ending {
	e := &ending{from: a.from, err: err, result: result{outcome: Succeeded}}
	if err == nil {
		return e
	}
	e.text = work.Describe(err)
	switch {
	case d.stoppedBy(err):
		e.outcome, e.stopped = Interrupted, true
	case d.held.Err() != nil, a.aborted.Load():
		e.outcome = Interrupted
	case errors.As(err, new(refusal)):
		e.outcome, e.permanent = Refused, errs.IsPermanent(err)
	default:
		e.outcome, e.permanent = Failed, errs.IsPermanent(err)
	}
	return e
}

// stoppedBy reports whether a call that failed with err was cut short by a stop of the store or of Work, rather than by the loss of a lock.
func (d *driver) stoppedBy(err error) bool {
	if d.held.Err() != nil {
		return !errors.Is(context.Cause(d.held), errs.ErrLost)
	}
	// Close ends the locks in no order, so one of the step's own may have ended before the driver's.
	return d.pacer.Closed.Err() != nil || d.pacer.RefusedByStop(err)
}
