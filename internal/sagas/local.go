package sagas

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Local step runs in a transaction that also stores the saga's progress, so that the two commit together or not at all.
// A [sagastore.Marker] shows whether the step has ended that transaction by itself.

// These end a Local step's transaction.
var (
	errStepFailed   = errors.New("the step failed")
	errMarkerExists = errors.New("an earlier run of the attempt has committed")
	errNotSaved     = errors.New("the saga's row has changed, or the marker is gone")
)

// These are what the user is told.
var (
	errCommitted    = errors.New(progress.CommittedItself.Text)
	errRolledBack   = errors.New("it has ended Call.Tx itself with a rollback, and yet returned nil")
	errIgnoredError = errors.New("its transaction was rolled back while it ran, as after an error that it has ignored")
)

// interruptionDelay keeps a driver whose transactions cannot even begin from spinning.
const interruptionDelay = 50 * time.Millisecond

// A localResult is the end of a Local step's transaction.
type localResult struct {
	// call is nil if the step was not called.
	call *finishedCall
	// row is what the transaction has stored, unless it has failed with err.
	row sagastore.Record
	err error
}

// callLocal is call for a Local step.
func (d *driver) callLocal(p progress.Progress, now optin.Now) error {
	ctx, cancel := optin.CallContext(d.leaseCtx, 0)
	defer cancel()
	// A stop ends the wait for the pool's permit, but not a call that has begun.
	unhook := context.AfterFunc(d.pacer.Stopping, cancel)
	permitted, releasePermit, err := d.host.DB().AcquireLongTxPermit(ctx)
	unhook()
	if err != nil {
		if d.pacer.Halted(d.leaseCtx) == nil {
			d.unsaved = d.classify(&attempt{from: p}, err)
		}
		return nil
	}
	defer releasePermit()

	// The wait may have outlasted the saga's deadline, or the store may be stopping.
	next := d.plan(nil, now())
	if next.State != store.Running || !next.Progress.SameCall(p) {
		return nil
	}

	a, end := d.beginAttempt(permitted, p, now)
	defer end()
	var result localResult
	function := stepFunction{step: p.Current().Name, action: p.Action()}
	d.levels.findFitting(function, func(level sql.IsolationLevel) bool {
		result = d.transact(a, level, now)
		wrongLevel := errors.Is(result.err, errStepFailed) && asksForAnotherLevel(result.call.err)
		return !wrongLevel
	})
	releasePermit()

	if result.err != nil {
		return d.explainFailure(a, result)
	}
	d.unsaved = result.call
	d.saved(result.row)
	return nil
}

// transact runs an attempt in a transaction, together with the write of the row that follows the attempt.
func (d *driver) transact(a *attempt, level sql.IsolationLevel, now optin.Now) localResult {
	// The step may take as long as it likes, but not the statements around it.
	watchdog := time.AfterFunc(sqldb.Timeout, a.cancel)
	defer watchdog.Stop()
	marker := sagastore.MarkerOf(d.row.Nonce, a.from)

	var result localResult
	result.err = d.host.DB().TransactAt(a.ctx, level, func(session *sqldb.Session) error {
		result.call = nil // the database may have asked for the transaction to be run again
		added, err := d.store.AddMarker(session, marker)
		if err != nil {
			return err
		}
		if !added {
			return errMarkerExists
		}

		watchdog.Stop()
		result.call = d.invoke(a, session.Tx())
		watchdog.Reset(sqldb.Timeout)
		if result.call.Outcome != progress.Succeeded {
			return errStepFailed
		}

		result.row = d.plan(result.call, now())
		saved, err := d.store.SaveMarked(session, sagastore.Replacing(d.row, result.row), marker)
		if err == nil && !saved {
			return errNotSaved
		}
		return err
	})
	return result
}

// markerCommitted reports whether the attempt that p is at has committed its own transaction.
func (d *driver) markerCommitted(p progress.Progress) (bool, error) {
	marker := sagastore.MarkerOf(d.row.Nonce, p)
	return retryOnOutage(d, func() (bool, error) {
		return d.store.MarkerCommitted(d.writeCtx, marker)
	})
}

// explainFailure works out the result of an attempt whose transaction has failed, and leaves it in d.unsaved.
// If the transaction has stored the progress after all, the write of that result finds the row changed.
func (d *driver) explainFailure(a *attempt, failed localResult) error {
	cutShort := a.ctx.Err() // this comes first, since the timeout may pass during the read
	committed, err := d.markerCommitted(a.from)
	if err != nil {
		return err
	}

	commitRefused := sqldb.KindOf(failed.err) == sqldb.Rejected || errors.Is(cutShort, context.DeadlineExceeded)
	switch {
	case committed:
		d.unsaved = &finishedCall{Result: progress.CommittedItself, from: a.from, err: errCommitted}
	case errors.Is(failed.err, errStepFailed):
		d.unsaved = failed.call
	case errors.Is(failed.err, errNotSaved):
		return d.explainUnsaved(a)
	case errors.Is(failed.err, sql.ErrTxDone) && cutShort == nil:
		result := progress.Result{Outcome: progress.Failed, Text: errRolledBack.Error(), TxEnd: progress.TxRolledBack}
		d.unsaved = &finishedCall{Result: result, from: a.from, err: errRolledBack}
	case failed.call != nil && commitRefused:
		d.unsaved = d.classify(a, fmt.Errorf("committing the step: %w", failed.err))
	default:
		result := progress.Result{Outcome: progress.Interrupted, Text: optin.ErrorText(failed.err), Stopped: d.stoppedBy(failed.err)}
		d.unsaved = &finishedCall{Result: result, from: a.from, err: failed.err}
		async.Sleep(d.leaseCtx, interruptionDelay)
	}
	return nil
}

// explainUnsaved is for a step that has succeeded, but whose save did not apply. Either the row has changed, or the marker was gone.
func (d *driver) explainUnsaved(a *attempt) error {
	before := d.row.Stamp()
	if err := d.reload(); err != nil {
		return err
	}
	// After an amendment, the attempt is simply made again if the saga still wants it.
	if d.row.Stamp() == before {
		d.unsaved = d.classify(a, errIgnoredError)
	}
	return nil
}
