package progress

import (
	"cmp"
	"encoding/json"

	"github.com/dblock/dblock/internal/sqldb"
)

// straight is format 1. It stores only the stage of the current step, since the phase implies the others.
// It does not say whether that step has started, so the step counts as started whenever a driver could have called it.
type straight struct {
	Steps []Step `json:"steps"`
	Course
	Attempts
	WaitingSince sqldb.Time `json:"since,omitempty"`
	Signalled    bool       `json:"signalled,omitempty"`
	History      []Entry    `json:"history,omitempty"`
}

func (p Progress) asStraight() straight {
	stored := straight{Steps: p.Steps, Course: p.Course, History: p.History}
	if !p.InStep() || p.stages[p.At] == nil {
		return stored
	}
	stage := p.Stage(p.At)
	stored.Attempts = stage.Branches[0].Attempts
	if p.Phase == Doing {
		stored.Stuck = cmp.Or(stored.Stuck, stage.Stuck)
		stored.WaitingSince = stage.WaitingSince
		stored.Signalled = stage.Signalled
	}
	return stored
}

func decodeStraight(encoded []byte) (Progress, error) {
	var stored straight
	if err := json.Unmarshal(encoded, &stored); err != nil {
		return Progress{}, err
	}
	p := Progress{Steps: stored.Steps, Course: stored.Course, History: stored.History, stages: make([]*Stage, len(stored.Steps))}
	if err := p.checkIndexes(); err != nil {
		return Progress{}, err
	}
	if isWorkflow(p.Steps) {
		return Progress{}, errInconsistent
	}

	for step := range p.Steps {
		if status, reached := p.impliedStatus(step); reached {
			p.stages[step] = &Stage{State: Entered, Signalled: p.Steps[step].Await, Branches: []*Branch{{Status: status}}}
		}
	}
	if !p.InStep() {
		return p, nil
	}

	stage := p.stages[p.At]
	branch := stage.Branches[0]
	branch.Attempts = stored.Attempts
	if p.Phase == Doing {
		stage.WaitingSince = stored.WaitingSince
		stage.Signalled = stored.Signalled
	}
	if p.Awaiting() {
		stage.Stuck = branch.Stuck
		branch.Stuck = ""
	}
	needsWriteFirst := p.AtPivot() && !p.ForwardOnly
	branch.Started = p.ActionOf(BranchID{Step: p.At}) != "" && !needsWriteFirst
	return p, nil
}

// impliedStatus returns the status of a straight saga's step, and false if the saga has not come that far.
func (p Progress) impliedStatus(step int) (BranchStatus, bool) {
	passed := step < p.At || p.Phase == Finished
	switch {
	case p.Phase == Doing && !passed:
		return ToDo, step == p.At
	case p.Phase == Undone, p.Phase == Undoing && step > p.At:
		return p.statusAfterRollback(step)
	case p.Phase == Undoing && step == p.At && p.Steps[step].Undo:
		return ToUndo, true
	case (p.Phase == Confirming || p.Phase == Finished) && passed && p.Steps[step].Confirm:
		return Confirmed, true
	default:
		return Done, true
	}
}

// statusAfterRollback is impliedStatus for a step that a rollback has left behind. Only the history knows that.
func (p Progress) statusAfterRollback(step int) (BranchStatus, bool) {
	history := p.HistoryOf(step)
	if len(history) == 0 {
		return "", false
	}
	last := history[len(history)-1]
	switch {
	case last.Action == Undo:
		return Reverted, true
	case last.Action == Do && (last.Outcome == Succeeded || last.Outcome == MarkedDone):
		return Done, true
	default:
		return Abandoned, true
	}
}
