package dblock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/lease"
	"github.com/dblock/dblock/internal/storage"
)

// A lockScope says who releases a lock.
type lockScope int

const (
	// untilReleased is a lock that the user releases, or else Close does.
	untilReleased lockScope = iota
	// duringCallback is a lock that dblock releases when a callback returns, as in Do.
	duringCallback
)

// A lockRequest is one call's request for a lock.
type lockRequest struct {
	*settings
	scope lockScope
	began time.Time
	// cutoff ends when the store's stopping makes it too late to grant this request.
	cutoff context.Context
}

func (s *Store) newLockRequest(ctx context.Context, set *settings, scope lockScope, began time.Time) lockRequest {
	return lockRequest{
		settings: set,
		scope:    scope,
		began:    began,
		cutoff:   s.cutoffFor(ctx, set.purpose),
	}
}

// acquire is the one path by which a lock is taken, whether for a user, a group, a leader or a job.
func (s *Store) acquire(ctx context.Context, name storage.Name, set *settings, scope lockScope) (*Lock, error) {
	if err := s.checkCall("lock's name", name.Text); err != nil {
		return nil, err
	}
	if set.keepCampaigning && set.purpose != forLeader {
		return nil, errs.Invalid("KeepCampaigning is only for Lead")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	lock, err := s.reenter(ctx, name, set, scope)
	if lock != nil || err != nil {
		return lock, err
	}
	if err := s.db.CheckMayWrite(ctx); err != nil {
		return nil, err
	}

	s.ownWork.Add()
	defer s.ownWork.Done()
	request := s.newLockRequest(ctx, set, scope, time.Now())
	acquired, err := s.acquireLease(ctx, name, request)
	if err != nil {
		return nil, s.reportRefusal(ctx, name, request, err)
	}

	lock, err = s.newLock(ctx, acquired, request)
	if err != nil {
		_ = acquired.Release(lease.WaiveMinimumHold) // if this fails, the claim expires
		return nil, err
	}
	return lock, nil
}

// acquireLease waits until the claim holds. The wait ends with ctx, at the request's cutoff, or after MaxWait.
func (s *Store) acquireLease(ctx context.Context, name storage.Name, request lockRequest) (*lease.Lease, error) {
	claim := lease.Request{
		Name:   name,
		Terms:  request.Terms,
		Scoped: request.scope == duringCallback,
	}
	if request.hasWaitLimit() {
		claim.Until = request.began.Add(request.waitLimit())
	}

	ctx, cancel := async.Until(ctx, request.cutoff)
	defer cancel()
	var acquired *lease.Lease
	err := s.withBusyTimeout(ctx, request.settings, func(ctx context.Context) (err error) {
		acquired, err = s.leases.Acquire(ctx, claim)
		return err
	})
	return acquired, err
}

// reportRefusal tells the observers of an acquire that failed, and returns the error for its caller.
func (s *Store) reportRefusal(ctx context.Context, name storage.Name, request lockRequest, err error) error {
	switch {
	case errors.Is(err, ErrHeld):
		err = fmt.Errorf("%w: %q", err, label(name))
	case ctx.Err() != nil:
		if !errors.Is(err, ctx.Err()) {
			err = errs.Interruption(ctx, err)
		}
	case request.cutoff.Err() != nil:
		err = ErrClosed
	}
	err = errs.Wrap(err, fmt.Sprintf("acquiring %q", label(name)))

	willWaitNext := request.tentative && errors.Is(err, ErrHeld)
	if !willWaitNext {
		s.events.emit(Event{Kind: EventRefused, Name: label(name), Duration: time.Since(request.began), Err: err})
	}
	return err
}

// reenter returns a new handle on a lock that ctx already holds, if the request
// is Reentrant. It returns nil, and no error, if the lock must be acquired as usual.
func (s *Store) reenter(ctx context.Context, name storage.Name, set *settings, scope lockScope) (*Lock, error) {
	outer, _ := ctx.Value(lockByNameKey{store: s, name: name}).(*Lock)
	if outer == nil || outer.err() != nil {
		return nil, nil
	}
	if !set.reentrant {
		s.events.warn("dblock: a lock is asked for inside itself, without Reentrant, and may wait for ever", "name", label(name))
		return nil, nil
	}

	// The handle comes first, since it keeps a downgrade from beginning after the terms have been read.
	inner := outer.grant.addHandle(ctx, scope)
	if inner == nil {
		return nil, nil
	}
	held := outer.grant.terms()
	asksForMore := set.Weight > held.Weight || set.Limit < held.Limit
	if asksForMore && !held.Exclusive() {
		_ = inner.release(lease.KeepMinimumHold) // the outer holder learns of any loss
		return nil, errs.Invalid("%q is held shared or in part, and cannot be upgraded from inside", name.Text)
	}
	return inner, nil
}

// withLock calls fn with the lock held, and releases the lock even if fn panics.
// It returns fn's error, and the reason why the lock was not acquired or did not last.
func (s *Store) withLock(
	ctx context.Context, name storage.Name, set *settings, fn func(context.Context, *Lock) error,
) (fnErr, lockErr error) {
	s.userWork.Add()
	defer s.userWork.Done()
	lock, err := s.acquire(ctx, name, set, duringCallback)
	if err != nil {
		return nil, err
	}
	defer func() { lockErr = s.releaseAfterCallback(lock) }()
	return fn(newLockContext(ctx, lock), lock), nil
}

// releaseAfterCallback releases a lock, and returns an error if the lock did not last until now.
func (s *Store) releaseAfterCallback(lock *Lock) error {
	var endedEarly error
	if err := lock.grant.lease.Err(); errors.Is(err, ErrClosed) {
		endedEarly = err
	}

	err := lock.release(lease.KeepMinimumHold)
	switch {
	case errors.Is(err, ErrLost):
		return errs.Join(endedEarly, err)
	case err != nil:
		// The work is done and the claim will expire, so this is no error of the caller's.
		s.events.warn("dblock: release failed", "name", lock.grant.label(), "error", err)
	}
	return endedEarly
}
