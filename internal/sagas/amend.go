package sagas

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// ErrSignalDiffers is saga.ErrSignalDiffers.
var ErrSignalDiffers = errors.New("dblock: the step has had a signal with a different payload")

// An amendment changes a saga from outside its driver, while the row is locked. It reports whether there is anything to write.
type amendment func(session *sqldb.Session, saga *sagastore.Record, now sqldb.Time) (write bool, err error)

// amend makes one attempt at an amendment, and has the saga looked at. The write raises the row's count of amendments.
// A driver that has the saga therefore fails in its next write, reads the row again, and sees the change before it goes on.
func (c *Client) amend(ctx context.Context, name, id string, change amendment) error {
	key := sagastore.RefOf(name, id)
	clock, err := c.clock.Start(ctx)
	if err != nil {
		return err
	}
	err = c.host.DB().ReadCommitted(ctx, func(session *sqldb.Session) error {
		stored, err := c.store.Lock(session, key)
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
		write, err := change(session, &amended, now)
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
	c.queues.Wake(sagastore.QueueID(name))
	c.changes.notify(key)
	return nil
}

// amendWithRetries is amend for a change that is safe to repeat.
func (c *Client) amendWithRetries(ctx context.Context, name, id string, change amendment) error {
	if err := c.Check(name, id); err != nil {
		return err
	}
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.amend(ctx, name, id, change)
	})
	if sqldb.KindOf(err).InDoubt() {
		return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error())
	}
	return errs.Wrap(err, "changing the saga")
}

// Signal is saga.Saga.Signal.
func (c *Client) Signal(ctx context.Context, name, id, step string, payload []byte) error {
	if err := cmp.Or(check.Name("step's name", step), check.Value("signal's payload", payload)); err != nil {
		return err
	}
	return c.amendWithRetries(ctx, name, id, func(session *sqldb.Session, saga *sagastore.Record, _ sqldb.Time) (bool, error) {
		awaits := slices.ContainsFunc(saga.Progress.Steps, func(s progress.Step) bool { return s.Name == step && s.Await })
		if !awaits {
			return false, errs.Invalid("the saga %q has no step %q that awaits a signal", id, step)
		}

		added, err := c.store.AddSignal(session, saga.Nonce, step, payload)
		if err != nil {
			return false, err
		}
		if !added {
			earlier, err := c.store.Signal(session, saga.Nonce, step)
			if err == nil && !bytes.Equal(earlier, payload) {
				err = fmt.Errorf("%w (step %q of the saga %q)", ErrSignalDiffers, step, id)
			}
			return false, err
		}

		if saga.AbortRequested || saga.Progress.RollingBack() {
			return false, fmt.Errorf("%w: the saga %q has gone on without that signal", errs.ErrConflict, id)
		}
		// A saga can be done without the signal if an operator has marked the step as done. That is no conflict.
		return !saga.Progress.Over(), nil
	})
}

// Abort is saga.Saga.Abort.
func (c *Client) Abort(ctx context.Context, name, id string) error {
	return c.amendWithRetries(ctx, name, id, func(_ *sqldb.Session, saga *sagastore.Record, now sqldb.Time) (bool, error) {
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

// Retry is saga.Inspector.Retry.
func (c *Client) Retry(ctx context.Context, name, id string) error {
	return c.amendWithRetries(ctx, name, id, func(_ *sqldb.Session, saga *sagastore.Record, now sqldb.Time) (bool, error) {
		switch {
		case saga.Progress.Over():
			return false, fmt.Errorf("%w: the saga %q has ended", errs.ErrConflict, id)
		case saga.Hangs(now):
			return false, errHangs(*saga)
		case saga.State == store.Running, saga.Overdue(now): // it is due already, and a write would only hide for how long
			return false, nil
		case saga.Progress.CommittedItself():
			return false, fmt.Errorf(
				"%w: another attempt would repeat what the saga %q has committed: mark the call as done, or abort the saga", errs.ErrConflict, id)
		case saga.Progress.Due > now:
			saga.Progress = saga.Progress.RetryNow(c.host.Owner(), now)
			saga.Version++
		}
		return true, nil
	})
}

// MarkDone is saga.Inspector.MarkDone. It is not repeated after a lost reply, since the repeat would find another call next, and give a conflict.
func (c *Client) MarkDone(ctx context.Context, name, id, step string, action progress.Action) error {
	if err := c.Check(name, id); err != nil {
		return err
	}
	markDone := func(_ *sqldb.Session, saga *sagastore.Record, now sqldb.Time) (bool, error) {
		p := saga.Progress
		switch {
		case !p.InStep() || p.Current().Name != step || p.Action() != action:
			return false, fmt.Errorf("%w: the next call of the saga %q is not the %s of %q", errs.ErrConflict, id, action, step)
		case saga.AbortRequested && p.AtPivot():
			return false, fmt.Errorf("%w: the saga %q has been aborted", errs.ErrConflict, id)
		case saga.State == store.Running:
			return false, fmt.Errorf("%w: a process has the saga %q: try again when its call has ended", errs.ErrHeld, id)
		}
		saga.Progress = p.After(progress.Result{Outcome: progress.MarkedDone, Text: c.host.Owner()}, retry.Policy{}, now)
		saga.Version++
		saga.Header = saga.Survived()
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
