package progress

import (
	"iter"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// Calls run side by side only if they belong to one step, or to one group. Any other call may replace the whole state.

// ActionOf returns the call that a branch needs now or after a retry delay, or "" if it needs none.
func (p Progress) ActionOf(id BranchID) Action {
	return p.Branch(id).Status.action(p.forwardAction(id.Step))
}

// forwardAction returns Do or Confirm if a step is to have such calls made now, and "" otherwise.
func (p Progress) forwardAction(step int) Action {
	switch {
	case !p.InStep() || p.Top(step) != p.At:
		return ""
	case p.Phase == Doing && p.open(step) && !p.Halting():
		return Do
	case p.Phase == Confirming && p.confirms(step):
		return Confirm
	default:
		return ""
	}
}

// action returns the call that a branch with this status needs, given its step's forwardAction.
func (s BranchStatus) action(forward Action) Action {
	switch {
	case s == ToUndo:
		return Undo
	case s == ToDo && forward == Do, s == Done && forward == Confirm:
		return forward
	default:
		return ""
	}
}

// openCalls yields each branch that needs a call, in the order of the steps and their items. Those that
// do not belong to the current step are optional branches which the saga has gone on without, and has yet to undo.
func (p Progress) openCalls() iter.Seq2[BranchID, *Branch] {
	return func(yield func(BranchID, *Branch) bool) {
		for step, stage := range p.stages {
			if stage == nil {
				continue
			}
			forward := p.forwardAction(step)
			for index, branch := range stage.Branches {
				if branch.Status.action(forward) != "" && !yield(BranchID{Step: step, Index: index}, branch) {
					return
				}
			}
		}
	}
}

// chooseMove is for a saga that can make no change without a call. It marks the calls that it chooses as started.
func (p *Progress) chooseMove(w World) Move {
	if p.Halting() || p.causeToRollBack(w) != "" {
		return Move{Interrupt: Do}
	}

	var move Move
	var due []BranchID
	for id, branch := range p.openCalls() {
		switch {
		case w.Running[id]:
		case branch.Due > w.Now:
			move.Until = sooner(move.Until, branch.Due)
		default:
			due = append(due, id)
		}
	}
	for _, step := range p.stepsAtGates() {
		move.Until = sooner(move.Until, p.gateTime(step, w))
	}

	top := p.stepToCall(due)
	switch {
	case !p.othersRunning(top, w):
		move.Calls = p.withinWidths(p.ofStep(top, due), w)
	case top == p.At:
		// The saga has gone on without a step whose Undo is being retried. That Undo must not hold it up, and is made again later.
		move.Interrupt = Undo
	}
	for _, id := range move.Calls {
		p.start(id)
	}

	// The context of a Do ends at the deadline, so a saga needs to be woken for the deadline only if it has no such call.
	startsDo := slices.ContainsFunc(move.Calls, func(id BranchID) bool { return p.NextAction(id) == Do })
	if !startsDo && !p.anyDoRunning(w) {
		move.Until = sooner(move.Until, p.deadline(w))
	}
	return move
}

// noStep is no step's index, and no value of Progress.At.
const noStep = -2

// stepToCall returns the step or group whose due calls go next. That is the current one, if it has any.
func (p Progress) stepToCall(due []BranchID) int {
	top := noStep
	for _, id := range due {
		top = p.Top(id.Step)
		if top == p.At {
			break
		}
	}
	return top
}

// othersRunning reports whether a call is under way that does not belong to a step or group.
func (p Progress) othersRunning(top int, w World) bool {
	for id := range w.Running {
		if p.Top(id.Step) != top {
			return true
		}
	}
	return false
}

// ofStep returns those of the due calls that belong to a step or group, in the order in which to make them.
func (p Progress) ofStep(top int, due []BranchID) []BranchID {
	if len(due) == 0 {
		return nil
	}
	end := p.end(top)
	due = slices.DeleteFunc(due, func(id BranchID) bool { return id.Step < top || id.Step >= end })
	if p.Phase == Undoing || p.Stage(top).State == Dropped {
		slices.Reverse(due)
	}
	return due
}

// withinWidths returns as many of the due calls of one step or group as its widths allow.
func (p Progress) withinWidths(due []BranchID, w World) []BranchID {
	if len(due) == 0 {
		return nil
	}
	callsByStep := map[int]int{}
	hasLocal := false
	for id := range w.Running {
		callsByStep[id.Step]++
		hasLocal = hasLocal || p.Steps[id.Step].Local
	}

	var calls []BranchID
	groupWidth := w.Code.Width(p.Steps[p.Top(due[0].Step)])
	fullStep := -1
	for _, id := range due {
		if id.Step == fullStep {
			continue
		}
		step := p.Steps[id.Step]
		groupIsFull := callsByStep[id.Step] == 0 && len(callsByStep) >= groupWidth
		isSecondLocal := step.Local && hasLocal
		if groupIsFull || isSecondLocal || callsByStep[id.Step] >= w.Code.Width(step) {
			fullStep = id.Step
			continue
		}
		calls = append(calls, id)
		callsByStep[id.Step]++
		hasLocal = hasLocal || step.Local
	}
	return calls
}

func (p *Progress) start(id BranchID) {
	branch := p.Branch(id)
	if p.Steps[id.Step].Pivot {
		p.ForwardOnly = true
	}
	if !branch.Started {
		branch.Started = true
		p.setBranch(id, branch)
	}
}

// sooner returns the earlier of two times, of which 0 is never.
func sooner(a, b sqldb.Time) sqldb.Time {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
