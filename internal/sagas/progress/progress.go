// Package progress is a saga's state machine. Its functions do no I/O, read no clock, and change nothing in place.
//
// A saga goes through its steps in phases:
//
//	Doing ──▶ Confirming ──▶ Finished
//	  │
//	  └─────▶ Undoing ─────▶ Undone
//
// A driver alternates between two transitions. [Progress.Next] says which call to make, or how long to wait, and
// [Progress.After] takes in the result of that call. A driver that takes over from a dead one begins with [Progress.AfterCrash].
//
// The one rule for a driver is that it makes no call until the progress that leads to the call is stored.
// So after a crash, the stored position names the only call whose outcome is unknown.
package progress

import (
	"strings"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Step is what a saga keeps of a step that it started with. The code is found by the name.
type Step struct {
	Name    string `json:"name"`
	Local   bool   `json:"local,omitempty"`
	Pivot   bool   `json:"pivot,omitempty"`
	Await   bool   `json:"await,omitempty"`
	Undo    bool   `json:"undo,omitempty"`
	Confirm bool   `json:"confirm,omitempty"`
	// AwaitTimeout is for a process whose step no longer has Await. It is NoAwaitTimeout if the wait
	// has no bound, and 0 if that is not known, because an earlier release has written the row.
	AwaitTimeout time.Duration `json:"await_timeout,omitempty"`
}

// NoAwaitTimeout is stored for a wait that has no bound.
const NoAwaitTimeout time.Duration = -1

// A Phase is which way a saga is going. The texts are stored.
type Phase string

// The phases.
const (
	Doing      Phase = "doing"
	Confirming Phase = "confirming"
	Undoing    Phase = "undoing"
	Finished   Phase = "done"
	Undone     Phase = "undone"
)

// Progress is how far a saga has come. It is stored as JSON.
type Progress struct {
	Steps []Step `json:"steps"`
	// Fingerprint identifies the first state. It is empty if an earlier release has written the row.
	Fingerprint string `json:"first,omitempty"`
	// Deadline counts from the saga's start.
	Deadline time.Duration `json:"deadline,omitempty"`
	Phase    Phase         `json:"phase"`
	// ForwardOnly is set, and stored, before the first call of a pivot or a Confirm. Neither an abort nor the deadline applies after that.
	ForwardOnly bool `json:"bound,omitempty"`
	// Pivoted is set once a pivot has succeeded.
	Pivoted bool `json:"pivoted,omitempty"`
	// Cause is why the saga is rolling back.
	Cause string `json:"cause,omitempty"`
	Position
	History []Entry `json:"history,omitempty"`
}

// A Position is the call that is next, and what has become of its attempts so far.
type Position struct {
	// At is the index of the current step.
	At int `json:"at"`
	// Calls counts the attempts that may have been made, and Errors those that have failed.
	Calls  int `json:"calls,omitempty"`
	Errors int `json:"errors,omitempty"`
	// Interruptions counts the transactions of a Local step that were cut short.
	Interruptions int `json:"cuts,omitempty"`
	// MayHaveEffect is set if an attempt may have had an effect, so that a rollback must undo this step too.
	// For a Local step, it means that the step has committed its own transaction.
	MayHaveEffect bool `json:"unknown,omitempty"`
	// WaitingSince is when the step began to wait for its signal, and Signalled is set once that signal has been seen.
	WaitingSince sqldb.Time `json:"since,omitempty"`
	Signalled    bool       `json:"signalled,omitempty"`
	// Due is the end of the retry delay.
	Due sqldb.Time `json:"due,omitempty"`
	// Stuck says why the saga needs a person, if it does.
	Stuck string `json:"stuck,omitempty"`
}

// Over reports whether the saga has ended, in either way.
func (p Progress) Over() bool { return p.Phase == Finished || p.Phase == Undone }

// RollingBack reports whether the saga has turned round. It is true of one whose rollback has ended too.
func (p Progress) RollingBack() bool { return p.Phase == Undoing || p.Phase == Undone }

// MayRollBack reports whether an abort, the deadline or a failure could still turn the saga round.
func (p Progress) MayRollBack() bool { return p.Phase == Doing && !p.ForwardOnly }

// InStep reports whether there is a current step. Otherwise the saga has ended, or has just gone through a phase.
func (p Progress) InStep() bool { return !p.Over() && p.At >= 0 && p.At < len(p.Steps) }

// Current returns the current step. InStep must be true.
func (p Progress) Current() Step { return p.Steps[p.At] }

// Action returns the function that the present phase calls of each step.
func (p Progress) Action() Action {
	switch p.Phase {
	case Doing:
		return Do
	case Confirming:
		return Confirm
	case Undoing:
		return Undo
	default:
		return ""
	}
}

// Awaiting reports whether the current step has yet to get its signal.
func (p Progress) Awaiting() bool {
	return p.Phase == Doing && p.InStep() && p.Current().Await && !p.Signalled
}

// AtPivot reports whether the next call is the Do of a pivot.
func (p Progress) AtPivot() bool {
	return p.Phase == Doing && p.InStep() && p.Current().Pivot
}

// InLocalStep reports whether there is a current step, and it is Local.
func (p Progress) InLocalStep() bool { return p.InStep() && p.Current().Local }

// CommittedItself reports whether the current step is a Local one that has committed its own transaction.
func (p Progress) CommittedItself() bool { return p.InLocalStep() && p.MayHaveEffect }

// Unaccounted reports whether a Local step has ended its own transaction under an earlier release, which did not find out
// whether that was a commit. An Undo and the lack of one may each be wrong then, so only a person can move the saga on.
func (p Progress) Unaccounted() bool {
	return p.InLocalStep() && !p.MayHaveEffect && strings.HasSuffix(p.Stuck, unaccountedText)
}

// unaccountedText is what earlier releases stored.
const unaccountedText = "it has ended Call.Tx itself, so nobody knows whether it has had its effect"

// SameCall reports whether stored already says that the call which p is at may be made.
func (p Progress) SameCall(stored Progress) bool {
	return p.Phase == stored.Phase && p.At == stored.At && p.ForwardOnly == stored.ForwardOnly
}
