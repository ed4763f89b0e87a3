package sagas

import (
	"cmp"
	"context"
	"errors"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// A runResult is the end of a driver that has tried to claim its saga directly.
type runResult struct {
	// row exists only if the claim has succeeded.
	row sagastore.Record
	err error
	// mayHaveWritten is set once the claim has been sent.
	mayHaveWritten bool
}

// startDriver has a new goroutine claim a saga and drive it. The saga is either new, or claimable as it was read.
// The goroutine does not depend on callerCtx, so a caller that leaves does not interrupt a step. Steps see only that context's values.
//
// startDriver returns nil if the saga has such a driver here already. Drivers share a lease, so two could not tell whose the row was.
func (r *Runner) startDriver(callerCtx context.Context, saga sagastore.Record) <-chan runResult {
	key := saga.Ref()
	if _, running := r.claimed.LoadOrStore(key, nil); running {
		return nil
	}
	lease := r.leases.Join()
	done := make(chan runResult, 1)

	r.pacer.Underway.Go(func() {
		// This result stands if a Local step calls runtime.Goexit.
		result := runResult{err: errors.New("a step ended its goroutine"), mayHaveWritten: true}
		defer func() {
			r.claimed.Delete(key)
			lease.Leave()
			done <- result
		}()
		if err := lease.Wait(context.Background()); err != nil {
			result = runResult{err: err}
			return
		}
		result = r.claimAndRun(withValues{Context: lease.Context, values: callerCtx}, lease.Holder, saga)
	})
	return done
}

// claimAndRun claims a saga by the queue's own transition, which counts a crash if the row's last holder has gone.
// The write is conditional on the row being as it was read, so of several who try, a worker included, only one gets the saga.
func (r *Runner) claimAndRun(leaseCtx context.Context, holder int64, saga sagastore.Record) runResult {
	d, cancel := r.newDriver(leaseCtx)
	defer cancel()
	now, err := r.clock.Start(leaseCtx)
	if leaseCtx.Err() != nil { // the caller is to look again, and will get another lease
		err = errTakenOver
	}
	if err := cmp.Or(context.Cause(r.pacer.Stopping), err); err != nil {
		return runResult{err: err}
	}

	claimed := saga
	claimed.Exists = true
	claimed.Header = saga.ClaimedBy(holder)
	claim := sagastore.Replacing(saga, claimed)
	if !saga.Exists {
		claimed = d.firstRow(claimed, now())
		claim = sagastore.Adding(claimed)
	}

	d.row = claimed
	d.row.Exists = false // until the row is known to be this driver's
	err = d.save(claim)
	if err == nil && (claimed.Amendments > 0 || claimed.Progress.LacksItems()) {
		err = d.reload() // for the signals and the items
	}
	if err == nil {
		err = d.drive()
	}
	return runResult{row: d.row, err: err, mayHaveWritten: true}
}

// firstRow returns the row with which a new saga is added. If the saga begins with a call, that row spares the call a write of its own.
func (d *driver) firstRow(claimed sagastore.Record, now sqldb.Time) sagastore.Record {
	claimed.Started = now
	claimed.Header = claimed.RunningSince(now)
	d.row = claimed
	d.codeFits = true

	// A row that is not running would not show whose it was, if the insert got no answer.
	planned, _ := d.plan(nil, now)
	if planned.State != store.Running {
		return claimed
	}
	return planned
}

// withValues is a context that also has the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	value := c.Context.Value(key)
	if value != nil {
		return value
	}
	return c.values.Value(key)
}
