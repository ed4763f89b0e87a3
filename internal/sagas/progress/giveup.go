package progress

import (
	"cmp"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// A failure for good goes as far as the nearest step that is optional: the step itself, then its group, and otherwise the whole saga.
// Other branches may be running then. They are interrupted, and nothing is undone until each has returned.

// Halting reports whether a failure for good is waiting for the other branches to return. No Do starts meanwhile.
func (p Progress) Halting() bool {
	return p.Phase == Doing && p.InStep() && (p.Cause != "" || p.Stage(p.At).State == Dropping)
}

// Dispensable reports whether the saga goes on if a step fails, because the step or its group is optional.
func (p Progress) Dispensable(step int) bool {
	return p.Steps[step].Optional || p.Steps[p.Top(step)].Optional
}

// MustFinish reports whether a refusal of a branch's next call would only be retried.
func (p Progress) MustFinish(id BranchID) bool {
	// A pivot's refusal is final, so the saga can still turn round at its first pivot.
	atFirstPivot := p.AtPivot() && !p.Pivoted
	mayGiveUp := p.Dispensable(id.Step) || p.MayRollBack() || atFirstPivot
	return p.Branch(id).Status != ToDo || !mayGiveUp
}

// failBranch is for a Do that will not be called again.
func (p *Progress) failBranch(id BranchID, cause string, now sqldb.Time) {
	branch := p.Branch(id)
	if p.Steps[id.Step].Optional {
		p.setBranch(id, branch.withdrawn(p.Steps[id.Step]))
		p.noteBranch(id, Do, GivenUp, "", now)
		return
	}
	// If the driver dies while it waits for the other branches, this one's outcome is still known.
	branch.Started = false
	branch.Due = 0
	p.setBranch(id, branch)
	p.halt(id.Step, cause)
}

// failAtGate is for a step whose decision has failed for good, or whose signal has not come in time.
func (p *Progress) failAtGate(step int, cause string, now sqldb.Time) {
	switch {
	case p.Steps[step].Optional:
		p.drop(step, now)
	case p.Dispensable(step) || p.MayRollBack():
		p.halt(step, cause)
	default:
		stage := p.Stage(step)
		stage.Stuck = cause
		p.setStage(step, stage)
	}
}

// halt passes a step's failure on to its group if that is optional, and otherwise to the saga.
func (p *Progress) halt(step int, cause string) {
	top := p.Top(step)
	if !p.Steps[top].Optional {
		p.Cause = cmp.Or(p.Cause, cause)
		return
	}
	stage := p.Stage(top)
	stage.State = Dropping
	p.setStage(top, stage)
}

// drop has the saga go on without an optional step. No Do of that step may be running.
func (p *Progress) drop(step int, now sqldb.Time) {
	p.withdraw(step)
	for member := step; member < p.end(step); member++ {
		stage := p.Stage(member)
		if stage.State != PassedOver {
			stage.State = Dropped
			p.setStage(member, stage)
		}
	}
	p.noteStep(step, Do, GivenUp, "", now)
}

// rollBack turns a saga round. No Do may be running.
func (p *Progress) rollBack(cause string, now sqldb.Time) {
	p.Phase = Undoing
	p.Cause = cause
	p.backUpTo(min(p.At, len(p.Steps)-1))
	p.noteSaga(RollingBack, cause, now)
}

// backUpTo makes a step, or its group, the current one of a rollback. The index is -1 once every step has been undone.
func (p *Progress) backUpTo(step int) {
	p.At = p.Top(step)
	if p.InStep() {
		p.withdraw(p.At)
	}
}

// withdraw marks each branch of a step, and of its children, as one to undo if it may have had an effect.
func (p *Progress) withdraw(step int) {
	for member := step; member < p.end(step); member++ {
		if p.stages[member] == nil {
			continue
		}
		stage := p.Stage(member)
		stage.Wake = 0
		stage.Due = 0
		stage.Stuck = ""
		stage.Branches = slices.Clone(stage.Branches)
		for index, branch := range stage.Branches {
			if branch.Status == ToDo || branch.Status == Done {
				stage.Branches[index] = new(branch.withdrawn(p.Steps[member]))
			}
		}
		p.setStage(member, stage)
	}
}

// withdrawn is for a branch that is done, or still to do.
func (b Branch) withdrawn(step Step) Branch {
	mayHaveEffect := b.Status == Done || b.MayHaveEffect
	switch {
	case mayHaveEffect && step.Undo:
		return b.movedTo(ToUndo)
	case b.Status == Done:
		return b
	default:
		return b.movedTo(Abandoned)
	}
}
