package queue

import (
	"time"

	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/queue/store"
)

// NewRate returns a limit that allows at most so many events in any span of the length per.
//
// With a burst of one, each row would need an exchange of its own. So a high rate gets a burst
// of a tenth of a second's events, and a longer interval that makes up for that burst.
func NewRate(events int, per time.Duration) (gcra.Limit, error) {
	even, err := gcra.NewLimit(events, per, 1)
	if err != nil {
		return gcra.Limit{}, err
	}
	burst := max(min(int(100*time.Millisecond/even.Interval), events/10), 1)
	return gcra.NewLimit(events-burst+1, per, burst)
}

// runThrottled is runExchange under the queue's pause and the worker's rate. Those limit only what is claimed, so a row that has to wait stays in the database.
func runThrottled(tx store.Tx, tables store.Tables, req request) (reply, error) {
	if tx.Paused {
		req.limits.rows = 0
		req.scanRows = 0
	}
	if !req.hasRate() || req.limits.rows == 0 {
		return runExchange(tx, tables, req)
	}

	fullAt, now, err := tx.Bucket(req.rate)
	if err != nil {
		return reply{}, err
	}
	available := req.rate.Available(fullAt, now)
	req.limits.rows = int(min(int64(req.limits.rows), available))
	answer, err := runExchange(tx, tables, req)
	if err != nil {
		return reply{}, err
	}

	claimed := int64(len(answer.jobs))
	if claimed > 0 {
		fullAt = req.rate.Take(fullAt, now, claimed)
		err = tx.SetBucket(req.rate, fullAt)
	}
	if claimed == available {
		// Waiting for half of a burst lets rows share an exchange, and leaves the other half to absorb a late timer.
		answer.throttledFor = req.rate.Wait(fullAt, now, (req.rate.Burst+1)/2)
	}
	return answer, err
}

func (r request) hasRate() bool { return r.rate != gcra.Limit{} }
