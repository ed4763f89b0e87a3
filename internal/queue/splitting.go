package queue

import (
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
)

// When a batch keeps failing with an ordinary error, either the receiver is down or it rejects one of the rows, and the error
// does not say which. So rows that keep failing go in calls apart from the others, and at first singly, which lets the good ones
// through. Those calls grow again as such rows succeed, so that the backlog of an outage does not go one row at a time.

const (
	// splitAfter is how many attempts a row makes in batches of the full size.
	splitAfter = 2
	// recoveriesPerRow is how many rows that kept failing must succeed, with no failure between them, for their calls to grow by one.
	recoveriesPerRow = 8
	// longestRest bounds how long a worker claims nothing after a failure that looks like an outage.
	longestRest = time.Second
)

// keepsFailing is for a row that has yet to be claimed.
func keepsFailing(row store.Row) bool { return row.Attempts >= splitAfter }

// keptFailing is keepsFailing for a row that has been claimed, which has raised its count of attempts.
func (j *Job) keptFailing() bool { return j.Attempts > splitAfter }

// batchHealth is what a worker knows of the receiver of its batches.
type batchHealth struct {
	lastSuccess time.Time
	// recoveries counts the rows that kept failing, and have succeeded since such a row last failed.
	recoveries int
	// restUntil is when the worker may next claim rows.
	restUntil time.Time
}

// retrySize returns the most rows that keep failing in one call.
func (h *batchHealth) retrySize(callSize int) int {
	return min(max(h.recoveries/recoveriesPerRow, 1), callSize)
}

// learn takes in a result. firstDelay is the shortest wait before a row's second attempt.
func (h *batchHealth) learn(r result, firstDelay time.Duration, now time.Time) {
	switch {
	case r.ending == succeeded:
		h.lastSuccess = now
		h.restUntil = time.Time{}
		if r.job.keptFailing() {
			h.recoveries++
		}
	case r.ending == failed && !errs.IsPermanent(r.Err):
		if r.job.keptFailing() {
			h.recoveries = 0
		}
		// While other calls succeed there is no outage, and a rest would only hold up the good keys.
		if now.Sub(h.lastSuccess) > longestRest {
			h.restUntil = now.Add(min(firstDelay, longestRest))
		}
	}
}
