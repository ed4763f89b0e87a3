package queue

import (
	"context"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/queue/store"
)

// DefaultWorkers is the most calls at once, unless the user says otherwise.
const DefaultWorkers = 10

// A Config describes one worker.
type Config struct {
	Queue int64
	// Name is what logs call the worker.
	Name string
	Policy
	Limits

	// Rate, if it is set, limits the rows that all of the queue's workers claim together.
	Rate gcra.Limit
	// Timeout ends the context of one call. 0 is no limit.
	Timeout time.Duration
	// HandlerAppliesTimeout is set if Handle applies Timeout itself, because a part of its call is not to count.
	HandlerAppliesTimeout bool
	// TTL is that of the worker's lease. 0 is the store's.
	TTL time.Duration

	// Prepare, if it is set, is called first, and again until it succeeds.
	Prepare func(context.Context) error
	// Handle does the work. Its context ends before another worker can claim the jobs.
	Handle func(context.Context, []*Job) Outcome
	// HandlerRecords is set if Handle gives each row up itself, by a [store.ConditionalWrite]. If such a
	// handler returns an error, nobody knows how far it came, so the row is recovered as after a crash.
	HandlerRecords bool
	// Event, if it is set, names an attempt for observers. The worker fills in how the attempt ended.
	Event func(*Job) dblock.Event
	// Log, if it is set, is called in the transaction that records the attempts.
	Log func(store.Tx, []Attempt) error
}

// An Attempt is a job whose call has succeeded, or has failed by its own fault.
type Attempt struct {
	Job     *Job
	Took    time.Duration
	Code    int64
	Failed  bool
	Failure string
}

// Limits say how much a worker does at once.
type Limits struct {
	// Workers is the most calls at once, and CallSize the most jobs in one call.
	Workers  int
	CallSize int
	// Prefetch is the most calls whose rows are claimed before there is room to start them.
	Prefetch int
	// PerKey is the most rows of one key that the worker holds at once, where keys have no order.
	PerKey int
	// SpareCalls is the most calls that do not count towards Workers because they are slow: see [Job.AwaitReceiver].
	SpareCalls int
}

// An Outcome is what a handler returns.
type Outcome struct {
	// Err is nil for a success. The packages errs and retry can mark it.
	Err error
	// Code is stored with the row, where its table has that column.
	Code int64
}

// CheckCount gives ErrInvalid for a number of workers, or a size of a batch, that is out of range.
func CheckCount(what string, count int) error {
	const most = 10_000
	if count < 1 || count > most {
		return errs.Invalid("%s is %d: it must be from 1 to %d", what, count, most)
	}
	return nil
}
