// Package progress is a saga's state machine. Its functions do no I/O, read no clock, and change nothing that their caller has.
//
// A saga goes through its steps in phases:
//
//	Doing ──▶ Confirming ──▶ Finished
//	  │
//	  └─────▶ Undoing ─────▶ Undone
//
// What has become of one step is its [Stage]. A step first passes its gate, which is its decision, its sleep and its signal. Its
// calls are then made for each [Branch]. A step has one branch, or one for each item. A group has none, but its children have.
//
// A driver alternates between two transitions. [Progress.Next] says which calls to make, or how long to wait, and
// [Progress.After] takes in the result of one call. A driver that takes over from a dead one begins with [Progress.AfterCrash].
//
// The one rule for a driver is that it makes no call until the progress that Next has returned is stored.
// So after a crash, the branches that are stored as started are the only ones whose outcomes are unknown.
//
//   - stage.go has stages and branches, and history.go the record of what has happened to them.
//   - next.go moves from step to step, gate.go takes a step through its gate, and calls.go chooses the calls to make.
//   - after.go takes in results and crashes, giveup.go has what follows a failure for good, and operator.go a person's requests.
//   - outline.go sums a saga up. format.go, format_straight.go and format_workflow.go have the stored forms.
package progress

import (
	"slices"
	"time"
)

// A Step is what a saga keeps of a step that it started with. The code is found by the name.
// The order of the first four fields is part of the stored format: see [AwaitPatterns].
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

	If        bool `json:"if,omitempty"`
	NotBefore bool `json:"not_before,omitempty"`
	ForEach   bool `json:"for_each,omitempty"`
	Optional  bool `json:"optional,omitempty"`
	// Children is the number of a group's children, which follow the group in the list of steps. Each of them has Child set.
	Children int  `json:"children,omitempty"`
	Child    bool `json:"child,omitempty"`
}

// NoAwaitTimeout is stored for a wait that has no bound.
const NoAwaitTimeout time.Duration = -1

// IsGroup reports whether the step has children in place of calls.
func (s Step) IsGroup() bool { return s.Children > 0 }

// NeedsDecision reports whether the step has code that is to be asked when the saga reaches the step.
func (s Step) NeedsDecision() bool { return s.If || s.NotBefore || s.ForEach }

// SharesState reports whether other calls may run beside the step's own.
func (s Step) SharesState() bool { return s.ForEach || s.Child }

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

// A Course is the part of a saga's progress that is about the saga as a whole. Both formats store it under the same keys.
type Course struct {
	// Fingerprint identifies the first state. It is empty if an earlier release has written the row.
	Fingerprint string `json:"first,omitempty"`
	// Trace is that of the request which has started the saga, if tracing was on. An earlier release does not keep it.
	Trace string `json:"trace,omitempty"`
	// Deadline counts from the saga's start.
	Deadline time.Duration `json:"deadline,omitempty"`
	Phase    Phase         `json:"phase"`
	// ForwardOnly is set, and stored, before the first call of a pivot or a Confirm. Neither an abort nor the deadline applies after that.
	ForwardOnly bool `json:"bound,omitempty"`
	// Pivoted is set once a pivot has succeeded.
	Pivoted bool `json:"pivoted,omitempty"`
	// Cause is why the saga is rolling back. While the phase is still Doing, the saga is waiting for its other branches to return.
	Cause string `json:"cause,omitempty"`
	// At is the index of the current step, which is never a group's child. It is out of range once a phase has been through every step.
	At int `json:"at"`
}

// Progress is how far a saga has come. Copies of a Progress share their slices and what those point to, so nothing is changed in place.
type Progress struct {
	Steps []Step
	Course
	// History has the entries of everything but items, which keep their own.
	History []Entry

	// stages is by step. It has nil for a step to which nothing has happened.
	stages []*Stage
	// storedOutline is set while the branches of items have yet to be read: see [Progress.WithItems].
	storedOutline *Outline
}

// New returns the progress of a saga that is about to start.
func New(steps []Step, fingerprint string, deadline time.Duration) Progress {
	return Progress{
		Steps:  steps,
		Course: Course{Fingerprint: fingerprint, Deadline: deadline, Phase: Doing},
		stages: make([]*Stage, len(steps)),
	}
}

// Over reports whether the saga has ended, in either way.
func (p Progress) Over() bool { return p.Phase == Finished || p.Phase == Undone }

// RollingBack reports whether the saga has turned round, or is certain to. It is true of one whose rollback has ended too.
func (p Progress) RollingBack() bool { return p.Cause != "" }

// MayRollBack reports whether an abort, the deadline or a failure could still turn the saga round.
func (p Progress) MayRollBack() bool { return p.Phase == Doing && !p.ForwardOnly }

// InStep reports whether there is a current step. Otherwise the saga has ended, or has just gone through a phase.
func (p Progress) InStep() bool { return !p.Over() && p.At >= 0 && p.At < len(p.Steps) }

// AtPivot reports whether the saga is going forward, and its current step is a pivot.
func (p Progress) AtPivot() bool {
	return p.Phase == Doing && p.InStep() && p.Steps[p.At].Pivot
}

// Same reports whether no transition has changed anything since p was derived from earlier.
func (p Progress) Same(earlier Progress) bool {
	return p.Course == earlier.Course && slices.Equal(p.stages, earlier.stages) && slices.Equal(p.Steps, earlier.Steps)
}

// Top returns the group of a child, and any other step itself.
func (p Progress) Top(step int) int {
	for step > 0 && p.Steps[step].Child {
		step--
	}
	return step
}

// end returns the index that follows a step and its children.
func (p Progress) end(step int) int { return step + 1 + p.Steps[step].Children }
