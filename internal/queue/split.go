package queue

import (
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// When a batch keeps failing with an ordinary error, either the receiver is down or it rejects one of the rows, and the error
// does not say which. So rows that keep failing go in calls apart from the others, and at first singly, which lets the good ones
// through. Those calls grow again as such rows succeed, so that the backlog of an outage does not go one row at a time.

const (
	// splitAfter is how many attempts a row makes in batches of the full size.
	splitAfter = 2
	// recoveriesPerRow is how many rows that kept failing must succeed in a row for their calls to grow by one.
	recoveriesPerRow = 8
	// longestRest bounds how long a worker takes nothing after a failure that looks like an outage.
	longestRest = time.Second
)

// keepsFailing is for a row that has yet to be taken.
func (r Row) keepsFailing() bool { return r.Attempts >= splitAfter }

// keptFailing is keepsFailing for a row that has been taken, which has raised its attempts.
func (j *Job) keptFailing() bool { return j.Attempts > splitAfter }

// retrySize returns the most rows that keep failing in one call.
func (w *Worker) retrySize() int { return min(max(w.recoveries/recoveriesPerRow, 1), w.CallSize) }

// noteBatchResult learns from a result whether the receiver of a worker's batches is up.
func (w *Worker) noteBatchResult(r result) {
	switch {
	case r.Ending == Succeeded:
		w.lastSuccess = time.Now()
		w.resting = time.Time{}
		if r.job.keptFailing() {
			w.recoveries++
		}
	case r.Ending == Failed && !errs.IsPermanent(r.Err):
		if r.job.keptFailing() {
			w.recoveries = 0
		}
		// While other calls succeed there is no outage, and a rest would only hold up the good keys.
		if time.Since(w.lastSuccess) > longestRest {
			w.resting = time.Now().Add(min(w.Pause(1, 1), longestRest))
		}
	}
}

// packApart is pack with calls of retrySize for the rows that keep failing. A key's jobs all go where its first one does.
func packApart(jobs []*Job, callSize, retrySize int) [][]*Job {
	if callSize == 1 {
		return pack(jobs, 1)
	}
	var fresh, retried []*Job
	failingKeys := map[string]bool{}
	for _, j := range jobs {
		failing, seen := failingKeys[j.Key]
		if !seen || j.Key == "" {
			failing = j.keptFailing()
			failingKeys[j.Key] = failing
		}
		if failing {
			retried = append(retried, j)
		} else {
			fresh = append(fresh, j)
		}
	}
	return append(pack(fresh, callSize), pack(retried, retrySize)...)
}
