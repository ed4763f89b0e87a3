package progress

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Target is how a person names a branch. Item is empty unless the step has items.
type Target struct{ Step, Item string }

func (t Target) String() string {
	if t.Item == "" {
		return fmt.Sprintf("%.100q", t.Step)
	}
	return fmt.Sprintf("%.100q, item %.100q", t.Step, t.Item)
}

// These are why a person's request changes nothing.
var (
	ErrNoSuchCall = errors.New("the branch does not have that call next")
	// ErrWouldRepeat is for a Local branch that has committed its own transaction.
	ErrWouldRepeat = errors.New("another attempt would repeat what has been committed")
)

func (p Progress) matches(id BranchID, target Target) bool {
	return p.Steps[id.Step].Name == target.Step && p.Branch(id).Item == target.Item
}

// RetryNow ends the retry delay of a branch, or of every branch if target is nil. A sleep is no retry delay.
func (p Progress) RetryNow(target *Target, operator string, now sqldb.Time) (Progress, error) {
	var refusal error
	if target != nil {
		refusal = ErrNoSuchCall
	}
	next := p
	for id, branch := range p.openCalls() {
		switch {
		case target != nil && !p.matches(id, *target):
		case p.CommittedItself(id):
			refusal = ErrWouldRepeat
		case branch.Due > now:
			due := *branch
			due.Due = 0
			next.setBranch(id, due)
			next.noteBranch(id, p.ActionOf(id), Retried, operator, now)
		case target != nil:
			return p, nil
		}
	}
	for _, step := range p.stepsAtGates() {
		stage := p.Stage(step)
		wanted := target == nil || *target == Target{Step: p.Steps[step].Name}
		if wanted && stage.Due > now {
			stage.Due = 0
			next.setStage(step, stage)
			next.noteStep(step, Do, Retried, operator, now)
		}
	}
	if next.Same(p) {
		return p, refusal
	}
	return next, nil
}

// MarkDone has the saga go on as if a branch's next call had succeeded. No call may be under way.
//
// A group that is failing at its gate has no branch to mark, and nor has a step whose ForEach is failing. Such a step is skipped.
func (p Progress) MarkDone(target Target, action Action, operator string, now sqldb.Time) (Progress, error) {
	marked := Result{Outcome: MarkedDone, Text: operator}
	for id := range p.openCalls() {
		if p.matches(id, target) && p.ActionOf(id) == action {
			return p.After(id, marked, retry.Policy{}, now), nil
		}
	}

	gates := p.stepsAtGates()
	found := slices.IndexFunc(gates, func(step int) bool { return p.Steps[step].Name == target.Step })
	if found < 0 || action != Do {
		return p, ErrNoSuchCall
	}
	step := gates[found]
	stage := p.Stage(step)
	hasOneBranch := !p.Steps[step].ForEach && !p.Steps[step].IsGroup()
	if stage.State == Undecided && hasOneBranch && target.Item == "" {
		stage = enteredStage(p.Steps[step], nil)
		p.setStage(step, stage)
	}
	for index, branch := range stage.Branches {
		if branch.Item == target.Item && branch.Status == ToDo {
			return p.After(BranchID{Step: step, Index: index}, marked, retry.Policy{}, now), nil
		}
	}

	failing := stage.Errors > 0 || stage.Stuck != ""
	if !failing || target.Item != "" {
		return p, ErrNoSuchCall
	}
	p.skip(step)
	p.noteStep(step, Do, MarkedDone, operator, now)
	return p, nil
}

// HasOtherCallsInDoubt reports whether a branch other than target is stored as started. If the saga's
// driver has died, the record of that crash must then be kept until [Progress.AfterCrash] has seen it.
func (p Progress) HasOtherCallsInDoubt(target Target) bool {
	for step := range p.Steps {
		for index, branch := range p.Stage(step).Branches {
			if branch.Started && !p.matches(BranchID{Step: step, Index: index}, target) {
				return true
			}
		}
	}
	return false
}
