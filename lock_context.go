package dblock

import (
	"context"

	"github.com/dblock/dblock/internal/storage"
)

// A lockContext ends when its parent or any of its locks does. It also lets a later request find those locks.
type lockContext struct {
	context.Context
	locks []*Lock
}

// lockByNameKey is the context key for a store's live lock of this name. Reentrant requests use it.
type lockByNameKey struct {
	store *Store
	name  storage.Name
}

// anyTrackedLockKey is the context key for any live lock of a store that Shutdown
// waits for. A context that has such a lock belongs to work that is under way.
type anyTrackedLockKey struct{ store *Store }

// newLockContext returns a lockContext. Each lock cancels it directly, rather than
// through a goroutine, so that the context has ended before any of the locks is freed.
func newLockContext(parent context.Context, locks ...*Lock) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	cancelWithAny(locks, cancel)
	return &lockContext{Context: ctx, locks: locks}
}

func cancelWithAny(locks []*Lock, cancel context.CancelCauseFunc) {
	for _, lock := range locks {
		lock.onEnd(cancel)
	}
}

// Err has each lease read the clock, so it is right even when a timer is late.
func (c *lockContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	for _, lock := range c.locks {
		_ = lock.grant.lease.Err() // this ends the context if the lease's deadline has passed
	}
	return c.Context.Err()
}

func (c *lockContext) Value(key any) any {
	var found *Lock
	switch key := key.(type) {
	case lockByNameKey:
		found = c.findLive(key.store, func(g *grant) bool { return g.lease.Ref.Name == key.name })
	case anyTrackedLockKey:
		found = c.findLive(key.store, func(g *grant) bool { return g.tracked })
	}
	if found != nil {
		return found
	}
	return c.Context.Value(key)
}

// findLive returns the first of this context's locks that is the store's, is wanted, and has not ended. Otherwise it returns nil.
func (c *lockContext) findLive(store *Store, wanted func(*grant) bool) *Lock {
	for _, lock := range c.locks {
		if lock.grant.store == store && wanted(lock.grant) && lock.ctx.Err() == nil {
			return lock
		}
	}
	return nil
}
