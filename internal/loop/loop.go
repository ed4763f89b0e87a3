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
	"github.com/dblock/dblock/internal/sqldb"
)

// A Pacer rests one store's loops, and says when they are to end.
type Pacer struct {
	// Stopping ends when the store starts to shut down, and Closed when it starts to end the work that is under way.
	Stopping, Closed context.Context
	Warn             func(message string, args ...any)
	// Wakeups broadcasts when work may be due sooner than was thought: an operator has acted, or a test has moved the time.
	Wakeups *async.Broadcaster
	// Underway counts the work that a test lets finish before it moves the time.
	Underway *async.Tasks
}

// OutagePauses returns the pauses between attempts to reach a database that has failed.
func OutagePauses() async.Backoff {
	return async.Backoff{Next: 50 * time.Millisecond, Max: 2 * time.Second}
}

// Halted returns why the loop has to stop, if it has.
func (p Pacer) Halted(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(p.Stopping)
}

// CutShort reports whether some work's error is the doing of a stop, so that the work is interrupted and has not failed.
// caller is the context of the call that runs the work, such as Schedule or Consume.
func (p Pacer) CutShort(caller context.Context, err error) bool {
	switch {
	case err == nil:
		return false
	case p.Closed.Err() != nil:
		// Close ends every lock's context, in no order. Any error may come of that.
		return true
	case p.RefusedByStop(err):
		return true
	case caller.Err() == nil:
		return false
	}
	// Work that marks every error as permanent has not thereby decided that a stop is the end of it.
	return !errs.IsPermanent(err) || errors.Is(err, context.Canceled) || errors.Is(err, sql.ErrTxDone)
}

// RefusedByStop reports whether some work failed only because the store is stopping, and has refused it a call.
// The user's code may have kept no more of that refusal than its text.
func (p Pacer) RefusedByStop(err error) bool {
	if err == nil || p.Stopping.Err() == nil {
		return false
	}
	return errors.Is(err, errs.ErrClosed) || strings.Contains(err.Error(), errs.ErrClosed.Error())
}

// Sleep waits for d, unless the loop is halted first, or wake is closed. wake may be nil.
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

// BackOff pauses after a failure that may pass. It returns an error if there is no point in going on.
func (p Pacer) BackOff(ctx context.Context, pause *async.Backoff, name string, failure error) error {
	if err := p.Halted(ctx); err != nil { // the pool may have been closed since
		return err
	}
	if errors.Is(failure, errs.ErrInvalid) || sqldb.IsBadSetup(failure) {
		return failure
	}
	p.Warn("dblock: the database failed, and will be tried again", "name", name, "error", failure)
	return p.Sleep(ctx, pause.Draw(), nil)
}
