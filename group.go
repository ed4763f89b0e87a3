package dblock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/lease"
)

// A Group is several locks held together.
type Group struct {
	locks []*Lock // sorted by name
	ctx   context.Context
}

// AcquireAll acquires every name or none. It takes them in sorted order, so
// groups cannot deadlock one another, and a repeated name counts once. The
// options apply to each lock, and [MaxWait] to the whole wait.
func (s *Store) AcquireAll(ctx context.Context, names []string, opts ...LockOption) (*Group, error) {
	set, err := s.lockSettings(opts)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errs.Invalid("AcquireAll needs at least one name")
	}
	if err := s.checkCall("lock's name", names...); err != nil {
		return nil, err
	}

	sorted := slices.Compact(slices.Sorted(slices.Values(names)))
	// Losing one lock ends the wait for the others.
	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	locks, err := s.acquireEach(waiting, sorted, set, stopWaiting)
	if ctx.Err() == nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	if err != nil {
		releaseTogether(locks, lease.WaiveMinimumHold)
		return nil, err
	}
	return &Group{locks: locks, ctx: newLockContext(context.WithoutCancel(ctx), locks...)}, nil
}

// acquireEach acquires the names in order, within one MaxWait, and has onEnd called when any of the locks ends.
// With an error, it also returns the locks that it had acquired by then.
func (s *Store) acquireEach(ctx context.Context, names []string, set *settings, onEnd context.CancelCauseFunc) ([]*Lock, error) {
	began := time.Now()
	totalWait := set.maxWait

	var locks []*Lock
	for _, name := range names {
		if totalWait > 0 {
			set.maxWait = max(totalWait-time.Since(began), 0)
		}
		lock, err := s.acquire(ctx, lockName(name), set, untilReleased)
		if err != nil {
			return locks, err
		}
		lock.onEnd(onEnd)
		locks = append(locks, lock)
	}
	return locks, nil
}

// Context returns a context that ends as soon as any of the locks does.
func (g *Group) Context() context.Context { return g.ctx }

// Lock returns the group's lock of that name, or nil if there is none.
func (g *Group) Lock(name string) *Lock {
	i, found := slices.BinarySearchFunc(g.locks, name, func(lock *Lock, name string) int {
		return strings.Compare(lock.Name(), name)
	})
	if !found {
		return nil
	}
	return g.locks[i]
}

// Release releases every lock, as [Lock.Release] does, and joins the errors.
// It is needed after a loss too: the other locks are still held.
func (g *Group) Release(_ context.Context) error {
	return errors.Join(releaseTogether(g.locks, lease.KeepMinimumHold)...)
}
