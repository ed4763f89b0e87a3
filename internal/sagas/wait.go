package sagas

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A caller that waits reads its saga after shortestInterval, and then less often, up to longestInterval.
const (
	shortestInterval = 4 * time.Millisecond
	longestInterval  = 256 * time.Millisecond
)

// A waiter is a call of Run or of Wait.
type waiter interface {
	// look does what the saga needs of this caller now, and returns how long to rest. interval is the present time between looks.
	look(ctx context.Context, interval time.Duration) (rest time.Duration, err error)
	lastSeen() sagastore.Record
	// sitsOutOutages reports whether a failure of the database is to be retried, rather than returned.
	sitsOutOutages() bool
}

// waitForEnd has a waiter look at a saga again and again, until the saga has ended.
func (r *Runner) waitForEnd(ctx context.Context, id string, w waiter) (sagastore.Record, error) {
	changes, unsubscribe := r.changes.subscribe(r.refOf(id))
	defer unsubscribe()
	backoff := loop.OutageBackoff()

	for interval := shortestInterval; ; interval = min(2*interval, longestInterval) {
		// Both channels are taken before the look, so that no change between the look and the rest is missed.
		changed := changes.Next()
		wokenUp := r.pacer.Wakeups.Next()
		r.pacer.Underway.Add()
		rest, failure := w.look(ctx, interval)
		r.pacer.Underway.Done()

		if w.lastSeen().State == store.Done {
			return w.lastSeen(), nil
		}
		if failure != nil {
			if isFinal(failure) || !w.sitsOutOutages() {
				return sagastore.Record{}, failure
			}
			if err := r.pacer.BackOff(ctx, &backoff, r.def.Name, failure); err != nil {
				return sagastore.Record{}, err
			}
			continue
		}
		backoff = loop.OutageBackoff()

		timer := time.NewTimer(rest)
		select {
		case <-timer.C:
		case <-changed:
			interval = shortestInterval
		case <-wokenUp:
		case <-ctx.Done():
		case <-r.pacer.Stopping.Done():
		}
		timer.Stop()
		if err := r.pacer.Halted(ctx); err != nil {
			return sagastore.Record{}, err
		}
	}
}

// untilGridPoint returns the time until the next multiple of interval. Callers whose rests end together share their reads.
func untilGridPoint(interval time.Duration) time.Duration {
	return time.Until(time.Now().Truncate(interval).Add(interval))
}

// Wait returns a saga's row once the saga has ended. It drives nothing.
func (r *Runner) Wait(ctx context.Context, id string) (sagastore.Record, error) {
	if err := ctx.Err(); err != nil {
		return sagastore.Record{}, err
	}
	return r.waitForEnd(ctx, id, &waitCall{Runner: r, id: id})
}

// A waitCall is one call of Wait.
type waitCall struct {
	*Runner
	id  string
	row sagastore.Record
}

func (c *waitCall) lastSeen() sagastore.Record { return c.row }

func (c *waitCall) sitsOutOutages() bool { return true }

func (c *waitCall) look(ctx context.Context, interval time.Duration) (time.Duration, error) {
	rest := untilGridPoint(interval)
	summary, err := c.store.Summary(ctx, c.refOf(c.id))
	switch {
	case err != nil:
		return 0, err
	case !summary.Exists:
		return 0, errNoSaga(c.def.Name, c.id)
	case summary.State != store.Done:
		return rest, nil
	}

	saga, err := c.store.Record(ctx, c.refOf(c.id))
	if err == nil && saga.Summary == summary {
		c.row = saga
	}
	return 0, err
}
