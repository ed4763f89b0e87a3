package dblock

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/lease"
)

// A Lock is a held lease. It is safe for concurrent use.
type Lock struct {
	// A Lock is one handle on a grant. Reentrant requests give the grant further handles.
	grant *grant
	ctx   context.Context
	scope lockScope

	// The grant's mutex guards the rest.

	// cancels end ctx, and every other context that depends on this handle.
	cancels  []context.CancelCauseFunc
	released bool
}

// Name returns the lock's name.
func (l *Lock) Name() string { return l.grant.lease.Ref.Text }

// Token returns the owner token, which is random for each acquisition. It is
// all that [Store.Resume] needs, and no listing shows it.
func (l *Lock) Token() string { return l.grant.lease.Ref.Token }

// Fence returns a number above that of every earlier grant of this name that
// conflicts with this one, and below 2^53. A resource that remembers the highest
// fence it has seen can refuse a holder that was paused past its lease.
func (l *Lock) Fence() int64 { return l.grant.lease.Fence }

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
	err := l.grant.lease.Renew(ctx)
	if err != nil && l.err() != nil {
		return l.err()
	}
	return errs.Wrap(err, fmt.Sprintf("renewing %q", l.grant.label()))
}

// Release ends the lock's context, and then frees the lock. It works with a
// context that has ended, and takes at most the TTL (at least 1s, at most 10s).
//
// It gives [ErrLost] if the lock had been lost. After any other error the lock
// is no longer renewed, and expires. A second call returns nil.
func (l *Lock) Release(_ context.Context) error { return l.release(lease.KeepMinimumHold) }

// release ends this handle. If it was the grant's last, release also frees the claim.
func (l *Lock) release(mode lease.ReleaseMode) error {
	store := l.grant.store
	store.ownWork.Add()
	defer store.ownWork.Done()

	remaining, removed := l.grant.removeHandle(l)
	switch {
	case !removed:
		return nil
	case remaining > 0:
		return l.grant.lease.Loss()
	}
	return l.grant.lease.Release(mode)
}

// releaseTogether releases locks at once, so that the releases share statements and one time limit. It returns each lock's error.
func releaseTogether(locks []*Lock, mode lease.ReleaseMode) []error {
	failures := make([]error, len(locks))
	var releases sync.WaitGroup
	for i, lock := range locks {
		releases.Go(func() { failures[i] = lock.release(mode) })
	}
	releases.Wait()
	return failures
}

var errReleased = fmt.Errorf("%w: it was released", ErrLost)

// err returns nil if this handle is live, and otherwise an error that matches ErrLost.
func (l *Lock) err() error {
	cause := context.Cause(l.ctx)
	switch {
	case errors.Is(cause, context.Canceled):
		return errReleased
	case errors.Is(cause, ErrClosed):
		return fmt.Errorf("%w: %w", ErrLost, cause)
	}
	return cause
}

// onEnd has cancel called when this handle is released or its lease ends, which may already have happened.
func (l *Lock) onEnd(cancel context.CancelCauseFunc) {
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	switch {
	case l.grant.cause != nil:
		cancel(l.grant.cause)
	case l.released:
		cancel(context.Canceled)
	default:
		l.cancels = append(l.cancels, cancel)
	}
}

// endContexts ends every context that depends on this handle. The caller holds the grant's mutex.
func (l *Lock) endContexts(cause error) {
	for _, cancel := range l.cancels {
		cancel(cause)
	}
	l.cancels = nil
}
