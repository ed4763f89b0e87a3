package sagastore

import (
	"time"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A process that hangs, or is not there at all, cannot store that a saga is stuck. So whoever reads the row works that out from its times.

// longestSilence is how long a saga may be due, or in one call, before it counts as stuck.
const longestSilence = 15 * time.Minute

// isOverdue is [Record.Overdue] in SQL, and overdueArgs returns its arguments.
const isOverdue = `(state IN ({ready}, {running}) AND due <= ? AND blocked <= ?)`

func overdueArgs(now sqldb.Time) []any {
	return []any{int64(now.Add(-longestSilence)), int64(now)}
}

// Overdue reports whether the saga has been due, or in one call, for too long.
func (r Record) Overdue(now sqldb.Time) bool {
	needsDriver := r.State == store.Ready || r.State == store.Running
	return needsDriver && r.Due <= now.Add(-longestSilence) && r.Blocked <= now
}

// Hangs reports whether the saga is stuck in a call that has not returned.
func (r Record) Hangs(now sqldb.Time) bool {
	return r.State == store.Running && r.Overdue(now)
}

// CallAllowance returns how long a call with this timeout may last before it counts as stuck.
func CallAllowance(timeout time.Duration) time.Duration {
	const timeToReturn = time.Minute
	return max(longestSilence, min(timeout, retry.LongestDelay)+timeToReturn)
}

// Calling returns the row with the times of a call. Of several calls, the row has the times of the one that would count as stuck first.
func (r Record) Calling(began sqldb.Time, timeout time.Duration) Record {
	// The due time is indexed, so a saga of quick steps is cheaper if that stays as it is.
	if began.Sub(r.Due) > time.Second {
		r.Header = r.RunningSince(began)
	}
	allowed := CallAllowance(timeout)
	if allowed > longestSilence {
		r.Blocked = began.Add(allowed)
	}
	return r
}

// TimesFit reports whether the stored times are so near to those of a call that is about to begin that a write can be spared.
func (r Record) TimesFit(calling Record) bool {
	const slack = time.Minute
	if calling.Due.Sub(r.Due) >= slack {
		return false
	}
	if calling.Blocked == 0 || r.Blocked == 0 {
		return calling.Blocked == r.Blocked
	}
	return calling.Blocked.Sub(r.Blocked).Abs() < slack
}
