package progress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Stage is what has become of one step.
type Stage struct {
	State StageState `json:"state,omitempty"`
	// Attempts are those at the step's decision. Stuck also tells of a signal that has not come in time.
	Attempts
	// Wake is the end of the step's sleep. It is 0 once the step has woken.
	Wake sqldb.Time `json:"wake,omitempty"`
	// WaitingSince is when the step began to wait for its signal, and Signalled is set once that signal has been seen.
	WaitingSince sqldb.Time `json:"since,omitempty"`
	Signalled    bool       `json:"signalled,omitempty"`
	// Items is the number of the step's items.
	Items    int       `json:"items,omitempty"`
	Branches []*Branch `json:"branches,omitempty"`
}

// A StageState says whether a step is to have its calls made. The texts are stored.
type StageState string

// The states of a stage.
const (
	// Undecided is a step that the saga has not reached, or whose decision has failed so far.
	Undecided StageState = ""
	// Entered is a step that is to be done.
	Entered StageState = "entered"
	// PassedOver is a step whose If was false, or whose list of items was empty.
	PassedOver StageState = "skipped"
	// Dropping is an optional group that has failed, and waits for its other branches to return.
	Dropping StageState = "dropping"
	// Dropped is an optional step that the saga has gone on without, or a child of such a group.
	Dropped StageState = "dropped"
)

// A Branch is one series of calls that share a key: a Do, and then perhaps an Undo or a Confirm.
type Branch struct {
	// Item is stored in a column of its own, since JSON cannot hold every string.
	Item   string       `json:"-"`
	Status BranchStatus `json:"status,omitempty"`
	// Started means that the branch's next call may have been made. It is stored before the first attempt, and stays through the retries.
	Started bool `json:"started,omitempty"`
	// Attempts are those at the branch's next call.
	Attempts
	// History is kept here only for an item.
	History []Entry `json:"history,omitempty"`
}

// A BranchStatus is how far a branch has come. The texts are stored.
type BranchStatus string

// The statuses of a branch.
const (
	ToDo      BranchStatus = ""
	Done      BranchStatus = "done"
	Confirmed BranchStatus = "confirmed"
	ToUndo    BranchStatus = "undoing"
	Reverted  BranchStatus = "undone"
	// Abandoned is a branch whose Do has not succeeded and never will, and that has nothing to undo.
	Abandoned BranchStatus = "abandoned"
)

// Attempts is what has become of the attempts at one call so far.
type Attempts struct {
	// Calls counts the attempts that may have been made, and Errors those that have failed.
	Calls  int `json:"calls,omitempty"`
	Errors int `json:"errors,omitempty"`
	// Interruptions counts the transactions of a Local step that were cut short.
	Interruptions int `json:"cuts,omitempty"`
	// MayHaveEffect is set if an attempt may have had an effect, so that a rollback must undo this branch too.
	// For a Local step, it means that the step has committed its own transaction.
	MayHaveEffect bool `json:"unknown,omitempty"`
	// Due is the end of the retry delay.
	Due sqldb.Time `json:"due,omitempty"`
	// Stuck says why the call needs a person, if it does.
	Stuck string `json:"stuck,omitempty"`
}

// A BranchID names a branch by the index of its step, and by its own index in that step.
type BranchID struct{ Step, Index int }

// Stage returns what has become of a step. The caller must not change the branches.
func (p Progress) Stage(step int) Stage {
	if p.stages[step] == nil {
		return Stage{}
	}
	return *p.stages[step]
}

// Branch returns a branch of a step that has been entered.
func (p Progress) Branch(id BranchID) Branch { return *p.stages[id.Step].Branches[id.Index] }

func (p *Progress) setStage(step int, stage Stage) {
	p.stages = slices.Clone(p.stages)
	p.stages[step] = &stage
}

func (p *Progress) setBranch(id BranchID, branch Branch) {
	stage := p.Stage(id.Step)
	stage.Branches = slices.Clone(stage.Branches)
	stage.Branches[id.Index] = &branch
	p.setStage(id.Step, stage)
}

// movedTo returns the branch with another status, and so with no attempts at its next call.
func (b Branch) movedTo(status BranchStatus) Branch {
	return Branch{Item: b.Item, Status: status, History: b.History}
}

// Key returns a text for a branch that no other branch of the saga has. It is part of Call.Key, so it must never change.
func (p Progress) Key(id BranchID) string {
	if p.Steps[id.Step].ForEach {
		return fmt.Sprint(id.Step+1, "-", id.Index+1)
	}
	return fmt.Sprint(id.Step + 1)
}

// Describe names a branch in a message.
func (p Progress) Describe(id BranchID) string {
	if p.Steps[id.Step].ForEach {
		return fmt.Sprintf("%s, item %.100q", p.describeStep(id.Step), p.Branch(id).Item)
	}
	return p.describeStep(id.Step)
}

func (p Progress) describeStep(step int) string { return fmt.Sprintf("step %q", p.Steps[step].Name) }

// CommittedItself reports whether a branch is a Local one that has committed its own transaction.
func (p Progress) CommittedItself(id BranchID) bool {
	return p.Steps[id.Step].Local && p.Branch(id).MayHaveEffect
}

// Unaccounted reports whether the current step is a Local one that has ended its own transaction under an earlier release, which did
// not find out whether that was a commit. An Undo and the lack of one may each be wrong then, so only a person can move the saga on.
func (p Progress) Unaccounted() bool {
	if !p.InStep() || !p.Steps[p.At].Local || len(p.Stage(p.At).Branches) != 1 {
		return false
	}
	branch := p.Branch(BranchID{Step: p.At})
	return !branch.MayHaveEffect && strings.HasSuffix(branch.Stuck, unaccountedText)
}

// unaccountedText is what earlier releases stored.
const unaccountedText = "it has ended Call.Tx itself, so nobody knows whether it has had its effect"
