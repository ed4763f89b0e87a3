// Package jobs makes runs happen once, and schedules them. docs/jobs.md draws a run's states.
//
// This file has every rule for how a run's row may change, as pure functions.
// The rest of the package reads rows, takes locks, and writes what those return.
package jobs

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// maxTakeovers keeps a run that kills its runner from killing the whole fleet.
const maxTakeovers = 3

// The pause before a retry doubles from the first to the last.
const firstPause, lastPause = 100 * time.Millisecond, 30 * time.Second

// A RunRequest is one caller's terms for a run.
type RunRequest struct {
	Key        storage.RunKey
	Scheduled  sqldb.Time
	Request    []byte // the hash of an idempotent request
	Owner      string
	Retries    int
	AtMostOnce bool
}

func (w RunRequest) idempotent() bool { return w.Key.Job.Space == storage.Idempotency }

// Forgotten reports whether the row is absent, or is only waiting for the
// reaper. A tick's row counts until then, when the job's catch-up floor takes over.
func Forgotten(row storage.Run) bool {
	return !row.Exists() || row.State.Final() && row.Expired && row.Scheduled == 0
}

// Answer reports whether the row settles the wish, so that nothing is to start, and with what error.
func (w RunRequest) Answer(row storage.Run) (settled bool, err error) {
	switch {
	case Forgotten(row):
		return false, nil
	case !bytes.Equal(row.Request, w.Request):
		return true, errs.ErrKeyReused
	case row.State == storage.Failed:
		return true, fmt.Errorf("%w: %q", errs.ErrRunFailed, row.Failure)
	}
	return row.State.Final(), nil
}

// Start returns what the holder of the job's lock makes of a row that does not
// settle its wish: a running one, or a failed one if the run may not start again.
func (w RunRequest) Start(row storage.Run, fence int64) storage.Transition {
	next, first := row, Forgotten(row)
	if first {
		next = storage.Run{RunKey: w.Key, Scheduled: w.Scheduled, Request: w.Request}
	}
	next.Fence, next.AtMostOnce = fence, next.AtMostOnce || w.AtMostOnce
	if row.State == storage.Running {
		next.Crashes++ // its runner no longer has the lock
	}
	switch {
	case !first && next.AtMostOnce && !revived(row):
		next.State, next.Failure = storage.Failed, "it did not finish, and may start only once"
	case next.Crashes > maxTakeovers && !w.idempotent():
		next.State, next.Failure = storage.Failed, fmt.Sprintf("its runner died or lost the lock %d times", next.Crashes)
	default:
		next.State, next.Owner = storage.Running, w.Owner
		if row.State != storage.Interrupted {
			next.Attempts++
		}
	}
	return storage.Transition{From: row, To: next}
}

// RetryDelayLeft returns how long a row, as it was read, must still be left before it starts again. It
// comes from the row alone, so every caller keeps the same pause, on the database's clock.
func RetryDelayLeft(row storage.Run) time.Duration {
	if row.State != storage.Retrying || revived(row) {
		return 0
	}
	longest := min(firstPause<<min(row.Failures-1, 16), lastPause)
	return max(row.Finished.Add(longest-spread(longest/2, row.Job.Text, row.Fence)).Sub(row.Now), 0)
}

// spread returns a time below d that looks random, but is the same everywhere for one name and number.
func spread(d time.Duration, name string, n int64) time.Duration {
	if d <= 0 {
		return 0
	}
	sum := sha256.Sum256(fmt.Append(nil, n, " ", name))
	return time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(d))
}

// Revive returns what an operator's retry makes of a row that has no runner: a run that is due, with its retries and takeovers whole.
func Revive(row storage.Run) storage.Transition {
	next := row
	next.State, next.Failures, next.Crashes, next.AtMostOnce = storage.Retrying, 0, 0, false
	if tick, ok := tickOf(row.Run); ok && row.Scheduled == 0 {
		next.Scheduled = tick // in data of format 1, the command line's runs have none
	}
	return storage.Transition{From: row, To: next}
}

func revived(row storage.Run) bool { return row.State == storage.Retrying && row.Failures == 0 }

// tickOf returns the tick that a run is named for, if it is.
func tickOf(run string) (sqldb.Time, bool) {
	at, err := time.Parse(time.RFC3339, run)
	return sqldb.Time(at.UnixMicro()), err == nil && at.Unix() > 0 && cronspec.RunName(at) == run
}

// TakeBack undoes a start whose function was never called.
func TakeBack(start storage.Transition) storage.Transition {
	// Writing a forgotten row back would have it kept anew.
	return storage.Transition{From: start.To, To: start.From, Delete: Forgotten(start.From)}
}

// An Ending is how an attempt ended while its runner still had the lock. A runner
// that has lost the lock writes nothing: the next holder finds the run running, and takes over.
type Ending int

// The endings.
const (
	// Done: the work is done.
	Done Ending = iota
	// Errored: the work failed, or ran out of time.
	Errored
	// Stopped: the work was stopped from outside.
	Stopped
	// Hopeless: the work failed, and must not be tried again.
	Hopeless
)

// Finish returns what an ending makes of a running row. result is for Done, and failure for the others.
func (w RunRequest) Finish(running storage.Run, ending Ending, result []byte, failure string) storage.Transition {
	next := running
	next.Failure = check.Clip(failure, check.MaxNote)
	switch {
	case ending == Done:
		next.State, next.Result, next.Failure = storage.Succeeded, result, ""
	case ending == Hopeless, running.AtMostOnce:
		next.State = storage.Failed
	case w.idempotent(): // its errors are not stored
		return storage.Transition{From: running, Delete: true}
	case ending == Stopped:
		next.State = storage.Interrupted
	case running.Failures < w.Retries:
		next.State, next.Failures = storage.Retrying, running.Failures+1
	default:
		next.State, next.Failures = storage.Failed, running.Failures+1
	}
	return storage.Transition{From: running, To: next}
}
