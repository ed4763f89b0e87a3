package dblock

import (
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/errs"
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
	var err error
	idle := s.holds.Idle()
	select {
	case <-idle:
	case <-ctx.Done():
		select {
		case <-idle:
		default:
			err = ctx.Err()
		}
	}
	closed := make(chan error, 1)
	go func() { closed <- s.close(shutdownHandBack) }()
	select {
	case failure := <-closed:
		return errors.Join(err, failure)
	case <-ctx.Done():
	}
	select {
	case failure := <-closed:
		return errors.Join(err, failure)
	case <-time.After(lastCall):
	}
	starved := s.db.Starvation(lastCall / 2)
	s.claims.Abort()
	if failure := <-closed; failure != nil {
		return errors.Join(ctx.Err(), errs.Join(failure, starved))
	}
	return err
}

const (
	// lastCall is how long releases get after a shutdown's context has ended.
	lastCall = time.Second
	// closeHandBack is how long Close waits for the work that it has stopped. That work may be Close's own caller.
	closeHandBack = time.Second
	// shutdownHandBack is the same for Shutdown. It ends before lastCall does, so a slow callback alone aborts no release.
	shutdownHandBack = lastCall * 3 / 4
)

// cutoff returns the context that ends when a request for a lock comes too late. During a shutdown, work
// that is under way may finish. Leaders, schedulers and workers would start new work, whoever has called them.
func (s *Store) cutoff(ctx context.Context, set *settings) context.Context {
	startsWork := set.leading || set.scheduled
	if !startsWork && ctx.Value(underWayKey{s}) != nil {
		return s.closed
	}
	return s.stopping
}

func (s *Store) beginStopping() {
	s.mu.Lock() // so that no lock is registered after this returns
	defer s.mu.Unlock()
	s.stop(ErrClosed)
}

func (s *Store) beginClosing() {
	s.mu.Lock() // as in beginStopping
	defer s.mu.Unlock()
	s.stop(ErrClosed)
	s.markClosed(ErrClosed)
}

// Close ends every lock's context with [ErrClosed] and releases it. [NoRenew] locks outside a callback are left as they are.
//
// It waits up to a second for callbacks, jobs, handlers and steps to return, and hands their locks and their work
// back, so the pool may be closed next. One that takes longer is handed back when it returns, or else lapses.
//
// An error means that some lock could not be released, and will expire. A release takes
// at most as long as [Lock.Release]. A second call only waits for the first.
func (s *Store) Close() error { return s.close(closeHandBack) }

func (s *Store) close(handBack time.Duration) (err error) {
	s.closeOnce.Do(func() {
		tooSlow := time.After(handBack)
		s.beginClosing()
		err = s.releaseAll()
		select {
		case <-s.holds.Idle():
		case <-tooSlow:
		}
		<-s.calls.Idle()
		s.claims.Close()
		s.db.Close()
		s.events.flush()
	})
	return err
}
