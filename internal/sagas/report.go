package sagas

import (
	"errors"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// ErrAborted is saga.ErrAborted.
var ErrAborted = errors.New("dblock: the saga was rolled back")

// ErrAbortedBy returns the error of a saga that has been rolled back.
func ErrAbortedBy(cause string) error {
	return fmt.Errorf("%w: %s", ErrAborted, cause)
}

// report tells the log and the observers what a write has changed. call is the one whose result was written, or nil.
func (r *Runner) report(before, after sagastore.Record, call *finishedCall) {
	if gaveUp(before, after, call) {
		r.pacer.Warn("dblock: a saga is rolling back", "name", r.def.Name, "id", after.ID, "cause", after.Progress.Cause)
	}
	if call != nil {
		r.host.Emit(dblock.Event{
			Kind:     dblock.EventStep,
			Name:     r.def.Name,
			Run:      after.ID,
			Step:     call.from.Current().Name,
			Action:   string(call.from.Action()),
			Attempt:  call.from.Calls + 1,
			State:    call.runState(after.Progress),
			Duration: call.took,
			Err:      call.err,
		})
	}

	switch after.Standing() {
	case progress.StandingDone:
		r.reportEnd(after, dblock.RunSucceeded, nil)
	case progress.StandingAborted:
		r.reportEnd(after, dblock.RunFailed, ErrAbortedBy(after.Progress.Cause))
	case progress.StandingStuck:
		if before.Standing() != progress.StandingStuck {
			r.reportStuck(after.ID, after.Trouble())
		}
	default:
	}
}

// gaveUp reports whether a write has turned a saga round because something went wrong. A refusal and an abort are somebody's decision.
func gaveUp(before, after sagastore.Record, call *finishedCall) bool {
	turnedRound := before.Progress.Phase == progress.Doing && after.Progress.RollingBack()
	refused := call != nil && call.Outcome == progress.Refused
	return turnedRound && !refused && !after.AbortRequested
}

// runState says how the call has left its step.
func (c *finishedCall) runState(after progress.Progress) dblock.RunState {
	switch {
	case c.Outcome == progress.Succeeded:
		return dblock.RunSucceeded
	case c.Outcome == progress.Interrupted:
		return dblock.RunInterrupted
	case after.Phase != c.from.Phase:
		return dblock.RunFailed
	default:
		return dblock.RunRetrying
	}
}

func (r *Runner) reportEnd(saga sagastore.Record, state dblock.RunState, err error) {
	ended := saga.Expires.Add(-r.def.KeepFor)
	r.host.Emit(dblock.Event{
		Kind:     dblock.EventSaga,
		Name:     r.def.Name,
		Run:      saga.ID,
		State:    state,
		Duration: ended.Sub(saga.Started),
		Err:      err,
	})
}

func (r *Runner) reportStuck(id, why string) {
	err := errors.New(why)
	r.pacer.Warn("dblock: a saga is stuck", "name", r.def.Name, "id", id, "error", err)
	r.host.Emit(dblock.Event{Kind: dblock.EventSaga, Name: r.def.Name, Run: id, State: dblock.RunRetrying, Err: err})
}
