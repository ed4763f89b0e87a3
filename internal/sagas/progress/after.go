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

// After returns the progress that follows the current call. policy is that of the current step.
func (p Progress) After(result Result, policy retry.Policy, now sqldb.Time) Progress {
	if !result.Stopped {
		p.Calls++
	}
	p = p.note(p.Action(), result.Outcome, result.Text, now)
	cause := fmt.Sprintf("step %q: %s", p.Current().Name, result.Text)

	// A pivot's refusal is final, so the saga can still turn round at its first pivot.
	refusalRollsBack := p.MayRollBack() || (p.AtPivot() && !p.Pivoted)
	switch {
	case result.Outcome == Succeeded, result.Outcome == MarkedDone:
		p.Pivoted = p.Pivoted || p.AtPivot()
		p.ForwardOnly = p.ForwardOnly || p.Pivoted
		return p.advance()
	case result.TxEnd != TxLeftOpen:
		// Another attempt would do the same, and might repeat its effect, so the saga waits for a person.
		p.Stuck = cause
		p.Due = now.Add(retry.LongestDelay)
		p.MayHaveEffect = p.MayHaveEffect || result.TxEnd == TxCommitted
		return p
	case result.Outcome == Interrupted:
		return p.afterInterruption(result, cause, now)
	case result.Outcome == Refused && refusalRollsBack:
		return p.rollBack(cause, now)
	default:
		return p.afterError(result, policy, cause, now)
	}
}

// afterInterruption has the call made again at once. Only a Local step is known to have had no effect, since its transaction did not commit.
func (p Progress) afterInterruption(result Result, cause string, now sqldb.Time) Progress {
	if !p.Current().Local {
		p.MayHaveEffect = true
		return p
	}
	if result.Stopped {
		return p
	}
	p.Interruptions++
	if p.Interruptions > mostInterruptions {
		p.Stuck = cause
		p.Due = now.Add(retry.Exponential(firstInterruptionDelay, longestInterruptionDelay, p.Interruptions-mostInterruptions-1))
	}
	return p
}

// afterError has the call made again after a delay. Once the policy is exhausted the saga rolls back.
// If it cannot, it is reported as stuck, and goes on at the last delay.
func (p Progress) afterError(result Result, policy retry.Policy, cause string, now sqldb.Time) Progress {
	p.Errors++
	if result.Permanent {
		p.Errors = max(p.Errors, len(policy.Delays)+1)
	}
	if !p.Current().Local {
		p.MayHaveEffect = true
	}
	if policy.Exhausted(p.Errors) {
		if p.MayRollBack() {
			return p.rollBack(cause, now)
		}
		p.Stuck = cause
	}
	p.Due = now.Add(policy.Delay(p.Errors, 0))
	return p
}

// A Crash is what is known of the death of a saga's last driver.
type Crash struct {
	// Count is how many drivers in a row have died.
	Count int64
	// Committed is set if the driver's Local step had committed its own transaction.
	Committed bool
}

// AfterCrash returns the progress of a saga whose driver has died, and may have made the current call.
func (p Progress) AfterCrash(crash Crash, w World) Progress {
	// A signal that is there now may have been there then.
	if p.Awaiting() && w.Signalled(p.Current().Name) {
		p, _ = p.await(w)
	}
	if !p.mayHaveBeenCalled(w.Now) {
		return p
	}
	if crash.Committed {
		return p.After(CommittedItself, retry.Policy{}, w.Now)
	}
	if crash.Count > mostCrashes {
		p.Stuck = fmt.Sprintf("step %q: the process that had it has died %d times in a row", p.Current().Name, crash.Count)
	}
	return p.After(Result{Outcome: Interrupted, Text: "its process died, or lost its lock"}, retry.Policy{}, w.Now)
}

// mayHaveBeenCalled reports whether a driver could have made the current call without another write.
func (p Progress) mayHaveBeenCalled(now sqldb.Time) bool {
	if !p.InStep() || p.Awaiting() {
		return false
	}
	needsWriteFirst := p.AtPivot() && !p.ForwardOnly
	waitsForPerson := p.CommittedItself() || (p.Unaccounted() && p.Due > now)
	return !needsWriteFirst && !waitsForPerson
}

// RetryNow returns the progress after an operator has ended the retry delay.
func (p Progress) RetryNow(operator string, now sqldb.Time) Progress {
	p = p.note(p.Action(), Retried, operator, now)
	p.Due = 0
	return p
}
