package dblock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// MaxWait bounds the wait for a lock that somebody holds. A database that is only busy is no reason
// to give up, so its statements are retried past MaxWait, but not for ever. These are the limits.
const (
	// busyAllowance is how far past its MaxWait a request waits for a database that is busy.
	busyAllowance = 15 * time.Second
	// starvedAllowance is how far past its MaxWait a request waits for a pool that gives no connection
	// at all. A try, whose MaxWait is 0, has set no bound of its own, so it gets busyAllowance there too.
	starvedAllowance = time.Second
)

var errStayedBusy = errors.New("the database stayed busy")

// withBusyTimeout calls op, and ends op's context if the database keeps op well past the
// caller's MaxWait. Whichever context ends op, the error names the pool if that was the cause.
func (s *Store) withBusyTimeout(ctx context.Context, set *settings, op func(context.Context) error) error {
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	if set.hasWaitLimit() {
		busyTimer := time.AfterFunc(set.waitLimit()+busyAllowance, func() { cancel(errStayedBusy) })
		defer busyTimer.Stop()
	}
	if set.maxWait > 0 {
		starvedTimer := time.AfterFunc(set.waitLimit()+starvedAllowance, func() {
			s.awaitStarvation(bounded)
			cancel(errStayedBusy)
		})
		defer starvedTimer.Stop()
	}

	err := op(bounded)
	if err == nil || bounded.Err() == nil || errors.Is(err, ErrHeld) {
		return err
	}
	if ctx.Err() == nil {
		// The caller's context is live, so the error must not match context.Canceled.
		err = fmt.Errorf("%w: %s", errStayedBusy, err.Error())
	}
	return errs.Join(err, s.db.CheckStarvation(starvedAllowance/10))
}

// awaitStarvation returns when the pool has given no connection for a while although one is wanted, or when ctx ends.
func (s *Store) awaitStarvation(ctx context.Context) {
	for s.db.CheckStarvation(starvedAllowance/2) == nil {
		if !async.Sleep(ctx, starvedAllowance/10) {
			return
		}
	}
}
