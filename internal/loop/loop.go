// Package loop is for calls that go on through outages until their context ends or the store stops.
package loop

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Pacer does the waiting for one store's loops, and says when they are to end.
type Pacer struct {
	// Stopping ends when the store starts to shut down.
	Stopping context.Context
	// Closed ends when the store starts to end the work that is under way.
	Closed context.Context
	// Warn logs a warning.
	Warn func(message string, args ...any)
	// Wakeups broadcasts when work may be due sooner than was thought: an operator has acted, or a test has moved the time.
	Wakeups *async.Broadcaster
	// Underway counts the work that a test lets finish before it moves the time.
	Underway *async.Tasks
}

// OutageBackoff returns the retry delays for a database that has failed.
func OutageBackoff() retry.Backoff {
	return retry.Backoff{Next: 50 * time.Millisecond, Max: 2 * time.Second}
}

// Halted returns why the loop has to stop: the error of ctx, or ErrClosed. It returns nil if the loop may go on.
func (p Pacer) Halted(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(p.Stopping)
}

// CutShort reports whether a stop caused the error that some work returned. Such work counts as
// interrupted, and not as failed. The argument caller is the context of the call that runs the work, such as Schedule or Consume.
func (p Pacer) CutShort(caller context.Context, err error) bool {
	switch {
	case err == nil:
		return false
	case p.Closed.Err() != nil:
		// Close ends every lock's context, in no order. Any error may result from that.
		return true
	case p.RefusedByStop(err):
		return true
	case caller.Err() == nil:
		return false
	}

	// The caller has stopped. A permanent error still counts as a failure, unless it plainly
	// came from the stop, since some work marks every error as permanent without looking.
	causedByStop := errors.Is(err, context.Canceled) || errors.Is(err, sql.ErrTxDone)
	return causedByStop || !errs.IsPermanent(err)
}

// RefusedByStop reports whether some work failed only because the store, which is stopping, refused one of its calls.
// It also looks at the error's text, because the user's code may have kept no more of the refusal than that.
func (p Pacer) RefusedByStop(err error) bool {
	if err == nil || p.Stopping.Err() == nil {
		return false
	}
	return errors.Is(err, errs.ErrClosed) || strings.Contains(err.Error(), errs.ErrClosed.Error())
}

// Sleep waits for d, or until the loop is halted or wake is closed, and returns what Halted does. The channel may be nil.
func (p Pacer) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	case <-p.Stopping.Done():
	}
	return p.Halted(ctx)
}

// BackOff logs a failure of the database, and waits for the next retry delay.
// It returns an error if the loop is halted, or if waiting would not cure the failure.
func (p Pacer) BackOff(ctx context.Context, delays *retry.Backoff, name string, failure error) error {
	// A stop comes first, since the failure may only be that the pool was closed after the stop.
	if err := p.Halted(ctx); err != nil {
		return err
	}
	if errors.Is(failure, errs.ErrInvalid) || sqldb.IsBadSetup(failure) {
		return failure
	}
	p.Warn("dblock: the database failed, and will be tried again", "name", name, "error", failure)
	return p.Sleep(ctx, delays.NextDelay(), nil)
}
