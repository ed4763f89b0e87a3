package sagas

import (
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// Run starts a saga unless it has been started, and returns its row once it has ended.
// Meanwhile it has this process drive the saga whenever that is due and nobody else does.
func (r *Runner) Run(ctx context.Context, request *StartRequest) (sagastore.Record, error) {
	if err := ctx.Err(); err != nil {
		return sagastore.Record{}, err
	}
	call := &runCall{Runner: r, request: request, assumeNew: request.loss == nil}
	defer func() {
		if call.responsible && call.row.State != store.Done && ctx.Err() != nil {
			r.finishInBackground(ctx, request.row.ID)
		}
	}()
	return r.waitForEnd(ctx, request.row.ID, call)
}

// A runCall is one call of Run.
type runCall struct {
	*Runner
	request *StartRequest
	// assumeNew spares the first look its read, since most sagas are new.
	assumeNew bool
	// mayHaveStarted is set once a write that starts the saga may have applied.
	mayHaveStarted bool
	// responsible is set once this call has tried to drive the saga, or has joined it. The process must then see the saga through.
	responsible bool
	// row is the saga as it was last seen. It exists only once the saga is known to be the one that the request asks for.
	row sagastore.Record
}

func (c *runCall) lastSeen() sagastore.Record { return c.row }

// sitsOutOutages is false until the saga may exist, since an error then tells the caller that nothing has begun.
func (c *runCall) sitsOutOutages() bool { return c.mayHaveStarted || c.row.Exists }

// look starts, joins or claims the saga, whichever it needs now.
func (c *runCall) look(ctx context.Context, interval time.Duration) (time.Duration, error) {
	rest := untilGridPoint(interval)
	key := c.request.row.Ref()
	var summary sagastore.Summary
	if !c.assumeNew {
		var err error
		summary, err = c.store.Summary(ctx, key)
		if err != nil {
			return 0, err
		}
	}
	c.assumeNew = false
	if !summary.Exists {
		return c.start(ctx, rest)
	}

	claimable, recheckIn, err := c.claimable(ctx, summary, interval)
	if err != nil {
		return 0, err
	}
	rest = min(rest, recheckIn)
	newlyReleased := summary.State == store.Ready && summary.Version != c.row.Version
	worthReading := claimable || newlyReleased || summary.State == store.Done
	if c.row.Exists && !worthReading {
		return rest, nil
	}

	saga, err := c.store.Record(ctx, key)
	if err != nil || saga.Summary != summary {
		return 0, err // a row that has changed meanwhile is looked at again at once
	}
	if err := c.joinIfNew(saga); err != nil {
		return 0, err
	}
	c.row = saga
	if !claimable && !c.mayRescue(saga) {
		return rest, nil
	}
	return c.drive(ctx, saga, max(rest, shortestInterval))
}

// mayRescue reports whether a process that cannot drive the saga has put it back, and this process can drive it.
// The saga is then claimed before it is due, since that process's worker would otherwise win it again and again.
func (c *runCall) mayRescue(saga sagastore.Record) bool {
	return saga.State == store.Ready && saga.Obstacle != "" && c.obstacleTo(saga) == nil
}

// start is for a saga that has no row.
func (c *runCall) start(ctx context.Context, rest time.Duration) (time.Duration, error) {
	switch {
	case c.row.Exists: // the row has been deleted, and starting again would repeat the steps
		return 0, errNoSaga(c.def.Name, c.row.ID)
	case c.request.loss != nil:
		return 0, c.request.errLoss()
	}
	return c.drive(ctx, c.request.row, rest)
}

// claimable reports whether the saga is due, or its holder has gone. It also returns how soon that may change by itself.
func (c *runCall) claimable(ctx context.Context, summary sagastore.Summary, interval time.Duration) (bool, time.Duration, error) {
	switch {
	case summary.State == store.Ready:
		now, err := c.clock.Start(ctx)
		if err != nil {
			return false, 0, err
		}
		return summary.Claimable(now(), false), summary.Due.Sub(now()) + time.Millisecond, nil
	case summary.State == store.Running && interval == longestInterval:
		// Asking after a holder takes statements of its own, so it is not done for a saga that ends soon.
		gone, err := c.queues.HolderGone(ctx, summary.Holder)
		return gone, interval, err
	}
	return false, interval, nil
}

// joinIfNew checks that a saga which this call has not seen before was started with the same state.
func (c *runCall) joinIfNew(saga sagastore.Record) error {
	if c.row.Exists && saga.Nonce == c.row.Nonce {
		return nil
	}
	if !c.request.repeats(saga) {
		return c.request.errNoRepeat()
	}
	c.warnOfLoss(c.request)
	c.responsible = true
	return nil
}

// drive waits for a driver to take the saga as far as it can go. If another call has a driver on the saga, drive only returns rest.
func (c *runCall) drive(ctx context.Context, saga sagastore.Record, rest time.Duration) (time.Duration, error) {
	c.responsible = true
	done := c.startDriver(ctx, saga)
	if done == nil {
		return rest, nil
	}
	select {
	case result := <-done:
		c.mayHaveStarted = c.mayHaveStarted || result.mayHaveWritten
		if result.row.Exists {
			c.row = result.row
		}
		if errors.Is(result.err, errTakenOver) {
			return 0, nil
		}
		return 0, result.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// isFinal reports whether an error is an answer about the saga, rather than an outage.
func isFinal(err error) bool {
	return errors.Is(err, errs.ErrConflict) || errors.Is(err, errs.ErrNotFound)
}
