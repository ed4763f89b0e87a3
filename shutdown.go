package dblock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/lease"
)

const (
	// releaseAllowance is how long releases may go on after the context of Shutdown has ended.
	releaseAllowance = time.Second
	// closeCallbackWait is how long Close waits for the work that it has
	// stopped to return. The wait is bounded because that work may be Close's own caller.
	closeCallbackWait = time.Second
	// shutdownCallbackWait is the same for Shutdown. It ends before
	// releaseAllowance does, so that a slow callback alone does not have releases aborted.
	shutdownCallbackWait = releaseAllowance * 3 / 4
)

// Shutdown stops the store gently. [Store.Lead], [Store.Schedule] and the workers of the opt-in packages start nothing
// more, and a leader's context ends. Locks that are held go on being renewed, and records stay usable, until every holder
// has finished or ctx ends. Then it calls [Store.Close], and returns the context's error if it had to cut a holder short.
//
// Work that is under way can still take locks, through the context that it was given: that of a job, a handler, a
// step or a lock. Any other acquire, new or waiting, gives [ErrClosed].
//
// It returns within about a second of the end of ctx, even if the database does
// not answer. Locks that could not be released by then expire.
func (s *Store) Shutdown(ctx context.Context) error {
	s.beginStopping()
	cutShort := s.awaitUserWork(ctx)

	closed := make(chan error, 1)
	go func() { closed <- s.close(shutdownCallbackWait) }()
	select {
	case closeErr := <-closed:
		return errors.Join(cutShort, closeErr)
	case <-ctx.Done():
	}
	select {
	case closeErr := <-closed:
		return errors.Join(cutShort, closeErr)
	case <-time.After(releaseAllowance):
	}

	// The time is up. The pool is looked at first, because the abort ends the statements that are waiting for it.
	starved := s.db.CheckStarvation(releaseAllowance / 2)
	s.leases.Abort()
	if err := <-closed; err != nil {
		return errors.Join(ctx.Err(), errs.Join(err, starved))
	}
	return cutShort
}

// awaitUserWork waits until every holder has finished. It returns the context's error if any is left when ctx ends.
func (s *Store) awaitUserWork(ctx context.Context) error {
	idle := s.userWork.Idle()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
	}

	// Both channels may have been ready, and then nothing is cut short.
	select {
	case <-idle:
		return nil
	default:
		return ctx.Err()
	}
}

// Close ends every lock's context with [ErrClosed] and releases it. [NoRenew] locks outside a callback are left as they are.
//
// It waits up to a second for callbacks, jobs, handlers and steps to return, and hands their locks and their work
// back, so the pool may be closed next. One that takes longer is handed back when it returns, or else lapses.
//
// An error means that some lock could not be released, and will expire. A release takes
// at most as long as [Lock.Release]. A second call only waits for the first.
func (s *Store) Close() error { return s.close(closeCallbackWait) }

func (s *Store) close(callbackWait time.Duration) error {
	var err error
	s.closeOnce.Do(func() {
		outOfTime := time.After(callbackWait)
		s.beginClosing()
		err = s.endAllGrants()
		select {
		case <-s.userWork.Idle():
		case <-outOfTime:
		}

		<-s.ownWork.Idle()
		s.leases.Close()
		s.db.Close()
		s.events.flush()
	})
	return err
}

// endAllGrants ends every tracked lock's context, and releases the locks that no callback
// will release when it returns. It returns the first error of a release, other than a loss.
func (s *Store) endAllGrants() error {
	s.mu.Lock()
	grants := slices.Collect(maps.Keys(s.grants))
	s.mu.Unlock()

	var locks []*Lock
	for _, held := range grants {
		held.lease.End(ErrClosed)
		locks = append(locks, held.handlesOutsideCallbacks()...)
	}
	for _, err := range releaseTogether(locks, lease.KeepMinimumHold) {
		if err != nil && !errors.Is(err, ErrLost) {
			return err
		}
	}
	return nil
}

// cutoffFor returns the context that ends when it is too late to grant a request for a lock.
//
// During a shutdown, work that is under way may take more locks in order to finish, until the store is
// closed. A leader, a scheduler or a worker would start new work, whoever has called it, so it may not.
func (s *Store) cutoffFor(ctx context.Context, purpose purpose) context.Context {
	startsWork := purpose != forCaller
	if !startsWork && ctx.Value(anyTrackedLockKey{s}) != nil {
		return s.closed
	}
	return s.stopping
}

// beginStopping refuses new work. It holds the mutex, so that after it returns only work that is under way can register a grant.
func (s *Store) beginStopping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markStopping(ErrClosed)
}

// beginClosing refuses all work, even that which is under way. It holds the mutex for the same reason as beginStopping.
func (s *Store) beginClosing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markStopping(ErrClosed)
	s.markClosed(ErrClosed)
}
