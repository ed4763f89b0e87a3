package saga

import (
	"fmt"
	"slices"
	"strings"
	"time"

	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file has a saga's transitions. They do no I/O, and change nothing in place.

// A spec is what a saga keeps of a step that it started with.
type spec struct {
	Name    string `json:"name"`
	Local   bool   `json:"local,omitempty"`
	Pivot   bool   `json:"pivot,omitempty"`
	Await   bool   `json:"await,omitempty"`
	Undo    bool   `json:"undo,omitempty"`
	Confirm bool   `json:"confirm,omitempty"`
	// AwaitTimeout is for a process whose step no longer has Await. It is noAwaitTimeout if the wait
	// has no bound, and 0 if that is not known, because an earlier release has written the row.
	AwaitTimeout time.Duration `json:"await_timeout,omitempty"`
}

// A phase is which way a saga is going.
type phase string

const (
	doing      phase = "doing"
	confirming phase = "confirming"
	undoing    phase = "undoing"
	finished   phase = "done"
	undone     phase = "undone"
)

// progress is how far a saga has come. It is stored as JSON.
type progress struct {
	Steps []spec `json:"steps"`
	// First is the fingerprint of the first state. It is empty if an earlier release has written the row.
	First string `json:"first,omitempty"`
	// Deadline counts from the saga's start.
	Deadline time.Duration `json:"deadline,omitempty"`
	Phase    phase         `json:"phase"`
	// Bound is set, and stored, before the first call of a pivot or a Confirm. Pivoted is set once a pivot has succeeded.
	Bound   bool `json:"bound,omitempty"`
	Pivoted bool `json:"pivoted,omitempty"`
	// Cause is why it is rolling back.
	Cause string `json:"cause,omitempty"`
	position
	History []entry `json:"history,omitempty"`
}

// A position is the call that is next.
type position struct {
	At int `json:"at"`
	// Calls counts its attempts that may have been made, and Errors those that failed.
	Calls  int `json:"calls,omitempty"`
	Errors int `json:"errors,omitempty"`
	// Cuts counts the transactions of a Local step that were cut short.
	Cuts int `json:"cuts,omitempty"`
	// Unknown is set if one of them may have had an effect. For a Local step, that means that it has committed its own transaction.
	Unknown bool `json:"unknown,omitempty"`
	// Since is when it began to wait for its signal, and Signalled is set once that has been seen.
	Since     sqldb.Time `json:"since,omitempty"`
	Signalled bool       `json:"signalled,omitempty"`
	// Due is the end of its pause. Stuck says why it needs a person, if it does.
	Due   sqldb.Time `json:"due,omitempty"`
	Stuck string     `json:"stuck,omitempty"`
}

func (p progress) over() bool { return p.Phase == finished || p.Phase == undone }

func (p progress) action() Action {
	return map[phase]Action{doing: Do, confirming: Confirm, undoing: Undo}[p.Phase]
}

// inStep reports whether At is one of the steps. Otherwise a phase has just been gone through.
func (p progress) inStep() bool { return !p.over() && p.At >= 0 && p.At < len(p.Steps) }

func (p progress) awaiting() bool {
	return p.Phase == doing && p.inStep() && p.Steps[p.At].Await && !p.Signalled
}

func (p progress) mayRollBack() bool { return p.Phase == doing && !p.Bound }

// committedItself reports whether the current step is a Local one that has committed its own transaction.
func (p progress) committedItself() bool { return p.inStep() && p.Steps[p.At].Local && p.Unknown }

// unaccounted reports whether a Local step has ended its own transaction under an earlier release, which did not find out
// whether that was a commit. An Undo and the lack of one may each be wrong then, so only a person can move the saga on.
func (p progress) unaccounted() bool {
	return p.inStep() && p.Steps[p.At].Local && !p.Unknown && strings.HasSuffix(p.Stuck, unaccountedText)
}

// unaccountedText is what earlier releases stored.
const unaccountedText = "it has ended Call.Tx itself, so nobody knows whether it has had its effect"

// A world is what a saga's next move depends on, besides its progress.
type world struct {
	now, started sqldb.Time
	aborted      bool
	// committed is set if the driver that died had a Local step which had committed its own transaction.
	committed bool
	signalled func(step string) bool
	// awaitTimeout answers as spec.AwaitTimeout does.
	awaitTimeout func(step spec) time.Duration
}

// A move is what to do next: make the call, or else rest until a time, which is 0 if there is none.
type move struct {
	call  bool
	until sqldb.Time
}

// next returns the next move, and the progress that it is made from.
func (p progress) next(w world) (progress, move) {
	for !p.over() {
		var deadline sqldb.Time
		if p.Deadline > 0 && p.Phase == doing && !p.Bound {
			deadline = w.started.Add(p.Deadline)
		}
		late := deadline != 0 && w.now >= deadline
		confirms := slices.ContainsFunc(p.Steps, func(s spec) bool { return s.Confirm })
		switch {
		case p.unaccounted() && p.Due > w.now:
			return p, move{until: p.Due}
		case p.unaccounted(): // an operator has asked for another attempt, and so has seen to the last one
			p.Stuck = ""
		case p.Phase == doing && !p.Bound && w.aborted:
			p = p.rollBack("it was aborted", w.now)
		case late && (p.inStep() || confirms):
			p = p.rollBack(fmt.Sprint("its deadline of ", p.Deadline, " passed"), w.now)
		case !p.inStep():
			p = p.endPhase(w.now)
		case p.Phase == confirming && !p.Steps[p.At].Confirm, p.Phase == undoing && !p.Steps[p.At].Undo:
			p = p.advance()
		case p.awaiting():
			var until sqldb.Time
			if p, until = p.await(w); p.awaiting() {
				return p, move{until: sooner(until, deadline)}
			}
		case p.Due > w.now:
			return p, move{until: sooner(p.Due, deadline)}
		default:
			p.Bound = p.Bound || p.Phase == doing && p.Steps[p.At].Pivot
			return p, move{call: true}
		}
	}
	return p, move{}
}

// sooner returns the earlier of two times, of which 0 is never.
func sooner(a, b sqldb.Time) sqldb.Time {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func (p progress) endPhase(now sqldb.Time) progress {
	switch p.Phase {
	case doing:
		p.Phase, p.Bound, p.position = confirming, true, position{}
	case confirming:
		p.Phase, p.position = finished, position{}
		p = p.noteSaga(Succeeded, "", now)
	default:
		p.Phase, p.position = undone, position{}
		p = p.noteSaga(RolledBack, "", now)
	}
	return p
}

func (p progress) advance() progress {
	if p.Phase == undoing {
		p.position = position{At: p.At - 1}
	} else {
		p.position = position{At: p.At + 1}
	}
	return p
}

// rollBack turns a saga round. Its current step is undone only if that may have had an effect.
func (p progress) rollBack(cause string, now sqldb.Time) progress {
	at := p.At
	if !p.Unknown {
		at--
	}
	p.Phase, p.Cause, p.position = undoing, cause, position{At: at}
	return p.noteSaga(RollingBack, cause, now)
}

// await looks for the current step's signal. If the saga is to go on waiting, it also returns until when.
func (p progress) await(w world) (_ progress, until sqldb.Time) {
	name := p.Steps[p.At].Name
	if w.signalled(name) {
		p.Signalled, p.Stuck = true, ""
		return p.note(Await, Succeeded, "", w.now), 0
	}
	if p.Since == 0 {
		p.Since = w.now
	}
	timeout := w.awaitTimeout(p.Steps[p.At])
	if timeout == noAwaitTimeout || p.Stuck != "" {
		return p, 0
	}
	if timeout == 0 {
		p.Stuck = fmt.Sprintf("step %q: a deploy has removed its Await, and the saga has no record of its timeout: signal it, or abort it", name)
		return p, 0
	}
	if until = p.Since.Add(timeout); w.now < until {
		return p, until
	}
	cause := fmt.Sprintf("step %q: no signal came in %v", name, timeout)
	if p = p.note(Await, Failed, cause, w.now); !p.Bound {
		return p.rollBack(cause, w.now), 0
	}
	p.Stuck = cause
	return p, 0
}

// mostCuts is how often a Local step is cut short before that seems to be its own doing.
const mostCuts = 5

// A result is how a call ended.
type result struct {
	outcome   Outcome
	text      string
	permanent bool
	// escaped is set if a Local step has ended its own transaction, and committed if that was by a commit.
	escaped, committed bool
	// stopped is set if a stop of its process has interrupted it, which uses no attempt.
	stopped bool
}

// after returns the progress that follows a call. pauses are its step's.
func (p progress) after(r result, pauses []time.Duration, now sqldb.Time) progress {
	s := p.Steps[p.At]
	if !r.stopped {
		p.Calls++
	}
	p = p.note(p.action(), r.outcome, r.text, now)
	cause := fmt.Sprintf("step %q: %s", s.Name, r.text)
	mayRollBack := p.mayRollBack()
	switch {
	case r.outcome == Succeeded, r.outcome == MarkedDone:
		p.Pivoted = p.Pivoted || p.Phase == doing && s.Pivot
		p.Bound = p.Bound || p.Pivoted
		return p.advance()
	case r.escaped: // another attempt would do the same, and might repeat its effect, so it waits for a person
		p.Stuck, p.Due = cause, now.Add(work.LongestDelay)
		p.Unknown = p.Unknown || r.committed
		return p
	case r.outcome == Interrupted && !s.Local:
		p.Unknown = true
		return p
	case r.stopped:
		return p
	case r.outcome == Interrupted:
		if p.Cuts++; p.Cuts > mostCuts {
			p.Stuck, p.Due = cause, now.Add(time.Second<<min(p.Cuts-mostCuts-1, 8))
		}
		return p
	case r.outcome == Refused && (mayRollBack || p.Phase == doing && s.Pivot && !p.Pivoted):
		return p.rollBack(cause, now)
	}
	p.Errors, p.Unknown = p.Errors+1, p.Unknown || !s.Local
	if r.permanent {
		p.Errors = max(p.Errors, len(pauses)+1)
	}
	if p.Errors > len(pauses) {
		if mayRollBack {
			return p.rollBack(cause, now)
		}
		p.Stuck = cause
	}
	p.Due = now.Add(work.Policy{Pauses: pauses}.Pause(int64(p.Errors), 0))
	return p
}

// interrupted returns the progress of a saga whose driver has died, and may have made the next call. A signal that is there may have been there then.
func (p progress) interrupted(w world, crashes int64) progress {
	if p.awaiting() && w.signalled(p.Steps[p.At].Name) {
		p, _ = p.await(w)
	}
	// The other calls cannot have been made, since what they need is stored first.
	if !p.inStep() || p.awaiting() || p.Phase == doing && p.Steps[p.At].Pivot && !p.Bound {
		return p
	}
	if p.committedItself() || p.unaccounted() && p.Due > w.now {
		return p // it waits for a person, so the driver has made no call
	}
	if w.committed {
		return p.after(committedItself, nil, w.now)
	}
	if crashes > 2 {
		p.Stuck = fmt.Sprintf("step %q: the process that had it has died %d times in a row", p.Steps[p.At].Name, crashes)
	}
	return p.after(result{outcome: Interrupted, text: "its process died, or lost its lock"}, nil, w.now)
}

// sameCall reports whether q, if it is what is stored, already says that the call which p is at may be made.
func (p progress) sameCall(q progress) bool {
	return p.Phase == q.Phase && p.At == q.At && p.Bound == q.Bound
}

func (p progress) standing() Standing {
	switch {
	case p.Phase == finished:
		return Done
	case p.Phase == undone:
		return Aborted
	case p.Stuck != "":
		return Stuck
	case p.Phase == undoing:
		return Undoing
	case p.awaiting():
		return Waiting
	}
	return Running
}
