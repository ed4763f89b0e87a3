package saga

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sagas/progress"
)

// A StepStatus is how far a step or a branch has come. More may be added.
type StepStatus string

// The statuses of a step.
const (
	// StepPending has not been started, or was never reached.
	StepPending  StepStatus = "pending"
	StepSkipped  StepStatus = "skipped"
	StepSleeping StepStatus = "sleeping"
	StepAwaiting StepStatus = "awaiting"
	// StepDoing, StepConfirming and StepUndoing have a call under way, or are waiting to make it.
	StepDoing      StepStatus = "doing"
	StepConfirming StepStatus = "confirming"
	StepUndoing    StepStatus = "undoing"
	// StepStuck needs a person.
	StepStuck     StepStatus = "stuck"
	StepDone      StepStatus = "done"
	StepConfirmed StepStatus = "confirmed"
	StepUndone    StepStatus = "undone"
	// StepGivenUp has not succeeded and never will, and had nothing to undo.
	StepGivenUp StepStatus = "given up"
)

// summaryOrder says which status a step with branches shows: the first that any of its branches has.
var summaryOrder = []StepStatus{
	StepStuck, StepUndoing, StepConfirming, StepDoing, StepAwaiting, StepSleeping,
	StepPending, StepDone, StepConfirmed, StepUndone, StepGivenUp, StepSkipped,
}

// A StepInfo is a step, a group's child or an item.
type StepInfo struct {
	// Step is the step's name. For an item it is that of the item's step, and IsItem is set.
	Step   string
	Item   string
	IsItem bool
	Status StepStatus
	// Action is the latest call or wait. Attempts counts those at it that have ended, and Error is the last that did not succeed.
	Action   Action
	Attempts int
	Error    string
	// Next is when the sleep or the retry delay ends.
	Next time.Time
	// Branches are a group's children, or a step's items.
	Branches []StepInfo
}

// Steps returns a saga's steps as a tree, with what has become of each branch.
func (i *Inspector) Steps(ctx context.Context, name, id string) ([]StepInfo, error) {
	status, err := i.client.Status(ctx, name, id)
	if err != nil {
		return nil, err
	}
	p := status.Row.Progress
	var steps []StepInfo
	for index, step := range p.Steps {
		if !step.Child {
			steps = append(steps, stepInfoOf(p, index))
		}
	}
	return steps, nil
}

func stepInfoOf(p progress.Progress, index int) StepInfo {
	step := p.Steps[index]
	stage := p.Stage(index)
	info := StepInfo{Step: step.Name}
	info.setAttempts(p.HistoryOf(index))

	for child := index + 1; child <= index+step.Children; child++ {
		info.Branches = append(info.Branches, stepInfoOf(p, child))
	}
	for place, branch := range stage.Branches {
		id := progress.BranchID{Step: index, Index: place}
		if !step.ForEach {
			info.setBranch(p, id)
			continue
		}
		item := StepInfo{Step: step.Name, Item: branch.Item, IsItem: true}
		item.setAttempts(branch.History)
		item.setBranch(p, id)
		info.Branches = append(info.Branches, item)
	}

	switch wait := p.WaitAt(index); {
	case wait != "":
		info.setWait(wait, stage)
	case stage.State == progress.PassedOver:
		info.Status = StepSkipped
	case len(info.Branches) > 0:
		info.Status = summaryOf(info.Branches)
	case info.Status != "":
	case stage.State == progress.Dropped || info.Error != "":
		info.Status = StepGivenUp
	default:
		info.Status = StepPending
	}
	return info
}

// setAttempts takes what it can from the history of one step or item.
func (s *StepInfo) setAttempts(history []progress.Entry) {
	s.Error = progress.LastFailure(history)
	for _, entry := range history {
		s.setAction(Action(entry.Action))
		if entry.IsAttempt() {
			s.Attempts += entry.Attempts
		}
	}
}

func (s *StepInfo) setAction(action Action) {
	if action != s.Action {
		s.Action = action
		s.Attempts = 0
	}
}

var (
	statusByAction = map[progress.Action]StepStatus{
		progress.Sleep:   StepSleeping,
		progress.Await:   StepAwaiting,
		progress.Do:      StepDoing,
		progress.Confirm: StepConfirming,
		progress.Undo:    StepUndoing,
	}
	statusAtRest = map[progress.BranchStatus]StepStatus{
		progress.ToDo:      StepPending,
		progress.Done:      StepDone,
		progress.Confirmed: StepConfirmed,
		progress.Reverted:  StepUndone,
		progress.Abandoned: StepGivenUp,
	}
)

func (s *StepInfo) setBranch(p progress.Progress, id progress.BranchID) {
	branch := p.Branch(id)
	action := p.ActionOf(id)
	awaitsItsTurn := action == progress.Do && !branch.Started
	if action == "" || awaitsItsTurn {
		s.Status = statusAtRest[branch.Status]
		return
	}
	s.setAction(Action(action))
	s.Status = statusByAction[action]
	s.Next = branch.Due.UTC()
	if branch.Stuck != "" {
		s.Status = StepStuck
	}
}

// setWait is for a step that has yet to come to its calls.
func (s *StepInfo) setWait(wait progress.Action, stage progress.Stage) {
	s.setAction(Action(wait))
	s.Status = statusByAction[wait]
	s.Next = max(stage.Wake, stage.Due).UTC()
	if stage.Stuck != "" {
		s.Status = StepStuck
	}
}

func summaryOf(branches []StepInfo) StepStatus {
	has := map[StepStatus]bool{}
	for _, branch := range branches {
		has[branch.Status] = true
	}
	for _, status := range summaryOrder {
		if has[status] {
			return status
		}
	}
	return StepPending
}

// RetryBranch is [Inspector.Retry] for one branch, which is a group's child or an item. item is empty if the step has no ForEach.
// It gives [dblock.ErrConflict] if that branch needs no call.
func (i *Inspector) RetryBranch(ctx context.Context, name, id, step, item string) error {
	return i.client.Retry(ctx, name, id, &progress.Target{Step: step, Item: item})
}

// MarkBranchDone is [Inspector.MarkDone] for one branch, which is named as for [Inspector.RetryBranch].
func (i *Inspector) MarkBranchDone(ctx context.Context, name, id, step, item string, action Action) error {
	return i.client.MarkDone(ctx, name, id, progress.Target{Step: step, Item: item}, progress.Action(action))
}
