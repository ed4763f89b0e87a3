package queue

import (
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
)

// A Policy says what follows an attempt that has not succeeded.
type Policy struct {
	// Retry has the delays between attempts. Once it is exhausted, the row becomes a dead letter.
	Retry retry.Policy
	// Endless goes on at the last delay instead, unless the error is permanent or the handler has panicked.
	Endless bool
	// IsolateSuspects puts the rows that were in a crash on trial, to find the one that kills its process: see suspects.go.
	// Without it, no crash makes a row a dead letter.
	IsolateSuspects bool
	// KeepPayloads has a row that is done keep its payload.
	KeepPayloads bool
}

const crashText = "the process that had it died, or lost its lock"

// Where suspects are not isolated, a row is recovered at once after its first crashes. After that
// it waits longer and longer, so that work which kills its process cannot keep a whole fleet down.
const (
	crashesWithoutDelay = 2
	firstCrashDelay     = time.Second
	longestCrashDelay   = 256 * time.Second
)

// decide returns what is to become of a running row after an attempt. It is a pure function, so the caller draws random, from 0 to 1.
func (p Policy) decide(row store.Row, attempt result, random float64) store.Change {
	// A handler's committed transaction outweighs whatever came after it.
	if row.Completed || attempt.ending == succeeded {
		return store.Change{Action: store.Finish, Attempts: row.Attempts, Code: attempt.Code, KeepPayload: p.KeepPayloads}
	}

	change := store.Change{Attempts: row.Attempts, Crashes: row.Crashes}
	if row.Solo == store.OwnBatch {
		change.Solo = store.OwnBatch
	}
	switch attempt.ending {
	case interrupted:
		change.Action = store.Release
		change.Attempts--
		return change
	case snoozed:
		change.Action = store.Snooze
		change.Attempts--
		change.Crashes = row.Survived().Crashes
		change.Delay, _ = snoozeOf(attempt.Err)
		return change
	case crashed:
		return p.afterCrash(row, change, random)
	default:
		return p.afterFailure(row, attempt, change, random)
	}
}

func (p Policy) afterFailure(row store.Row, attempt result, change store.Change, random float64) store.Change {
	change.Crashes = row.Survived().Crashes
	change.Failure = optin.ErrorText(attempt.Err)
	change.Code = attempt.Code

	permanent := errs.IsPermanent(attempt.Err)
	usesAttempts := !p.Endless || attempt.panicked
	switch {
	case attempt.batched && (permanent || attempt.panicked):
		// Any row of the batch may be to blame, so each is tried again at once, by itself.
		change.Action = store.Retry
		change.Solo = store.OwnBatch
	case permanent, usesAttempts && p.Retry.Exhausted(int(row.Attempts)):
		change.Action = store.GiveUp
	default:
		change.Action = store.Retry
		change.Delay = p.Retry.DelayAfter(attempt.Err, int(row.Attempts), random)
	}
	return change
}

// failuresAfterCrash returns how much of the retry policy a row has used up, if its latest attempt has ended in a crash.
func (p Policy) failuresAfterCrash(attempts, crashes int64) int {
	if p.Endless { // errors use up no attempts there, so only the crashes count
		return int(crashes)
	}
	return int(attempts)
}

// afterCrash delays a row only if it was on trial, and gives it up only if it was running alone.
func (p Policy) afterCrash(row store.Row, change store.Change, random float64) store.Change {
	change.Crashes = row.Recovered().Crashes
	change.Failure = crashText

	failures := p.failuresAfterCrash(row.Attempts, change.Crashes)
	switch {
	case row.Solo == store.Alone && p.Retry.Exhausted(failures):
		change.Action = store.GiveUp
	case row.Solo == store.Alone, row.Solo == store.OnTrial:
		change.Action = store.Retry
		change.Delay = p.Retry.Delay(failures, random)
	case !p.IsolateSuspects && change.Crashes > crashesWithoutDelay:
		change.Action = store.Retry
		change.Delay = retry.Exponential(firstCrashDelay, longestCrashDelay, int(change.Crashes)-crashesWithoutDelay-1)
	default:
		change.Action = store.Release
	}
	return change
}
