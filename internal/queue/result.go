package queue

import (
	"time"

	"github.com/dblock/dblock/internal/queue/store"
)

// An ending is the way in which an attempt has ended.
type ending int

const (
	succeeded ending = iota
	// failed is the work's own fault, and uses an attempt.
	failed
	// interrupted is work that was not started, or that a stop has cut short. It uses no attempt.
	interrupted
	// snoozed is work whose handler has asked for it to come again later. It uses no attempt.
	snoozed
	// crashed is work whose holder has lost its lease.
	crashed
	// recordedByHandler leaves the worker nothing to write: see [Config.HandlerRecords].
	recordedByHandler
)

// A result is how one job has ended.
type result struct {
	job    *Job
	ending ending
	Outcome

	// started is set if the handler was called, and took is then the time of that call.
	started bool
	took    time.Duration
	// batched is set if other jobs had the same call.
	batched bool
	// panicked is set if the handler panicked, or ended its goroutine.
	panicked bool
	// orphaned is set if the worker did not run the job, but found its row running with nobody working on it.
	orphaned bool
}

// A recorded result is one that a queue transaction has dealt with.
type recorded struct {
	result
	// change is nil if the row was not written, because it was no longer the job's.
	change *store.Change
}

// attemptsAmong returns the results that have used an attempt, and that are not crashes.
func attemptsAmong(results []recorded) []Attempt {
	var attempts []Attempt
	for _, r := range results {
		if r.change != nil && (r.ending == succeeded || r.ending == failed) {
			attempts = append(attempts, Attempt{Job: r.job, Took: r.took, Code: r.Code, Failed: r.ending == failed, Failure: r.change.Failure})
		}
	}
	return attempts
}
