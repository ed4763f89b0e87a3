package sqldb

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// A writerQueue lets one process's writers to one SQLite file write one at a time, in order.
// SQLite's own busy handler only sleeps and tries again, which can starve a renewal for seconds.
type writerQueue struct {
	// writer is held by the one caller that may write now.
	writer async.Semaphore
	// longTxPermit keeps all but one long transaction from waiting for writer: see long_tx.go.
	longTxPermit async.Semaphore

	// Long transactions have followed one another from busySince until lastLongTxEnded.
	// Only the holder of longTxPermit may use these two fields.
	busySince       time.Time
	lastLongTxEnded time.Time
}

// writerQueues has the queue of each file, by the file's path.
var writerQueues registry[string, *writerQueue]

func newWriterQueue() *writerQueue {
	one := func() int { return 1 }
	return &writerQueue{
		writer:       async.Semaphore{Limit: one},
		longTxPermit: async.Semaphore{Limit: one},
	}
}

// enter waits until the caller is the process's only writer. Urgent callers, such as renewals, go first.
func (q *writerQueue) enter(ctx context.Context) error {
	if priorityOf(ctx) == urgent {
		return q.writer.AcquireFirst(ctx)
	}
	return q.writer.Acquire(ctx)
}

// YieldToWriters returns once the writers that are now waiting for a SQLite file have written. A transaction that does not
// go through the writer queue calls it before it begins. A series of such transactions could otherwise starve a renewal.
func (db *DB) YieldToWriters(ctx context.Context) error {
	if db.sqliteFile == nil {
		return nil
	}

	queue := db.sqliteFile.queue
	if err := queue.enter(ctx); err != nil {
		return WithKind(Starved, err)
	}
	queue.writer.Release()
	return nil
}

const (
	// maxBusyPeriod is how long one process may keep the file busy with long transactions.
	maxBusyPeriod = 2 * time.Second
	// busyHandlerGap is longer than the 100 ms between the tries of SQLite's busy handler.
	busyHandlerGap = 110 * time.Millisecond
)

// yieldToOtherProcesses leaves the file free for a moment if long transactions have kept it busy for too long.
// The caller must hold longTxPermit.
//
// Other processes are not in this queue. They only try the file now and then, so their renewals would never find it free.
func (q *writerQueue) yieldToOtherProcesses(ctx context.Context) {
	switch {
	case time.Since(q.lastLongTxEnded) >= busyHandlerGap: // the file has just been free for long enough
		q.busySince = time.Now()
	case time.Since(q.busySince) >= maxBusyPeriod:
		async.Sleep(ctx, busyHandlerGap)
		q.busySince = time.Now()
	}
}
