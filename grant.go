package dblock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/lease"
)

// longHoldTTLs is how many TTLs make a hold so long that it is logged.
const longHoldTTLs = 10

// A grant is one successful acquire. It joins a lease to the Locks that are the user's handles on it: the first, and one
// for each reentrant request. When the lease ends, so do the handles' contexts. When the last handle is released, so is the lease.
//
// Mutexes are taken in this order: the lease's, the grant's, the store's.
type grant struct {
	store     *Store
	lease     *lease.Lease
	grantedAt time.Time
	// tracked is set if Shutdown waits for the grant, and Close ends it. Only a NoRenew lock outside a callback is not tracked.
	tracked bool

	mu      sync.Mutex
	handles []*Lock
	// cause is why the lease ended. It is nil while the lease is live.
	cause        error
	maxHoldTimer *time.Timer
	// warnIfLong is set while a warning is still to be logged if the lock is held for long.
	warnIfLong bool

	// downgraded is set once Downgrade has begun, and hasGuarded once Guard has been called. guardCalls counts the calls of Guard that have yet to return.
	downgraded bool
	hasGuarded bool
	guardCalls async.Tasks
}

// newLock starts a lease that has just been acquired, and returns the
// first handle on it. It gives ErrClosed if the request's cutoff has passed.
func (s *Store) newLock(ctx context.Context, acquired *lease.Lease, request lockRequest) (*Lock, error) {
	g := &grant{
		store:      s,
		lease:      acquired,
		grantedAt:  time.Now(),
		tracked:    request.scope == duringCallback || !acquired.Terms.Manual,
		warnIfLong: request.purpose != forLeader && request.maxHold == 0,
	}
	lock := g.newHandle(ctx, request.scope)
	g.handles = []*Lock{lock}

	if err := s.register(request.cutoff, g); err != nil {
		return nil, err
	}
	g.emit(EventGranted, g.grantedAt.Sub(request.began), nil)
	acquired.Start(lease.Hooks{Ended: g.leaseEnded, Renewed: g.leaseRenewed})
	if request.maxHold > 0 {
		g.endAfter(request.maxHold)
	}
	return lock, nil
}

// register makes a grant known to Shutdown and Close, or gives ErrClosed if cutoff has ended.
// A cutoff ends under the same mutex, so every grant is either refused here or seen by Close.
func (s *Store) register(cutoff context.Context, g *grant) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cutoff.Err() != nil {
		return ErrClosed
	}
	if g.tracked {
		s.grants[g] = struct{}{}
		s.userWork.Add()
	}
	return nil
}

func (s *Store) deregister(g *grant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.grants, g)
	s.userWork.Done()
}

// endAfter ends the lease when it reaches its MaxHold.
func (g *grant) endAfter(maxHold time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cause != nil {
		return
	}
	g.maxHoldTimer = time.AfterFunc(maxHold, func() {
		g.lease.End(fmt.Errorf("%w: it reached its MaxHold of %v: %w", ErrLost, maxHold, context.DeadlineExceeded))
	})
}

// newHandle returns a Lock whose context has the values of ctx, but does not end with ctx.
func (g *grant) newHandle(ctx context.Context, scope lockScope) *Lock {
	lock := &Lock{grant: g, scope: scope}
	lock.ctx = newLockContext(context.WithoutCancel(ctx), lock)
	return lock
}

// addHandle returns a further handle on the grant, or nil if the grant has ended or is being released.
func (g *grant) addHandle(ctx context.Context, scope lockScope) *Lock {
	lock := g.newHandle(ctx, scope)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cause != nil || len(g.handles) == 0 {
		return nil
	}
	g.handles = append(g.handles, lock)
	return lock
}

// removeHandle ends a handle's contexts, and returns how many handles remain. It reports false if the handle was removed before.
func (g *grant) removeHandle(lock *Lock) (remaining int, removed bool) {
	// If the lease's deadline has passed, the contexts must end with that loss, and not as if by a release.
	cause := cmp.Or(g.lease.Err(), context.Canceled)

	g.mu.Lock()
	defer g.mu.Unlock()
	if lock.released {
		return len(g.handles), false
	}
	lock.released = true
	lock.endContexts(cause)
	g.handles = slices.DeleteFunc(g.handles, func(other *Lock) bool { return other == lock })
	return len(g.handles), true
}

// handlesOutsideCallbacks returns the handles that no callback will release.
func (g *grant) handlesOutsideCallbacks() []*Lock {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.handles), func(lock *Lock) bool { return lock.scope == duringCallback })
}

// leaseEnded is the lease's Ended hook. It is how a holder learns of a loss: every context that depends on the lease ends here.
func (g *grant) leaseEnded(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cause = cause
	for _, lock := range g.handles {
		lock.endContexts(cause)
	}
	if g.maxHoldTimer != nil {
		g.maxHoldTimer.Stop()
	}

	if errors.Is(cause, ErrLost) {
		g.emit(EventLost, time.Since(g.grantedAt), cause)
		// A NoRenew lock that runs out has done as it was told.
		if !g.lease.Terms.Manual {
			g.warn("dblock: lock lost", "error", cause)
		}
	} else {
		g.emit(EventReleased, time.Since(g.grantedAt), nil)
	}

	if g.tracked {
		g.store.deregister(g)
	}
}

// leaseRenewed is the lease's Renewed hook. It only reports.
func (g *grant) leaseRenewed(err error, failures int) {
	heldFor := time.Since(g.grantedAt)
	if err != nil {
		g.emit(EventRenewalFailed, heldFor, err)
	}
	if failures == 1 { // one warning is enough for an outage
		g.warn("dblock: renewal failed, and will be tried again", "error", err)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.warnIfLong && heldFor > longHoldTTLs*g.lease.Terms.TTL {
		g.warnIfLong = false
		g.warn("dblock: lock held unusually long", "held", heldFor.Round(time.Millisecond))
	}
}

func (g *grant) label() string { return label(g.lease.Ref.Name) }

func (g *grant) emit(kind EventKind, duration time.Duration, err error) {
	g.store.events.emit(Event{
		Kind:     kind,
		Name:     g.label(),
		Fence:    g.lease.Fence,
		Duration: duration,
		Err:      err,
	})
}

func (g *grant) warn(message string, args ...any) {
	g.store.events.warn(message, append([]any{"name", g.label(), "fence", g.lease.Fence}, args...)...)
}
