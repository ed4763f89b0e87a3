package dblock

import (
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// This file has the calls that take a lock. To follow a lock from here to its end, read:
//
//   - acquire.go, which checks the request and passes it to internal/lease.
//   - internal/lease, which claims a row, renews it, and ends the lease before the
//     row can expire. Its package comment says why two holders never overlap.
//   - grant.go, which turns the end of the lease into the end of the lock's context.
//   - guard.go, which stops a holder that was frozen, and has not seen its context end.

// Acquire waits for the named lock, first come, first served across
// processes. A name is 1 to 512 bytes of UTF-8 without NUL, compared byte for byte.
//
// ctx bounds only the wait. The lock is renewed until it is released. After an
// error nothing is held.
func (s *Store) Acquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	return s.users().Acquire(ctx, name, opts...)
}

// TryAcquire is [Store.Acquire] with no wait. It gives [ErrHeld] if the lock is
// held, or if anybody is waiting for it.
func (s *Store) TryAcquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	set, err := s.lockSettings(opts)
	if err != nil {
		return nil, err
	}
	if set.maxWait > 0 {
		return nil, errs.Invalid("TryAcquire does not wait: use Acquire with MaxWait")
	}
	set.maxWait = 0
	return s.acquire(ctx, lockName(name), set, untilReleased)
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

// Resume takes up a [NoRenew] lock by its [Lock.Token], in any process. It does
// not extend the lease: call [Lock.Renew] for that. It gives [ErrLost] if the
// token no longer holds the lock.
//
// Other handles on the lock stay live, and do not see a release through this
// one until they next renew. Keeping them apart is up to the caller.
func (s *Store) Resume(ctx context.Context, name, token string) (*Lock, error) {
	if err := errs.Join(check.Name("token", token), s.checkCall("lock's name", name)); err != nil {
		return nil, err
	}
	began := time.Now()
	resumed, err := s.leases.Resume(ctx, name, token)
	if err != nil {
		return nil, errs.Wrap(err, fmt.Sprintf("resuming %q", name))
	}

	request := s.newLockRequest(ctx, &settings{}, untilReleased, began)
	lock, err := s.newLock(ctx, resumed, request)
	if err != nil {
		return nil, err
	}
	// The row may be so near its expiry that the lease is already over.
	if err := resumed.Err(); err != nil {
		return nil, err
	}
	return lock, nil
}
