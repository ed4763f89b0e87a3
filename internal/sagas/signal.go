package sagas

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// These are saga.ErrSignalDiffers and saga.ErrSkipped.
var (
	ErrSignalDiffers = errors.New("dblock: the step has had a signal with a different payload")
	ErrSkipped       = errors.New("dblock: the saga has gone on without the step")
)

// Signal is saga.Saga.Signal.
func (c *Client) Signal(ctx context.Context, signal sagastore.Signal) error {
	if err := c.checkSignal(ctx, signal); err != nil {
		return err
	}
	return retryAmendment(ctx, func(ctx context.Context) error {
		err := c.host.DB().ReadCommitted(ctx, func(session *sqldb.Session) error {
			return c.addSignal(session.Exec, signal)
		})
		if err == nil {
			c.announce(signal.Name, signal.ID)
		}
		return err
	})
}

// SignalIn is saga.Saga.SignalTx. After an error the caller must roll tx back.
func (c *Client) SignalIn(ctx context.Context, tx sqldb.Execer, signal sagastore.Signal) error {
	if err := c.checkSignal(ctx, signal); err != nil {
		return err
	}
	// The step may have passed on its transaction without its context.
	if sqlTx, ok := tx.(*sql.Tx); ok {
		if ref, isLocal := c.localTxs.Load(sqlTx); isLocal && ref == sagastore.RefOf(signal.Name, signal.ID) {
			return errOwnSignal(signal)
		}
	}
	defer c.queues.Expect(sagastore.QueueID(signal.Name), queue.CommitPoll)
	return errs.Wrap(c.addSignal(c.store.ExecIn(ctx, tx), signal), "signalling the saga")
}

func (c *Client) checkSignal(ctx context.Context, signal sagastore.Signal) error {
	err := cmp.Or(c.Check(signal.Name, signal.ID), check.Name("step's name", signal.Step), check.Value("signal's payload", signal.Payload))
	if err != nil {
		return err
	}
	if ctx.Value(localCallKey{client: c}) == sagastore.RefOf(signal.Name, signal.ID) {
		return errOwnSignal(signal)
	}
	return nil
}

// errOwnSignal refuses a signal that would change the saga's row under the transaction that is about to write that row.
func errOwnSignal(signal sagastore.Signal) error {
	return errs.Invalid("a Local step cannot signal its own saga %q: put the payload in the state instead", signal.ID)
}

func (c *Client) addSignal(exec sagastore.Exec, signal sagastore.Signal) error {
	result, err := c.store.AddSignal(exec, signal)
	if err != nil {
		return err
	}
	switch result {
	case sagastore.NoSuchSaga:
		return errNoSaga(signal.Name, signal.ID)
	case sagastore.NoSuchAwait:
		return errs.Invalid("the saga %q has no step %q that awaits a signal", signal.ID, signal.Step)
	case sagastore.SignalDiffers:
		return fmt.Errorf("%w (step %q of the saga %q)", ErrSignalDiffers, signal.Step, signal.ID)
	case sagastore.SagaRollingBack:
		return fmt.Errorf("%w: the saga %q has gone on without that signal", errs.ErrConflict, signal.ID)
	case sagastore.StepSkipped:
		return fmt.Errorf("%w (step %q of the saga %q)", ErrSkipped, signal.Step, signal.ID)
	default:
		return nil
	}
}
