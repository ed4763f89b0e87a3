package dblock

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// Reap makes one pass over the tables, in small pages, and returns the number
// of dead rows that it deleted. A released or expired lock, record or run keeps
// its row for a minute first, so that fences and versions never repeat.
//
// The stores of a fleet do this by themselves, one at a time (see [WithReapInterval]).
// Any number may also call it at once, and it only saves space: nothing depends on it.
func (s *Store) Reap(ctx context.Context) (int, error) { return s.reap(ctx, s.reaper.SweepAll) }

// reap makes one pass, and tells the observers of it unless ctx cut it short.
func (s *Store) reap(ctx context.Context, pass func(context.Context) (int, error)) (int, error) {
	if err := s.checkOpen(); err != nil {
		return 0, err
	}
	began := time.Now()
	deleted, err := pass(ctx)
	err = errs.Wrap(err, "reaping")
	if ctx.Err() == nil {
		s.events.emit(Event{Kind: EventReaped, Count: deleted, Duration: time.Since(began), Err: err})
	}
	return deleted, err
}

// reapUntilStopping is the store's background reaper.
func (s *Store) reapUntilStopping() {
	// The jitter keeps a fleet that started together from reaping together.
	jitter := s.reapInterval / 4
	shortestInterval := s.reapInterval - jitter
	sweepDue := func(ctx context.Context) (int, error) { return s.reaper.SweepDue(ctx, shortestInterval) }

	for async.Sleep(s.stopping, s.reapInterval-rand.N(jitter)) {
		_, err := s.reap(s.stopping, sweepDue)
		if err != nil && s.stopping.Err() == nil {
			s.events.warn("dblock: reaping failed", "error", err)
		}
	}
}
