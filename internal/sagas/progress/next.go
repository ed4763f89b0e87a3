package progress

import (
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A World is what a saga's next move depends on, besides its progress.
type World struct {
	Now            sqldb.Time
	Started        sqldb.Time
	AbortRequested bool
	// Signalled reports whether a step's signal has come.
	Signalled func(step string) bool
	// AwaitTimeout returns the timeout that now applies to a step, in the form of Step.AwaitTimeout.
	AwaitTimeout func(step Step) time.Duration
}

// A Move is what to do next: make the current call, or else wait.
type Move struct {
	Call bool
	// Until is the end of the wait. It is 0 if only something from outside can end it, or the saga is over.
	Until sqldb.Time
}

// Next returns the next move, and the progress that the move is made from.
func (p Progress) Next(w World) (Progress, Move) {
	for !p.Over() {
		deadline := p.deadline(w)
		switch {
		case p.Unaccounted() && p.Due > w.Now:
			return p, Move{Until: p.Due}
		case p.Unaccounted(): // an operator has asked for another attempt, and so has seen to the last one
			p.Stuck = ""

		case p.MayRollBack() && w.AbortRequested:
			p = p.rollBack("it was aborted", w.Now)
		case deadline != 0 && w.Now >= deadline && p.hasCallsLeft():
			p = p.rollBack(fmt.Sprint("its deadline of ", p.Deadline, " passed"), w.Now)

		case !p.InStep():
			p = p.endPhase(w.Now)
		case !p.stepHasAction():
			p = p.advance()

		case p.Awaiting():
			var timeout sqldb.Time
			p, timeout = p.await(w)
			if p.Awaiting() {
				return p, Move{Until: sooner(timeout, deadline)}
			}
		case p.Due > w.Now:
			return p, Move{Until: sooner(p.Due, deadline)}
		default:
			p.ForwardOnly = p.ForwardOnly || p.AtPivot()
			return p, Move{Call: true}
		}
	}
	return p, Move{}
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

// stepHasAction reports whether the current step has the function that the present phase calls.
func (p Progress) stepHasAction() bool {
	switch p.Phase {
	case Confirming:
		return p.Current().Confirm
	case Undoing:
		return p.Current().Undo
	default:
		return true
	}
}

// sooner returns the earlier of two times, of which 0 is never.
func sooner(a, b sqldb.Time) sqldb.Time {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func (p Progress) endPhase(now sqldb.Time) Progress {
	p.Position = Position{}
	switch p.Phase {
	case Doing:
		p.Phase = Confirming
		p.ForwardOnly = true
		return p
	case Confirming:
		p.Phase = Finished
		return p.noteSaga(Succeeded, "", now)
	default:
		p.Phase = Undone
		return p.noteSaga(RolledBack, "", now)
	}
}

// advance moves to the next step, which in a rollback is the one before.
func (p Progress) advance() Progress {
	if p.Phase == Undoing {
		p.Position = Position{At: p.At - 1}
	} else {
		p.Position = Position{At: p.At + 1}
	}
	return p
}

// rollBack turns a saga round. The current step is undone only if it may have had an effect.
func (p Progress) rollBack(cause string, now sqldb.Time) Progress {
	first := p.At - 1
	if p.MayHaveEffect {
		first = p.At
	}
	p.Phase = Undoing
	p.Cause = cause
	p.Position = Position{At: first}
	return p.noteSaga(RollingBack, cause, now)
}

// await looks for the current step's signal. If the saga is to go on waiting, it also returns when that wait times out, or 0 for never.
func (p Progress) await(w World) (Progress, sqldb.Time) {
	step := p.Current()
	if w.Signalled(step.Name) {
		p.Signalled = true
		p.Stuck = ""
		return p.note(Await, Succeeded, "", w.Now), 0
	}
	if p.WaitingSince == 0 {
		p.WaitingSince = w.Now
	}

	timeout := w.AwaitTimeout(step)
	if timeout == NoAwaitTimeout || p.Stuck != "" {
		return p, 0
	}
	if timeout == 0 {
		p.Stuck = fmt.Sprintf("step %q: a deploy has removed its Await, and the saga has no record of its timeout: signal it, or abort it", step.Name)
		return p, 0
	}
	timesOut := p.WaitingSince.Add(timeout)
	if w.Now < timesOut {
		return p, timesOut
	}

	cause := fmt.Sprintf("step %q: no signal came in %v", step.Name, timeout)
	p = p.note(Await, Failed, cause, w.Now)
	if p.MayRollBack() {
		return p.rollBack(cause, w.Now), 0
	}
	p.Stuck = cause
	return p, 0
}
