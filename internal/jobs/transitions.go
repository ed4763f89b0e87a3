package jobs

import (
	"bytes"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// This file has every rule for how a run's row may change, as pure functions.

// maxTakeovers is how often a run is taken over from a runner that died.
// The limit keeps a run that kills its runner from killing the whole fleet.
const maxTakeovers = 3

// A RunRequest names a run, and has one caller's terms for it.
type RunRequest struct {
	Key storage.RunKey
	// Scheduled is the tick, or 0 if the run is not a tick's.
	Scheduled sqldb.Time
	// Request is the hash of an idempotent request.
	Request    []byte
	Owner      string
	Retries    int
	AtMostOnce bool
}

func (r RunRequest) idempotent() bool { return r.Key.Job.Space == storage.Idempotency }

// Forgotten reports whether a run has no row, or only one that has expired and awaits the reaper.
// A tick's row counts until it is reaped, since only then does the job's catch-up floor keep the tick from running again.
func Forgotten(row storage.Run) bool {
	if !row.Exists() {
		return true
	}
	isTick := row.Scheduled != 0
	return row.State.Final() && row.Expired && !isTick
}

// hasFinalResult reports whether a run has succeeded or failed for good, and is still remembered.
func hasFinalResult(row storage.Run) bool { return row.State.Final() && !Forgotten(row) }

// Answer reports whether the row settles the request, so that no attempt is to start. If so, err is the caller's error.
func (r RunRequest) Answer(row storage.Run) (settled bool, err error) {
	switch {
	case Forgotten(row):
		return false, nil
	case !bytes.Equal(row.Request, r.Request):
		return true, errs.ErrKeyReused
	case row.State == storage.Failed:
		return true, fmt.Errorf("%w: %q", errs.ErrRunFailed, row.Failure)
	}
	return row.State.Final(), nil
}

// Start returns the write that the holder of the job's lock makes to a row that does not settle its
// request. The row becomes running under the holder's fence, or failed if the run may not start again.
func (r RunRequest) Start(row storage.Run, fence int64) storage.Transition {
	isNew := Forgotten(row)
	next := row
	if isNew {
		next = storage.Run{RunKey: r.Key, Scheduled: r.Scheduled, Request: r.Request}
	}
	next.Fence = fence
	next.AtMostOnce = next.AtMostOnce || r.AtMostOnce
	if row.State == storage.Running {
		next.Crashes++ // the caller has the lock, so the row's runner has died or lost it
	}

	switch {
	case next.AtMostOnce && !isNew && !isRevived(row):
		next.State = storage.Failed
		next.Failure = "it did not finish, and may start only once"
	case next.Crashes > maxTakeovers && !r.idempotent():
		next.State = storage.Failed
		next.Failure = fmt.Sprintf("its runner died or lost the lock %d times", next.Crashes)
	default:
		next.State = storage.Running
		next.Owner = r.Owner
		if row.State != storage.Interrupted { // resuming uses no attempt
			next.Attempts++
		}
	}
	return storage.Transition{From: row, To: next}
}

// UndoStart returns the write that undoes a start whose function was never called.
func UndoStart(start storage.Transition) storage.Transition {
	// A forgotten row is deleted, because writing it back would have it remembered anew.
	return storage.Transition{From: start.To, To: start.From, Delete: Forgotten(start.From)}
}

// An Ending is how an attempt ended while its runner still had the lock. A runner that has
// lost the lock writes nothing: the next holder finds the run still running, and takes it over.
type Ending int

// The endings.
const (
	// Done means that the work is done.
	Done Ending = iota
	// Errored means that the work failed, or ran out of time. It may be retried.
	Errored
	// Stopped means that the work was stopped from outside.
	Stopped
	// FailedPermanently means that the work failed, and must not be tried again.
	FailedPermanently
)

// Finish returns the write that records an attempt's ending. It stores result if the ending is Done, and otherwise failure.
func (r RunRequest) Finish(running storage.Run, ending Ending, result []byte, failure string) storage.Transition {
	next := running
	next.Failure = check.Clip(failure, check.MaxNote)

	switch {
	case ending == Done:
		next.State = storage.Succeeded
		next.Result = result
		next.Failure = ""
	case ending == FailedPermanently || running.AtMostOnce:
		next.State = storage.Failed
	case r.idempotent():
		// An idempotency key does not remember an error, so that the next caller starts afresh.
		return storage.Transition{From: running, Delete: true}
	case ending == Stopped:
		next.State = storage.Interrupted
	case running.Failures < r.Retries:
		next.State = storage.Retrying
		next.Failures++
	default:
		next.State = storage.Failed
		next.Failures++
	}
	return storage.Transition{From: running, To: next}
}

// Revive returns the write for an operator's retry of a run that has no runner.
// The run is due at once, and has all of its retries and takeovers again.
func Revive(row storage.Run) storage.Transition {
	next := row
	next.State = storage.Retrying
	next.Failures = 0
	next.Crashes = 0
	next.AtMostOnce = false

	// In data of format 1, the runs that the command line made have their tick only in their name.
	if tick, ok := tickOf(row.Run); ok && row.Scheduled == 0 {
		next.Scheduled = tick
	}
	return storage.Transition{From: row, To: next}
}

// isRevived reports whether a row is as Revive left it. Any other row that is retrying has a failure.
func isRevived(row storage.Run) bool { return row.State == storage.Retrying && row.Failures == 0 }

// tickOf returns the tick that a run is named for. It reports false if the name is not a tick's.
func tickOf(run string) (tick sqldb.Time, ok bool) {
	at, err := time.Parse(time.RFC3339, run)
	if err != nil || at.Unix() <= 0 || cronspec.RunName(at) != run {
		return 0, false
	}
	return dbTime(at), true
}

// dbTime returns a time in the form in which it is stored.
func dbTime(t time.Time) sqldb.Time { return sqldb.Time(t.UnixMicro()) }
