package sagas

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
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

// localCallKey is the key under which a Local call's context has its saga's Ref.
type localCallKey struct{ client *Client }

// callLocal makes a Local call on the driver's own goroutine, so the driver writes nothing else meanwhile. Such
// a write might wait for the call's transaction, which may have SQLite's file or the pool's last connection.
//
// callLocal leaves the result in d.unsaved, unless the call's own transaction has stored it.
func (d *driver) callLocal(id progress.BranchID, now optin.Now) error {
	ctx, cancel := optin.CallContext(context.WithValue(d.leaseCtx, localCallKey{client: d.Client}, d.row.Ref()), 0)
	defer cancel()

	// A stop ends the wait for the pool's permit, but not a call that has begun.
	unhook := context.AfterFunc(d.pacer.Stopping, cancel)
	permitted, releasePermit, err := d.host.DB().AcquireLongTxPermit(ctx)
	unhook()
	if err != nil {
		if d.pacer.Halted(d.leaseCtx) == nil {
			a := d.newAttempt(ctx, id, now())
			a.cancel()
			d.unsaved = append(d.unsaved, d.classify(a, err))
		}
		return nil
	}
	defer releasePermit()

	// The wait may have outlasted the saga's deadline, or the store may be stopping.
	if _, move := d.plan(nil, now()); !slices.Contains(move.Calls, id) {
		return nil
	}
	a := d.newAttempt(permitted, id, now())
	defer a.cancel()
	if !d.calls.add(a) {
		return nil
	}
	defer d.calls.remove(a)
	// The watcher starts only now, so that it interrupts this attempt for an abort that came during the wait.
	_, stopWatching := d.watch(now)
	defer stopWatching()

	var result localResult
	d.levels.findFitting(stepFunction{step: a.code.Name, action: a.action}, func(level sql.IsolationLevel) bool {
		result = d.transact(a, level, now)
		wrongLevel := errors.Is(result.err, errStepFailed) && asksForAnotherLevel(result.call.err)
		return !wrongLevel
	})
	releasePermit()

	if result.err != nil {
		failed, err := d.explainFailure(a, result)
		if failed != nil {
			d.unsaved = append(d.unsaved, failed)
		}
		return err
	}
	d.unsaved = append(d.unsaved, result.call)
	d.saved(result.row)
	return nil
}

// transact runs an attempt in a transaction, together with the write of the row that follows the attempt.
func (d *driver) transact(a *attempt, level sql.IsolationLevel, now optin.Now) localResult {
	// The step may take as long as it likes, but not the statements around it.
	watchdog := time.AfterFunc(sqldb.Timeout, a.cancel)
	defer watchdog.Stop()
	marker := sagastore.MarkerOf(d.row.Nonce, a.from, a.id)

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

		d.localTxs.Store(session.Tx(), d.row.Ref())
		defer d.localTxs.Delete(session.Tx())
		watchdog.Stop()
		result.call = d.invoke(a, session.Tx())
		watchdog.Reset(sqldb.Timeout)
		if result.call.Outcome == progress.Succeeded {
			result.row, _ = d.plan([]*finishedCall{result.call}, now())
		}
		// The plan fails a call whose change to the state cannot be made.
		if result.call.Outcome != progress.Succeeded {
			return errStepFailed
		}

		saved, err := d.store.SaveMarked(session, sagastore.Replacing(d.row, result.row), marker)
		if err == nil && !saved {
			return errNotSaved
		}
		return err
	})
	return result
}

// markerCommitted reports whether a branch's next attempt has committed its own transaction.
func (d *driver) markerCommitted(p progress.Progress, id progress.BranchID) (bool, error) {
	marker := sagastore.MarkerOf(d.row.Nonce, p, id)
	return retryOnOutage(d, func() (bool, error) {
		return d.store.MarkerCommitted(d.writeCtx, marker)
	})
}

// committedBeforeCrash returns the Local branches that had committed their own transactions when the last driver died.
func (d *driver) committedBeforeCrash(now sqldb.Time) (map[progress.BranchID]bool, error) {
	p := d.row.Progress
	committed := map[progress.BranchID]bool{}
	for _, id := range p.CallsInDoubt(d.world(d.row, nil, now)) {
		if !p.Steps[id.Step].Local {
			continue
		}
		var err error
		committed[id], err = d.markerCommitted(p, id)
		if err != nil {
			return nil, err
		}
	}
	return committed, nil
}

// explainFailure works out the result of an attempt whose transaction has failed. That is nil if the attempt is simply to be made again.
// If the transaction has stored the progress after all, the write of that result finds the row changed.
func (d *driver) explainFailure(a *attempt, failed localResult) (*finishedCall, error) {
	cutShort := a.ctx.Err() // this comes first, since the timeout may pass during the read
	committed, err := d.markerCommitted(a.from, a.id)
	if err != nil {
		return nil, err
	}

	commitRefused := sqldb.KindOf(failed.err) == sqldb.Rejected || errors.Is(cutShort, context.DeadlineExceeded)
	switch {
	case committed:
		return &finishedCall{attempt: a, Result: progress.CommittedItself, err: errCommitted}, nil
	case errors.Is(failed.err, errStepFailed):
		return failed.call, nil
	case errors.Is(failed.err, errNotSaved):
		return d.explainUnsaved(a)
	case errors.Is(failed.err, sql.ErrTxDone) && cutShort == nil:
		result := progress.Result{Outcome: progress.Failed, Text: errRolledBack.Error(), TxEnd: progress.TxRolledBack}
		return &finishedCall{attempt: a, Result: result, err: errRolledBack}, nil
	case failed.call != nil && commitRefused:
		return d.classify(a, fmt.Errorf("committing the step: %w", failed.err)), nil
	default:
		result := progress.Result{Outcome: progress.Interrupted, Text: optin.ErrorText(failed.err), Stopped: d.stoppedBy(failed.err)}
		async.Sleep(d.leaseCtx, interruptionDelay)
		return &finishedCall{attempt: a, Result: result, err: failed.err}, nil
	}
}

// explainUnsaved is for a step that has succeeded, but whose save did not apply. Either the row has changed, or the marker was gone.
func (d *driver) explainUnsaved(a *attempt) (*finishedCall, error) {
	before := d.row.Stamp()
	if err := d.reload(); err != nil {
		return nil, err
	}
	// After an amendment, the attempt is made again if the saga still wants it.
	if d.row.Stamp() != before {
		return nil, nil
	}
	return d.classify(a, errIgnoredError), nil
}
