package progress

import (
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A World is what a saga's next move depends on, besides its progress.
type World struct {
	Now            sqldb.Time
	Started        sqldb.Time
	AbortRequested bool
	// Running has the branches that have a call under way.
	Running map[BranchID]bool
	// Signalled reports whether a step's signal has come.
	Signalled func(step string) bool
	Code      Code
}

// Code answers for this process's definition of the saga, which a deploy may have changed since the saga started.
type Code interface {
	// Decide asks a step's If, NotBefore and ForEach about the latest state.
	Decide(step Step) Decision
	// AwaitTimeout returns the timeout that now applies to a step, in the form of Step.AwaitTimeout.
	AwaitTimeout(step Step) time.Duration
	// Width returns how many of a step's items, or of a group's children, may have calls under way.
	Width(step Step) int
	Retry(step Step) retry.Policy
}

// A Move is what to do next.
type Move struct {
	// Calls are to begin now. At most one of them is Local.
	Calls []BranchID
	// Interrupt, if it is set, asks for the end of every call of that kind which is under way.
	Interrupt Action
	// Until is when time alone may bring another move. It is 0 if that takes a result or something from outside, or the saga is over.
	Until sqldb.Time
}

// Next returns the next move, and the progress that the move is made from.
func (p Progress) Next(w World) (Progress, Move) {
	if p.Unaccounted() {
		id := BranchID{Step: p.At}
		branch := p.Branch(id)
		if branch.Due > w.Now {
			return p, Move{Until: branch.Due}
		}
		// An operator has asked for another attempt, and so has seen to the last one.
		branch.Stuck = ""
		p.setBranch(id, branch)
	}

	for !p.Over() {
		if !p.moveOnce(w) {
			move := p.chooseMove(w)
			return p, move
		}
	}
	return p, Move{}
}

// moveOnce makes one of the changes that need no call, and reports false if there is none to make.
func (p *Progress) moveOnce(w World) bool {
	if p.leaveIfFinished() {
		return true
	}
	if cause := p.causeToRollBack(w); cause != "" {
		if p.anyDoRunning(w) {
			return false
		}
		p.rollBack(cause, w.Now)
		return true
	}

	switch {
	case !p.InStep():
		return p.endPhase(w.Now)
	case p.Phase != Doing:
		return false
	case p.Stage(p.At).State == Dropping:
		if p.anyDoRunning(w) {
			return false
		}
		p.drop(p.At, w.Now)
		return true
	default:
		return slices.ContainsFunc(p.stepsAtGates(), func(step int) bool { return p.moveThroughGate(step, w) })
	}
}

// causeToRollBack says why a saga that is going forward must turn round, if it must.
func (p Progress) causeToRollBack(w World) string {
	deadline := p.deadline(w)
	switch {
	case p.Phase != Doing:
		return ""
	case p.Cause != "":
		return p.Cause
	case p.MayRollBack() && w.AbortRequested:
		return "it was aborted"
	case deadline != 0 && w.Now >= deadline && p.hasCallsLeft():
		return fmt.Sprint("its deadline of ", p.Deadline, " passed")
	default:
		return ""
	}
}

// deadline returns when the saga is to roll back, or 0 if no deadline applies any more.
func (p Progress) deadline(w World) sqldb.Time {
	if p.Deadline <= 0 || !p.MayRollBack() {
		return 0
	}
	return w.Started.Add(p.Deadline)
}

// hasCallsLeft is for a saga that is going forward. One that has made all of its calls is done, however late it is.
func (p Progress) hasCallsLeft() bool {
	return p.InStep() || slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Confirm })
}

func (p Progress) anyDoRunning(w World) bool {
	for id := range w.Running {
		if p.Branch(id).Status == ToDo {
			return true
		}
	}
	return false
}

// leaveIfFinished moves to the next step, which in a rollback is the one before, if the current step needs no more in this phase.
func (p *Progress) leaveIfFinished() bool {
	if !p.InStep() || !p.finished(p.At) {
		return false
	}
	if p.Phase == Undoing {
		p.backUpTo(p.At - 1)
	} else {
		p.At = p.end(p.At)
	}
	return true
}

// finished reports whether a step, with its children, needs no more in the present phase.
func (p Progress) finished(step int) bool {
	for member := step; member < p.end(step); member++ {
		stage := p.Stage(member)
		if p.Phase == Doing && (stage.State == Undecided || stage.State == Dropping) {
			return false
		}
		toConfirm := p.confirms(member)
		if slices.ContainsFunc(stage.Branches, func(b *Branch) bool { return b.holdsUp(p.Phase, toConfirm) }) {
			return false
		}
	}
	return true
}

// holdsUp reports whether a branch keeps the saga from leaving the branch's step.
func (b *Branch) holdsUp(phase Phase, toConfirm bool) bool {
	switch phase {
	case Doing:
		// A branch that the saga goes on without gets one attempt at its Undo first.
		undoHasFailed := b.Errors > 0 || b.Stuck != ""
		return b.Status == ToDo || (b.Status == ToUndo && !undoHasFailed)
	case Confirming:
		return b.Status == Done && toConfirm
	default:
		return b.Status == ToUndo
	}
}

// confirms reports whether a step's branches are to be confirmed once they are done.
func (p Progress) confirms(step int) bool {
	return p.Steps[step].Confirm && p.Stage(step).State == Entered
}

// endPhase is for a phase that has been through every step. It reports false if the saga has to finish an Undo first.
func (p *Progress) endPhase(now sqldb.Time) bool {
	switch p.Phase {
	case Doing:
		p.Phase = Confirming
		p.ForwardOnly = true
	case Confirming:
		for range p.openCalls() {
			return false
		}
		p.Phase = Finished
		p.noteSaga(Succeeded, "", now)
	default:
		p.Phase = Undone
		p.noteSaga(RolledBack, "", now)
	}
	p.At = 0
	return true
}
