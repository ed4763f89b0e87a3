package lease

import (
	"time"

	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

// tryTimeout is how long a waiter that is out of time still waits for claims ahead
// that are only trying. Each of those holds or leaves at once, unless its process has died.
const tryTimeout = time.Second

// A waiter is a caller of Acquire that has drawn a ticket, and waits to hear that nothing is in its way.
type waiter struct {
	ref storage.Ref
	// until is when the waiter gives up. Zero is never.
	until  time.Time
	result chan waitResult

	// The watcher's mutex guards the rest.

	// ticket is 0 until the waiter's row has been read.
	ticket int64
	// expected is set when a read begins after the waiter's draw. If that read is
	// of the whole wait queue and does not show the waiter's row, the row has lapsed.
	expected bool
	// blocked is set once a read has found another claim in the waiter's way.
	blocked bool
}

// A waitResult ends a wait. It has the waiter's ticket if the waiter may be promoted, and otherwise an error.
type waitResult struct {
	ticket int64
	// hadToWait is set if a read had found another claim in the waiter's way.
	hadToWait bool
	err       error
}

func newWaiter(ref storage.Ref, until time.Time) *waiter {
	return &waiter{ref: ref, until: until, result: make(chan waitResult, 1)}
}

// admitted returns the result for a waiter that may be promoted.
func (w *waiter) admitted(ticket int64) waitResult {
	return waitResult{ticket: ticket, hadToWait: w.blocked}
}

// tell gives the waiter its result. Only the first one counts.
func (w *waiter) tell(result waitResult) {
	select {
	case w.result <- result:
	default:
	}
}

func (w *waiter) outOfTime(now time.Time) bool { return !w.until.IsZero() && !now.Before(w.until) }

// givesUp reports whether a waiter that does not hold is now to be told ErrHeld. If only
// expired claims are in its way, the lock is not held, and the waiter stays for their eviction.
func (w *waiter) givesUp(verdict waitqueue.Verdict, now time.Time) bool {
	if !w.outOfTime(now) {
		return false
	}
	if verdict == waitqueue.Undecided {
		return now.Sub(w.until) > tryTimeout
	}
	return verdict == waitqueue.Blocked
}
