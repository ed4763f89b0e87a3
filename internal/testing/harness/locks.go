package harness

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/dblock/dblock"
)

// MustAcquire takes a lock that must be free.
func (e *Env) MustAcquire(store *dblock.Store, name string, opts ...dblock.LockOption) *dblock.Lock {
	e.T.Helper()
	lock, err := store.TryAcquire(e.Ctx, name, opts...)
	e.NoError(err)
	return lock
}

// MustRefuse checks that store cannot take a lock, because the lock is held.
func (e *Env) MustRefuse(store *dblock.Store, name string, opts ...dblock.LockOption) {
	e.T.Helper()
	_, err := store.TryAcquire(e.Ctx, name, opts...)
	e.ErrorIs(err, dblock.ErrHeld)
}

// MustRelease releases locks, none of which may have been lost.
func (e *Env) MustRelease(locks ...*dblock.Lock) {
	e.T.Helper()
	for _, lock := range locks {
		e.NoError(lock.Release(e.Ctx))
	}
}

// Claims returns the holders and waiters of the names that start with prefix, as B lists them.
func (e *Env) Claims(prefix string) []dblock.Claim {
	e.T.Helper()
	claims, err := e.B.List(e.Ctx, prefix)
	e.NoError(err)
	return claims
}

// An AcquireResult is what a call of Acquire returned.
type AcquireResult struct {
	Lock *dblock.Lock
	Err  error
}

var waitersStarted atomic.Int64

// StartWaiter calls Acquire on another goroutine, and returns once that call has its place in the wait queue.
func (e *Env) StartWaiter(ctx context.Context, store *dblock.Store, name string, opts ...dblock.LockOption) <-chan AcquireResult {
	e.T.Helper()
	note := fmt.Sprint("waiter ", waitersStarted.Add(1)) // by which its row is found
	result := make(chan AcquireResult, 1)
	go func() {
		lock, err := store.Acquire(ctx, name, append(opts, dblock.Note(note))...)
		result <- AcquireResult{Lock: lock, Err: err}
	}()

	e.Until("the waiter is in the wait queue", func() bool {
		return e.Number(`SELECT COUNT(*) FROM dblock_locks WHERE note = ? AND fence > 0`, []byte(note)) > 0
	})
	return result
}

// AwaitGrant waits until a waiter has its lock.
func (e *Env) AwaitGrant(waiter <-chan AcquireResult) *dblock.Lock {
	e.T.Helper()
	result := Await(e, waiter)
	e.NoError(result.Err)
	return result.Lock
}
