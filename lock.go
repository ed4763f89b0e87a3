package dblock

import (
	"context"
	"errors"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// A Lock is a held lease. It is safe for concurrent use.
type Lock struct {
	*holding
	ctx      context.Context
	callback bool // its release belongs to Do or its kin

	// The holding's mutex guards these.
	cancels  []context.CancelCauseFunc
	released bool
}

// Name returns the lock's name.
func (l *Lock) Name() string { return l.lease.Ref.Text }

// Token returns the owner token, which is random for each acquisition. It is
// all that [Store.Resume] needs, and no listing shows it.
func (l *Lock) Token() string { return l.lease.Ref.Token }

// Fence returns a number above that of every earlier grant of this name that
// conflicts with this one, and below 2^53. A resource that remembers the highest
// fence it has seen can refuse a holder that was paused past its lease.
func (l *Lock) Fence() int64 { return l.lease.Fence }

// Context returns a context that lasts as long as the lock. It has the values
// of the context that acquired it, but not its deadline. Its [context.Cause] is
// [context.Canceled] after a release, and otherwise matches [ErrLost] or [ErrClosed].
func (l *Lock) Context() context.Context { return l.ctx }

// Renew extends the lease to a full TTL from now. Only a [NoRenew] lock needs
// it. It gives [ErrLost] if the lock is no longer held; after any other error
// the lease stands as it did.
func (l *Lock) Renew(ctx context.Context) error {
	if err := l.err(); err != nil {
		return err
	}
	err := l.lease.Renew(ctx)
	if err != nil && l.err() != nil {
		return l.err()
	}
	return errs.Wrap(err, fmt.Sprintf("renewing %q", label(l.lease.Ref.Name)))
}

// Release ends the lock's context, and then frees the lock. It works with a
// context that has ended, and takes at most the TTL (at least 1s, at most 10s).
//
// It gives [ErrLost] if the lock had been lost. After any other error the lock
// is no longer renewed, and expires. A second call returns nil.
func (l *Lock) Release(_ context.Context) error { return l.release(true) }

func (l *Lock) release(used bool) error {
	l.store.calls.Add()
	defer l.store.calls.Done()
	switch first, last := l.leave(); {
	case !first:
		return nil
	case !last:
		return l.lease.Loss()
	}
	return l.lease.Release(used)
}

var errReleased = fmt.Errorf("%w: it was released", ErrLost)

// err returns nil if this entry is live, and otherwise an error that matches ErrLost.
func (l *Lock) err() error {
	switch cause := context.Cause(l.ctx); {
	case errors.Is(cause, context.Canceled):
		return errReleased
	case errors.Is(cause, ErrClosed):
		return fmt.Errorf("%w: %w", ErrLost, cause)
	default:
		return cause
	}
}

// heldKey finds, in a context, the lock that it derives from.
type heldKey struct {
	store *Store
	name  storage.Name
}

// underWayKey finds out whether a context derives from any live lock of a store.
type underWayKey struct{ store *Store }

// A lockContext ends when its parent or any of its locks does.
type lockContext struct {
	context.Context
	locks []*Lock
}

// bind returns a lockContext. The locks cancel it themselves, rather than
// through a goroutine, so that it has ended before any of them is freed.
func bind(parent context.Context, locks ...*Lock) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	attachAll(locks, cancel)
	return &lockContext{ctx, locks}
}

func attachAll(locks []*Lock, cancel context.CancelCauseFunc) {
	for _, l := range locks {
		l.attach(cancel)
	}
}

// Err looks at the clock, so it is right even when a timer is late.
func (c *lockContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	for _, l := range c.locks {
		_ = l.lease.Err() // ends this context if the lease is overdue
	}
	return c.Context.Err()
}

func (c *lockContext) Value(key any) any {
	switch k := key.(type) {
	case heldKey:
		for _, l := range c.locks {
			if l.store == k.store && l.lease.Ref.Name == k.name && l.ctx.Err() == nil {
				return l
			}
		}
	case underWayKey:
		for _, l := range c.locks {
			if l.store == k.store && l.tracked && l.ctx.Err() == nil {
				return l
			}
		}
	}
	return c.Context.Value(key)
}
