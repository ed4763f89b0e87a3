package sagas

import (
	"errors"
	"fmt"
	"slices"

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

// report tells the log and the observers what a write has changed. calls are those whose results were written.
func (r *Runner) report(before, after sagastore.Record, calls []*finishedCall) {
	if gaveUp(before, after, calls) {
		r.pacer.Warn("dblock: a saga is rolling back", "name", r.def.Name, "id", after.ID, "cause", after.Progress.Cause)
	}
	r.reportFailedDecisions(before, after)
	for _, call := range calls {
		r.reportCall(after, call)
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
func gaveUp(before, after sagastore.Record, calls []*finishedCall) bool {
	turnedRound := !before.Progress.RollingBack() && after.Progress.RollingBack()
	refused := slices.ContainsFunc(calls, func(call *finishedCall) bool {
		return call.Outcome == progress.Refused && !call.from.Dispensable(call.id.Step)
	})
	return turnedRound && !refused && !after.AbortRequested
}

const optionalWarning = "dblock: a saga is going on without an optional step that has failed"

func (r *Runner) reportCall(after sagastore.Record, call *finishedCall) {
	p := after.Progress
	state := dblock.RunFailed
	switch {
	case call.Outcome == progress.Succeeded:
		state = dblock.RunSucceeded
	case call.Outcome == progress.Interrupted:
		state = dblock.RunInterrupted
	case p.ActionOf(call.id) == call.action:
		state = dblock.RunRetrying
	case call.Outcome == progress.Failed && !p.RollingBack():
		r.pacer.Warn(optionalWarning, "name", r.def.Name, "id", after.ID, "cause", p.Describe(call.id)+": "+call.Text)
	}

	event := dblock.Event{
		Kind:     dblock.EventStep,
		Name:     r.def.Name,
		Run:      after.ID,
		Step:     call.code.Name,
		Item:     call.call.Item,
		Action:   string(call.action),
		Attempt:  call.call.Attempt,
		State:    state,
		Duration: call.took,
		Err:      call.err,
	}
	if p.Steps[call.id.Step].Child {
		event.Group = p.Steps[p.Top(call.id.Step)].Name
	}
	r.host.Emit(event)
}

// reportFailedDecisions warns of the optional steps that a write has dropped because their If, NotBefore or ForEach failed.
func (r *Runner) reportFailedDecisions(before, after sagastore.Record) {
	p := after.Progress
	for index, step := range p.Steps {
		stage := p.Stage(index)
		if stage.State != progress.Dropped || stage.Errors == 0 || before.Progress.Stage(index).State == progress.Dropped {
			continue
		}
		cause := fmt.Sprintf("step %q: %s", step.Name, progress.LastFailure(p.HistoryOf(index)))
		r.pacer.Warn(optionalWarning, "name", r.def.Name, "id", after.ID, "cause", cause)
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
