package dblock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

const (
	// busyPatience is how far past its MaxWait a request waits for a database that is busy.
	busyPatience = 15 * time.Second
	// poolPatience is how far past it one waits for a pool that gives no connection at all.
	// A try has set no bound of its own, so it gets the longer time there too.
	poolPatience = time.Second
)

// withBusyTimeout calls op, and ends its context if the database keeps it well past the caller's MaxWait.
// Whichever deadline ends op, the error names the pool if that was the cause.
func (s *Store) withBusyTimeout(ctx context.Context, set *settings, op func(context.Context) error) error {
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if wait := min(set.maxWait, 100*check.MaxLease); wait >= 0 {
		defer time.AfterFunc(wait+busyPatience, func() { cancel(errStayedBusy) }).Stop()
		if wait > 0 {
			defer time.AfterFunc(wait+poolPatience, func() {
				for s.db.Starvation(poolPatience/2) == nil && async.Sleep(bounded, poolPatience/10) {
					continue
				}
				cancel(errStayedBusy)
			}).Stop()
		}
	}
	err := op(bounded)
	if err == nil || bounded.Err() == nil || errors.Is(err, ErrHeld) {
		return err
	}
	if ctx.Err() == nil {
		// The caller's context is live, so the error must not match context.Canceled.
		err = fmt.Errorf("%w: %s", errStayedBusy, err.Error())
	}
	return errs.Join(err, s.db.Starvation(poolPatience/10))
}

var errStayedBusy = errors.New("the database stayed busy")
