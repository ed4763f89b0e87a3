package dblock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/lease"
	"github.com/dblock/dblock/internal/storage"
)

// Acquire waits its turn for the named lock, first come, first served across
// processes. A name is 1 to 512 bytes of UTF-8 without NUL, compared byte for byte.
//
// ctx bounds only the wait. The lock is renewed until it is released. After an
// error nothing is held.
func (s *Store) Acquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	return s.users().Acquire(ctx, name, opts...)
}

func (n namespace) Acquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	set, err := gather(n.store, opts, LockOption.lock)
	if err != nil {
		return nil, err
	}
	return n.store.acquire(ctx, storage.Name{Space: n.space, Text: name}, set, false)
}

// TryAcquire is [Store.Acquire] with no wait. It gives [ErrHeld] if the lock is
// held, or if anybody is waiting for it.
func (s *Store) TryAcquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	set, err := gather(s, opts, LockOption.lock)
	if err != nil {
		return nil, err
	}
	if set.maxWait > 0 {
		return nil, errs.Invalid("TryAcquire does not wait: use Acquire with MaxWait")
	}
	set.maxWait = 0
	return s.acquire(ctx, lockName(name), set, false)
}

// Do acquires the lock, calls fn, and releases the lock, even if fn panics.
// fn's context ends with ctx, or when the lock is lost; the lock is renewed
// until fn returns.
//
// Do returns fn's error. If the lock was lost meanwhile, or the store closed,
// the error also matches [ErrLost] or [ErrClosed], even when fn returned nil. A
// release that fails is only logged, since the work is done and the lock will expire.
func (s *Store) Do(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	return s.users().Do(ctx, name, fn, opts...)
}

func (n namespace) Do(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	set, err := gather(n.store, opts, LockOption.lock)
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	result, ended := n.store.withLock(ctx, storage.Name{Space: n.space, Text: name}, set, fn)
	return errs.Join(result, ended)
}

// withLock calls fn with the lock held. failure is why it was not acquired, or did not last.
func (s *Store) withLock(ctx context.Context, name storage.Name, set *settings, fn func(context.Context, *Lock) error) (result, failure error) {
	s.holds.Add()
	defer s.holds.Done()
	l, err := s.acquire(ctx, name, set, true)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err := l.lease.Err(); errors.Is(err, ErrClosed) {
			failure = err
		}
		if err := l.release(true); errors.Is(err, ErrLost) {
			failure = errs.Join(failure, err)
		} else if err != nil {
			s.events.warn("dblock: release failed", "name", label(name), "error", err)
		}
	}()
	return fn(bind(ctx, l), l), nil
}

// Resume takes up a [NoRenew] lock by its [Lock.Token], in any process. It does
// not extend the lease: call [Lock.Renew] for that. It gives [ErrLost] if the
// token no longer holds the lock.
//
// Other handles on the lock stay live, and do not see a release through this
// one until they next renew. Keeping them apart is up to the caller.
func (s *Store) Resume(ctx context.Context, name, token string) (*Lock, error) {
	if err := errs.Join(check.Name("token", token), s.open("lock's name", name)); err != nil {
		return nil, err
	}
	began := time.Now()
	grant, err := s.claims.Resume(ctx, name, token)
	if err != nil {
		return nil, errs.Wrap(err, fmt.Sprintf("resuming %q", name))
	}
	set := &settings{}
	l, err := s.hold(ctx, s.cutoff(ctx, set), grant, set, false, began)
	if err != nil {
		return nil, err
	}
	if err := grant.Err(); err != nil {
		return nil, err
	}
	return l, nil
}

func lockName(name string) storage.Name { return storage.Name{Space: storage.Locks, Text: name} }

// label is what logs, errors and events call a name. Idempotency keys are clients' secrets.
func label(name storage.Name) string {
	if name.Space == storage.Idempotency {
		return ""
	}
	return name.Text
}

func (s *Store) acquire(ctx context.Context, name storage.Name, set *settings, callback bool) (*Lock, error) {
	if err := s.open("lock's name", name.Text); err != nil {
		return nil, err
	}
	if set.campaign && !set.leading {
		return nil, errs.Invalid("KeepCampaigning is only for Lead")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l, err := s.reenter(ctx, name, set, callback); l != nil || err != nil {
		return l, err
	}

	if err := s.db.MayWrite(ctx); err != nil {
		return nil, err
	}

	s.calls.Add()
	defer s.calls.Done()
	cutoff := s.cutoff(ctx, set)
	began := time.Now()
	req := lease.Request{Name: name, Terms: set.Terms, Scoped: callback}
	if set.maxWait >= 0 {
		req.Until = began.Add(min(set.maxWait, 100*check.MaxLease))
	}
	wait, cancel := async.Until(ctx, cutoff)
	defer cancel()
	var grant *lease.Lease
	err := s.withBusyTimeout(wait, set, func(ctx context.Context) (err error) {
		grant, err = s.claims.Acquire(ctx, req)
		return err
	})
	if err == nil {
		l, err := s.hold(ctx, cutoff, grant, set, callback, began)
		if err != nil {
			_ = grant.Release(false) // or else it expires
		}
		return l, err
	}

	switch {
	case errors.Is(err, ErrHeld):
		err = fmt.Errorf("%w: %q", err, label(name))
	case ctx.Err() != nil:
		if !errors.Is(err, ctx.Err()) {
			err = errs.Interruption(ctx, err)
		}
	case cutoff.Err() != nil:
		err = ErrClosed
	}
	err = errs.Wrap(err, fmt.Sprintf("acquiring %q", label(name)))
	if !set.tentative || !errors.Is(err, ErrHeld) {
		s.events.emit(Event{Kind: EventRefused, Name: label(name), Duration: time.Since(began), Err: err})
	}
	return nil, err
}

// reenter returns another entry into a lock that ctx already holds, if there is one and that is wanted.
func (s *Store) reenter(ctx context.Context, name storage.Name, set *settings, callback bool) (*Lock, error) {
	outer, _ := ctx.Value(heldKey{s, name}).(*Lock)
	if outer == nil || outer.err() != nil {
		return nil, nil
	}
	if !set.reentrant {
		s.events.warn("dblock: a lock is asked for inside itself, without Reentrant, and may wait for ever", "name", label(name))
		return nil, nil
	}
	if held := outer.lease.Terms; !held.Exclusive() && (set.Weight > held.Weight || set.Limit < held.Limit) {
		return nil, errs.Invalid("%q is held shared or in part, and cannot be upgraded from inside", name.Text)
	}
	return outer.enter(ctx, callback), nil
}
