package dblock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/lease"
)

// A holding is one grant. Each entry into it, the first and any reentrant ones, is a Lock.
//
// Mutexes are taken in this order: the lease's, the holding's, the store's.
type holding struct {
	store   *Store
	lease   *lease.Lease
	granted time.Time
	// tracked is set if Shutdown waits for the grant and Close ends it.
	tracked bool

	mu      sync.Mutex
	entries []*Lock
	cause   error
	maxHold *time.Timer
	warned  bool // about being held for long
}

// longHold is how many TTLs make a hold unusually long.
const longHold = 10

// hold turns a grant into a lock, unless cutoff has ended. See Store.cutoff.
func (s *Store) hold(ctx, cutoff context.Context, grant *lease.Lease, set *settings, callback bool, began time.Time) (*Lock, error) {
	h := &holding{
		store: s, lease: grant, granted: time.Now(),
		tracked: callback || !grant.Terms.Manual, warned: set.leading || set.maxHold > 0,
	}
	l := &Lock{holding: h, callback: callback}
	h.entries = []*Lock{l}
	l.ctx = bind(context.WithoutCancel(ctx), l)

	s.mu.Lock()
	tooLate := cutoff.Err() != nil
	if !tooLate && h.tracked {
		s.holdings[h] = struct{}{}
		s.holds.Add()
	}
	s.mu.Unlock()
	if tooLate {
		return nil, ErrClosed
	}
	h.emit(EventGranted, h.granted.Sub(began), nil)
	grant.Start(lease.Hooks{Ended: h.ended, Renewed: h.renewed})

	h.mu.Lock()
	defer h.mu.Unlock()
	if limit := set.maxHold; limit > 0 && h.cause == nil {
		h.maxHold = time.AfterFunc(limit, func() {
			grant.End(fmt.Errorf("%w: it reached its MaxHold of %v: %w", ErrLost, limit, context.DeadlineExceeded))
		})
	}
	return l, nil
}

func (h *holding) emit(kind EventKind, d time.Duration, err error) {
	h.store.events.emit(Event{Kind: kind, Name: label(h.lease.Ref.Name), Fence: h.lease.Fence, Duration: d, Err: err})
}

func (h *holding) warn(message string, args ...any) {
	h.store.events.warn(message, append([]any{"name", label(h.lease.Ref.Name), "fence", h.lease.Fence}, args...)...)
}

// enter adds an entry. It returns nil if the grant has ended.
func (h *holding) enter(ctx context.Context, callback bool) *Lock {
	l := &Lock{holding: h, callback: callback}
	l.ctx = bind(context.WithoutCancel(ctx), l)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cause != nil || len(h.entries) == 0 {
		return nil
	}
	h.entries = append(h.entries, l)
	return l
}

// attach has cancel called when this entry ends.
func (l *Lock) attach(cancel context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.cause != nil:
		cancel(l.cause)
	case l.released:
		cancel(context.Canceled)
	default:
		l.cancels = append(l.cancels, cancel)
	}
}

func (l *Lock) cancel(cause error) {
	for _, cancel := range l.cancels {
		cancel(cause)
	}
	l.cancels = nil
}

// leave ends this entry. It reports whether it had not left before, and whether no other remains.
func (l *Lock) leave() (first, last bool) {
	cause := cmp.Or(l.lease.Err(), context.Canceled) // a loss that is due comes first
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return false, false
	}
	l.released = true
	l.cancel(cause)
	l.entries = slices.DeleteFunc(l.entries, func(e *Lock) bool { return e == l })
	return true, len(l.entries) == 0
}

func (h *holding) ended(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause = cause
	for _, l := range h.entries {
		l.cancel(cause)
	}
	if h.maxHold != nil {
		h.maxHold.Stop()
	}
	if errors.Is(cause, ErrLost) {
		h.emit(EventLost, time.Since(h.granted), cause)
		// A NoRenew lock that runs out has done as it was told.
		if !h.lease.Terms.Manual {
			h.warn("dblock: lock lost", "error", cause)
		}
	} else {
		h.emit(EventReleased, time.Since(h.granted), nil)
	}
	if s := h.store; h.tracked {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.holdings, h)
		s.holds.Done()
	}
}

func (h *holding) renewed(err error, failures int) {
	held := time.Since(h.granted)
	if err != nil {
		h.emit(EventRenewalFailed, held, err)
	}
	if failures == 1 {
		h.warn("dblock: renewal failed, and will be tried again", "error", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.warned && held > longHold*h.lease.Terms.TTL {
		h.warned = true
		h.warn("dblock: lock held unusually long", "held", held.Round(time.Millisecond))
	}
}

// releaseAll ends every grant, and releases the entries that no callback owns.
func (s *Store) releaseAll() error {
	s.mu.Lock()
	holdings := slices.Collect(maps.Keys(s.holdings))
	s.mu.Unlock()
	var locks []*Lock
	for _, h := range holdings {
		h.lease.End(ErrClosed)
		h.mu.Lock()
		for _, l := range h.entries {
			if !l.callback {
				locks = append(locks, l)
			}
		}
		h.mu.Unlock()
	}
	failures := releaseTogether(locks, true)
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil && !errors.Is(err, ErrLost) }); i >= 0 {
		return failures[i]
	}
	return nil
}

// releaseTogether releases at once, so that the releases share statements and one time limit.
func releaseTogether(locks []*Lock, used bool) []error {
	failures := make([]error, len(locks))
	var wg sync.WaitGroup
	for i, l := range locks {
		wg.Go(func() { failures[i] = l.release(used) })
	}
	wg.Wait()
	return failures
}
