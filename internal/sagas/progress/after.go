package progress

import (
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Result is how a call has ended.
type Result struct {
	Outcome Outcome
	// Text is the error, or the operator's name.
	Text string
	// Permanent is set if the error allows no further attempt.
	Permanent bool
	// Stopped is set if a stop of its process has interrupted the call, which uses no attempt.
	Stopped bool
	TxEnd   TxEnd
}

// A TxEnd says whether a Local step has ended its own transaction, which it must not do.
type TxEnd int

// The kinds of TxEnd.
const (
	TxLeftOpen TxEnd = iota
	TxRolledBack
	TxCommitted
)

// CommittedItself is the result of a Local step whose code has committed Call.Tx, which it must not do.
var CommittedItself = Result{
	Outcome: Failed,
	TxEnd:   TxCommitted,
	Text: "it has ended Call.Tx itself with a commit, perhaps by DDL, so its writes up to there stand: " +
		"finish them by hand and mark the call as done, or abort the saga",
}

const (
	// mostInterruptions is how often a Local step is cut short before that seems to be its own doing. It then waits longer and longer.
	mostInterruptions        = 5
	firstInterruptionDelay   = time.Second
	longestInterruptionDelay = 256 * time.Second

	// mostCrashes is how many crashes in a row a saga has before it is reported as stuck.
	mostCrashes = 2
)

// After returns the progress that follows the call of a branch. policy is that of the branch's step.
func (p Progress) After(id BranchID, result Result, policy retry.Policy, now sqldb.Time) Progress {
	action := p.NextAction(id)
	p.noteBranch(id, action, result.Outcome, result.Text, now)
	if result.Outcome == Succeeded || result.Outcome == MarkedDone {
		p.succeed(id)
		return p
	}

	step := p.Steps[id.Step]
	branch := p.Branch(id)
	if !result.Stopped {
		branch.Calls++
	}
	cause := p.Describe(id) + ": " + result.Text
	failedForGood := false
	switch {
	case result.TxEnd != TxLeftOpen:
		// Another attempt would do the same, and might repeat its effect, so the branch waits for a person.
		branch.Stuck = cause
		branch.Due = now.Add(retry.LongestDelay)
		branch.MayHaveEffect = branch.MayHaveEffect || result.TxEnd == TxCommitted
	case result.Outcome == Interrupted:
		branch.countInterruption(step, result, cause, now)
	case result.Outcome == Refused && !p.MustFinish(id):
		failedForGood = true
	default:
		// Only a Local step is known to have had no effect, since its transaction did not commit.
		branch.MayHaveEffect = branch.MayHaveEffect || !step.Local
		exhausted := branch.countError(result, policy, now)
		failedForGood = exhausted && action == Do && (p.MayRollBack() || p.Dispensable(id.Step))
		if exhausted && !failedForGood {
			branch.Stuck = cause
		}
	}

	p.setBranch(id, branch)
	if failedForGood {
		p.failBranch(id, cause, now)
	}
	return p
}

// NextAction returns the only call that a branch can have next, whether or not the saga wants that call.
func (p Progress) NextAction(id BranchID) Action { return p.Branch(id).Status.nextAction() }

func (s BranchStatus) nextAction() Action {
	switch s {
	case ToDo:
		return Do
	case ToUndo:
		return Undo
	default:
		return Confirm
	}
}

func (p *Progress) succeed(id BranchID) {
	branch := p.Branch(id)
	switch branch.Status {
	case ToDo:
		p.setBranch(id, branch.movedTo(Done))
		p.Pivoted = p.Pivoted || p.Steps[id.Step].Pivot
		p.ForwardOnly = p.ForwardOnly || p.Pivoted
	case ToUndo:
		p.setBranch(id, branch.movedTo(Reverted))
	default:
		p.setBranch(id, branch.movedTo(Confirmed))
	}
	// An operator's request is stored with no call of Next, and format 1 cannot say that its current step is finished.
	p.leaveIfFinished()
}

// countInterruption has the call made again at once, unless it is a Local one that keeps being cut short.
func (a *Attempts) countInterruption(step Step, result Result, cause string, now sqldb.Time) {
	if !step.Local {
		a.MayHaveEffect = true
		return
	}
	if result.Stopped {
		return
	}
	a.Interruptions++
	if a.Interruptions > mostInterruptions {
		a.Stuck = cause
		a.Due = now.Add(retry.Exponential(firstInterruptionDelay, longestInterruptionDelay, a.Interruptions-mostInterruptions-1))
	}
}

// countError begins a retry delay, and reports whether the policy is exhausted. A call that goes on even so keeps the last delay.
func (a *Attempts) countError(result Result, policy retry.Policy, now sqldb.Time) (exhausted bool) {
	a.Errors++
	if result.Permanent {
		a.Errors = max(a.Errors, len(policy.Delays)+1)
	}
	a.Due = now.Add(policy.Delay(a.Errors, 0))
	return policy.Exhausted(a.Errors)
}

// HasTakenIn reports whether the result of a call, which was made from the branch as given, is already part of the progress.
func (p Progress) HasTakenIn(id BranchID, from Branch) bool {
	branch := p.Branch(id)
	return branch.Status != from.Status || branch.Calls != from.Calls
}

// A Crash is what is known of the death of a saga's last driver.
type Crash struct {
	// Count is how many drivers in a row have died.
	Count int64
	// Committed has the Local branches that had committed their own transactions.
	Committed map[BranchID]bool
}

// CallsInDoubt returns the branches that a dead driver may have called.
func (p Progress) CallsInDoubt(w World) []BranchID {
	p = p.withSignalSeen(w)
	var ids []BranchID
	for step := range p.Steps {
		for index, branch := range p.Stage(step).Branches {
			id := BranchID{Step: step, Index: index}
			waitsForPerson := p.CommittedItself(id) || (p.Unaccounted() && branch.Due > w.Now)
			if branch.Started && !waitsForPerson {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// AfterCrash returns the progress of a saga whose driver has died.
func (p Progress) AfterCrash(crash Crash, w World) Progress {
	p = p.withSignalSeen(w)
	for _, id := range p.CallsInDoubt(w) {
		if crash.Committed[id] {
			p = p.After(id, CommittedItself, retry.Policy{}, w.Now)
			continue
		}
		if crash.Count > mostCrashes {
			branch := p.Branch(id)
			branch.Stuck = fmt.Sprintf("%s: the process that had it has died %d times in a row", p.Describe(id), crash.Count)
			p.setBranch(id, branch)
		}
		p = p.After(id, Result{Outcome: Interrupted, Text: "its process died, or lost its lock"}, retry.Policy{}, w.Now)
	}
	return p
}

// withSignalSeen is for a straight saga, whose driver may have been of an earlier release. Such a
// driver called a step as soon as it saw the signal, and a signal that is there now may have been there then.
func (p Progress) withSignalSeen(w World) Progress {
	if !p.Awaiting() || isWorkflow(p.Steps) || !w.Signalled(p.Steps[p.At].Name) {
		return p
	}
	p.await(p.At, w)
	if !p.AtPivot() || p.ForwardOnly {
		p.start(BranchID{Step: p.At})
	}
	return p
}

// Awaiting reports whether the current step has been entered, and has yet to get its signal.
func (p Progress) Awaiting() bool {
	if p.Phase != Doing || !p.InStep() {
		return false
	}
	stage := p.Stage(p.At)
	return stage.State == Entered && p.Steps[p.At].Await && !stage.Signalled
}
