// Package dblockgocron lets gocron v2 schedulers on several nodes share their jobs.
//
// gocron tells a locker a job's name but not its tick, and cannot be told that a
// lock was lost. So these adapters promise less than [dblock.Store.Schedule]:
//
//   - With a [Locker], runs of a job do not overlap while the lock is kept. A tick
//     is not repeated as long as the nodes' clocks differ by less than the minimum hold.
//   - With an [Elector], one node starts jobs at a time. Around a change of
//     leader a tick may be missed or repeated, and a job that is running goes on.
//   - With either, a run is lost if its node dies, and is not stopped if its node loses the lock.
package dblockgocron

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/dblock/dblock"
)

// Locker returns a locker for gocron.WithDistributedLocker. A job's lock has the
// job's name, so give each job one with gocron.WithName.
//
// Each lock is kept for at least minHold. Choose it above the nodes' clock skew
// and below the shortest time between ticks.
func Locker(store *dblock.Store, minHold time.Duration, opts ...dblock.LockOption) gocron.Locker {
	opts = append([]dblock.LockOption{dblock.HoldAtLeast(minHold)}, opts...)
	return locker{store: store, opts: opts}
}

// A locker implements gocron.Locker.
type locker struct {
	store *dblock.Store
	opts  []dblock.LockOption
}

// Lock does not wait. If another node has the lock, it gives an error, and gocron then skips the tick on this node.
func (l locker) Lock(ctx context.Context, key string) (gocron.Lock, error) {
	held, err := l.store.TryAcquire(ctx, key, l.opts...)
	if err != nil {
		return nil, err
	}
	return lock{held: held}, nil
}

// A lock implements gocron.Lock.
type lock struct{ held *dblock.Lock }

func (l lock) Unlock(ctx context.Context) error { return l.held.Release(ctx) }

var errNotLeader = errors.New("dblockgocron: this node is not the leader")

// An Elector is for gocron.WithDistributedElector. It leads only while [Elector.Run] is running.
type Elector struct {
	store *dblock.Store
	name  string
	opts  []dblock.LockOption
	// term is the context of this node's latest time as leader, which ends when the lock is lost. It is nil before the first.
	term atomic.Pointer[context.Context]
}

// NewElector returns an elector among the nodes that use the same name.
func NewElector(store *dblock.Store, name string, opts ...dblock.LockOption) *Elector {
	return &Elector{store: store, name: name, opts: opts}
}

// Run campaigns until ctx ends or the store shuts down, and returns as [dblock.Store.Lead] does.
func (e *Elector) Run(ctx context.Context) error {
	return e.store.Lead(ctx, e.name, func(ctx context.Context, _ *dblock.Lock) error {
		e.term.Store(&ctx)
		<-ctx.Done()
		return context.Cause(ctx)
	}, e.opts...)
}

// IsLeader returns nil if this node leads. It makes no round trip.
func (e *Elector) IsLeader(context.Context) error {
	term := e.term.Load()
	if term == nil || (*term).Err() != nil {
		return errNotLeader
	}
	return nil
}
