package sqldb

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// A long transaction is one that runs the user's code. That code may wait for short statements, such as those that take
// a lock. If long transactions could fill the pool, those statements would never get a connection. A long transaction
// therefore needs a permit, and there are fewer permits than connections.
// A pool of one connection has one permit, and so has a SQLite file.

// permitsForPool returns how many long transactions a pool of this size may have open. A size of 0 means no limit.
func permitsForPool(size int) int {
	switch {
	case size == 0:
		return math.MaxInt
	case size >= minPoolToReserve:
		return size - 2 // one connection is reserved, and one is for short statements
	default:
		return max(size-1, 1)
	}
}

// AcquireLongTxPermit waits for a permit to begin a long transaction, which is one that runs the user's code.
//
// The transaction's work must use txCtx, which records that the caller has a permit.
// The caller calls release when the transaction has ended.
func (db *DB) AcquireLongTxPermit(ctx context.Context) (txCtx context.Context, release func(), err error) {
	if err := db.CheckMayWrite(ctx); err != nil {
		return nil, nil, err
	}
	if db.permitIn(ctx) != nil {
		return ctx, func() {}, nil // a caller that waited for a second permit could be waiting for itself
	}

	permits := db.longTxPermits()
	if err := permits.Acquire(ctx); err != nil {
		return nil, nil, WithKind(Starved, fmt.Errorf("waiting for other transactions to leave room in the connection pool: %w", err))
	}
	if db.sqliteFile != nil {
		db.sqliteFile.queue.yieldToOtherProcesses(ctx)
	}

	released := make(chan struct{})
	release = sync.OnceFunc(func() {
		close(released)
		if db.sqliteFile != nil {
			db.sqliteFile.queue.lastLongTxEnded = time.Now()
		}
		permits.Release()
	})
	return context.WithValue(ctx, permitKey{permits}, released), release, nil
}

// longTxPermits returns the semaphore that has db's permits.
func (db *DB) longTxPermits() *async.Semaphore {
	if db.sqliteFile != nil {
		return &db.sqliteFile.queue.longTxPermit
	}
	return db.serverPermits
}

// A permitKey is the context key for a permit from one semaphore. The value is a channel that is closed when the permit
// is released.
type permitKey struct{ permits *async.Semaphore }

// permitIn returns a channel that is closed when ctx's permit is released. It returns nil if ctx has no permit now.
func (db *DB) permitIn(ctx context.Context) <-chan struct{} {
	released, ok := ctx.Value(permitKey{db.longTxPermits()}).(chan struct{})
	if !ok {
		return nil
	}

	select {
	case <-released:
		return nil
	default:
		return released
	}
}

// selfDeadlockWait is how long [DB.CheckMayWrite] waits for the long transaction to end. The caller
// may be only a goroutine that the transaction has started, and that the transaction does not wait for.
const selfDeadlockWait = time.Second

// CheckMayWrite returns an error for a write to a SQLite file from inside a long transaction on that file.
// The write and the transaction would wait for each other.
func (db *DB) CheckMayWrite(ctx context.Context) error {
	if db.sqliteFile == nil {
		return nil
	}
	released := db.permitIn(ctx)
	if released == nil {
		return nil
	}

	select {
	case <-released:
		return nil
	case <-ctx.Done():
		return WithKind(Starved, ctx.Err())
	case <-time.After(selfDeadlockWait):
		return errs.Invalid("SQLite has one writer at a time, and that is the transaction that this call is made from: " +
			"write through that transaction, or make the call outside it, as in a step that is not Local")
	}
}
