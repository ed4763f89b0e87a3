package sagas

import (
	"context"
	"errors"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// An amendment changes a saga from outside its driver, while the row is locked. It reports whether there is anything to write.
type amendment func(saga *sagastore.Record, now sqldb.Time) (write bool, err error)

// amend makes one attempt at an amendment, and has the saga looked at. The write raises the row's count of amendments.
// A driver that has the saga therefore fails in its next write, reads the row again, and sees the change before it goes on.
func (c *Client) amend(ctx context.Context, name, id string, change amendment) error {
	clock, err := c.clock.Start(ctx)
	if err != nil {
		return err
	}
	err = c.host.DB().ReadCommitted(ctx, func(session *sqldb.Session) error {
		stored, err := c.store.Lock(session, name, id)
		switch {
		case err != nil:
			return err
		case !stored.Exists:
			return errNoSaga(name, id)
		case stored.Damage != nil:
			return stored.Damage
		}

		now := clock()
		amended := stored
		write, err := change(&amended, now)
		if err != nil || !write {
			return err
		}
		amended.Amendments++
		amended.Header = amended.Woken(now)
		return c.store.SaveLocked(session, sagastore.Replacing(stored, amended))
	})
	if err != nil {
		return err
	}
	c.announce(name, id)
	return nil
}

// announce tells this process's workers and waiters that a saga has been amended.
func (c *Client) announce(name, id string) {
	c.queues.Wake(sagastore.QueueID(name))
	c.changes.notify(sagastore.RefOf(name, id))
}

// amendWithRetries is amend for a change that is safe to repeat.
func (c *Client) amendWithRetries(ctx context.Context, name, id string, change amendment) error {
	if err := c.Check(name, id); err != nil {
		return err
	}
	return retryAmendment(ctx, func(ctx context.Context) error { return c.amend(ctx, name, id, change) })
}

func retryAmendment(ctx context.Context, attempt func(context.Context) error) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, attempt(ctx) })
	if sqldb.KindOf(err).InDoubt() {
		return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error())
	}
	return errs.Wrap(err, "changing the saga")
}

// Abort is saga.Saga.Abort.
func (c *Client) Abort(ctx context.Context, name, id string) error {
	return c.amendWithRetries(ctx, name, id, func(saga *sagastore.Record, now sqldb.Time) (bool, error) {
		switch {
		case saga.Progress.Phase == progress.Undoing && saga.Hangs(now):
			return false, errHangs(*saga)
		case saga.AbortRequested || saga.Progress.RollingBack():
			return false, nil
		case saga.Progress.ForwardOnly:
			return false, fmt.Errorf("%w: the saga %q can only go forward, or is done", errs.ErrConflict, id)
		}
		saga.AbortRequested = true
		return true, nil
	})
}

// Retry is saga.Inspector.Retry if target is nil, and otherwise saga.Inspector.RetryBranch.
func (c *Client) Retry(ctx context.Context, name, id string, target *progress.Target) error {
	return c.amendWithRetries(ctx, name, id, func(saga *sagastore.Record, now sqldb.Time) (bool, error) {
		switch {
		case saga.Progress.Over():
			return false, fmt.Errorf("%w: the saga %q has ended", errs.ErrConflict, id)
		case saga.Hangs(now):
			return false, errHangs(*saga)
		}

		retried, err := saga.Progress.RetryNow(target, c.host.Owner(), now)
		switch {
		case errors.Is(err, progress.ErrNoSuchCall):
			return false, fmt.Errorf("%w: the saga %q has no call to retry for %v", errs.ErrConflict, id, target)
		case err != nil:
			return false, fmt.Errorf(
				"%w: another attempt would repeat what the saga %q has committed: mark the call as done, or abort the saga", errs.ErrConflict, id)
		case retried.Same(saga.Progress):
			// A saga that is due already needs no write, which would only hide for how long it has been due.
			return saga.State != store.Running && !saga.Overdue(now), nil
		}
		saga.Progress = retried
		// A driver takes a new version for a write of its own.
		if saga.State != store.Running {
			saga.Version++
		}
		return true, nil
	})
}

// MarkDone is saga.Inspector.MarkBranchDone. It is not repeated after a lost reply, since the repeat would find another call next, and give a conflict.
func (c *Client) MarkDone(ctx context.Context, name, id string, target progress.Target, action progress.Action) error {
	if err := c.Check(name, id); err != nil {
		return err
	}
	markDone := func(saga *sagastore.Record, now sqldb.Time) (bool, error) {
		marked, err := saga.Progress.MarkDone(target, action, c.host.Owner(), now)
		switch {
		case err != nil:
			return false, fmt.Errorf("%w: the next call of the saga %q is not the %s of %v", errs.ErrConflict, id, action, target)
		case saga.AbortRequested && saga.Progress.AtPivot():
			return false, fmt.Errorf("%w: the saga %q has been aborted", errs.ErrConflict, id)
		case saga.State == store.Running:
			return false, fmt.Errorf("%w: a process has the saga %q: try again when its call has ended", errs.ErrHeld, id)
		}
		if !saga.Progress.HasOtherCallsInDoubt(target) {
			saga.Header = saga.Survived()
		}
		saga.Progress = marked
		saga.Version++
		return true, nil
	}
	err := optin.WriteOnce(ctx, func(ctx context.Context) error {
		return c.amend(ctx, name, id, markDone)
	})
	return errs.Wrap(err, "changing the saga")
}

// errHangs is the answer to an operator whose request can do nothing for a saga that hangs.
func errHangs(saga sagastore.Record) error {
	cure := "restart the process that has it, or start one that calls Work if that process has died"
	if saga.Progress.MayRollBack() {
		cure = "abort the saga, or " + cure
	}
	return fmt.Errorf("%w: the last call of the saga %q has not returned: %s", errs.ErrHeld, saga.ID, cure)
}
