package progress

import "github.com/dblock/dblock/internal/sqldb"

// A Standing sums up a saga for an operator. The numbers are stored, and listings come in their order.
type Standing int64

// The standings. Package saga explains them to users.
const (
	StandingStuck Standing = iota
	StandingRunning
	StandingWaiting
	StandingUndoing
	StandingDone
	StandingAborted
)

// An Outline is what a listing shows of a saga. A workflow stores it, so that a listing need not read the items.
type Outline struct {
	// Step and Action are the call or the wait that says the most about the saga. Attempts counts those that have ended.
	Step     string `json:"step,omitempty"`
	Action   Action `json:"action,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	// Stuck says why the saga needs a person, if it does.
	Stuck string `json:"stuck,omitempty"`
	// Wake is when the first of the sleeping steps wakes.
	Wake sqldb.Time `json:"wake,omitempty"`
}

// A rank orders what an outline could show. The lowest is shown.
type rank int

const (
	rankStuck rank = iota
	rankCall
	rankRetryDelay
	rankWait
	rankEarlierUndo
	rankNothing
)

// Outline sums the saga up.
func (p Progress) Outline() Outline {
	if p.storedOutline != nil {
		return *p.storedOutline
	}

	var outline Outline
	best := rankNothing
	consider := func(step int, action Action, attempts Attempts, r rank) {
		if attempts.Stuck != "" {
			r = rankStuck
		}
		if r < best {
			best = r
			outline = Outline{Step: p.Steps[step].Name, Action: action, Attempts: attempts.Calls, Stuck: attempts.Stuck}
		}
	}

	for id, branch := range p.openCalls() {
		r := rankCall
		switch {
		case p.Top(id.Step) != p.At:
			r = rankEarlierUndo
		case branch.Due != 0:
			r = rankRetryDelay
		}
		consider(id.Step, branch.Status.nextAction(), branch.Attempts, r)
	}
	var wake sqldb.Time
	for _, step := range p.stepsAtGates() {
		action := p.gateAction(step)
		r := rankWait
		if action == Do {
			r = rankRetryDelay
		}
		consider(step, action, p.Stage(step).Attempts, r)
		wake = sooner(wake, p.Stage(step).Wake)
	}
	if p.InStep() && (best == rankNothing || best == rankEarlierUndo) {
		consider(p.At, p.Phase.action(), Attempts{}, rankCall)
	}
	outline.Wake = wake
	return outline
}

// action returns the function that a phase calls of each step.
func (phase Phase) action() Action {
	switch phase {
	case Doing:
		return Do
	case Confirming:
		return Confirm
	default:
		return Undo
	}
}

// Standing returns the standing as far as the progress alone shows it.
func (p Progress) Standing() Standing {
	switch p.Phase {
	case Finished:
		return StandingDone
	case Undone:
		return StandingAborted
	default:
	}

	outline := p.Outline()
	switch {
	case outline.Stuck != "":
		return StandingStuck
	case p.RollingBack():
		return StandingUndoing
	case outline.Action == Sleep || outline.Action == Await:
		return StandingWaiting
	default:
		return StandingRunning
	}
}

// WaitAt returns Sleep or Await if a step is waiting at its gate, Do if it has yet to be decided, and "" if it is not at its gate.
func (p Progress) WaitAt(step int) Action {
	for _, atGate := range p.stepsAtGates() {
		if atGate == step {
			return p.gateAction(step)
		}
	}
	return ""
}
