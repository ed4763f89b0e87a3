package sagas

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// A driver takes one claimed saga as far as it can go for now. Two rules make that safe:
//
//   - It makes no call until the progress that leads to the call is stored. So its successor knows which calls may have been made.
//   - Each of its writes is conditional on the row being as it last saw it. So a driver that has been replaced stores
//     nothing, and a signal or an abort that has come meanwhile is never overwritten.
//
// One goroutine does all of a driver's planning and writing, and makes its Local calls. Every other call has a goroutine of its own.
type driver struct {
	*Runner
	// leaseCtx is the context of calls. writeCtx outlasts it a little, so that a driver that is stopped can store how far it came.
	leaseCtx context.Context
	writeCtx context.Context
	calls    *runningCalls
	// spareStates is for [Call.SpareStates].
	spareStates sync.Pool

	// row is as it is stored. signals has at least the signals that the row's amendments count.
	row     sagastore.Record
	signals map[string][]byte
	// unsaved has the calls whose results have yet to be stored.
	unsaved []*finishedCall
	// crash is nil unless the last driver has died, and this one has yet to store which calls may have been made.
	crash *progress.Crash

	// codeFits is set once this process is known to have the code that the saga needs.
	codeFits bool
	// warnedOf is the path of the last value of the state that was reported as lost.
	warnedOf *string
}

// lastWriteTime is how long a driver that has been stopped goes on trying to store its progress.
const lastWriteTime = 2 * time.Second

var errTakenOver = errors.New("another driver has the saga")

func (r *Runner) newDriver(leaseCtx context.Context) (*driver, context.CancelFunc) {
	writeCtx, cancel := async.Linger(leaseCtx, lastWriteTime)
	return &driver{Runner: r, leaseCtx: leaseCtx, writeCtx: writeCtx, calls: newRunningCalls()}, cancel
}

// drive alternates between storing and calling. It returns nil once it has given the row up, for good or until the saga is next due.
func (d *driver) drive() error {
	defer d.calls.abandon()
	if d.row.Crashes > 0 {
		d.crash = &progress.Crash{Count: d.row.Crashes}
	}
	for d.row.State == store.Running {
		if err := d.driveOnce(); err != nil {
			return err
		}
	}
	return nil
}

// driveOnce either stores something, or makes the calls that the stored row allows and waits for news.
// So after a call, one pass stores its result. The next pass finds nothing new to store, and calls.
func (d *driver) driveOnce() error {
	wokenUp := d.pacer.Wakeups.Next()
	now, err := retryOnOutage(d, func() (optin.Now, error) { return d.clock.Start(d.writeCtx) })
	if err != nil {
		return err
	}
	if d.crash != nil {
		d.crash.Committed, err = d.committedBeforeCrash(now())
		if err != nil {
			return err
		}
	}

	d.unsaved = append(d.unsaved, d.calls.takeFinished()...)
	next, move := d.plan(d.unsaved, now())
	if move.Interrupt != "" {
		d.calls.interrupt(move.Interrupt)
	}
	if d.mustSave(next) {
		return d.save(d.store.Advancing(d.row, next))
	}
	if local, ok := d.beginCalls(move.Calls, now); ok {
		return d.callLocal(local, now)
	}
	return d.waitForNews(move.Until, now, wokenUp)
}

// mustSave reports whether the planned row says anything that the stored one does not.
func (d *driver) mustSave(next sagastore.Record) bool {
	somethingToStore := len(d.unsaved) > 0 || d.crash != nil || d.row.Obstacle != ""
	if somethingToStore || next.State != store.Running {
		return true
	}
	return !next.Progress.Same(d.row.Progress) || !d.row.TimesFit(next)
}

// waitForNews is for a driver that has calls under way. It returns once one of them has, the saga has been amended, or until has come.
func (d *driver) waitForNews(until sqldb.Time, now optin.Now, wokenUp <-chan struct{}) error {
	amended, stopWatching := d.watch(now)
	defer stopWatching()
	var due <-chan time.Time
	if until != 0 {
		due = time.After(until.Sub(now()) + time.Millisecond)
	}

	select {
	case <-amended:
		return d.reload()
	case <-d.calls.returned:
	case <-due:
	case <-wokenUp:
	}
	return nil
}

// save writes the row. If the row has changed meanwhile, save takes in the row as it now is, and the driver plans again from there.
func (d *driver) save(save sagastore.Save) error {
	applied, err := retryOnOutage(d, func() (bool, error) {
		applied, err := d.store.Save(save)
		save.Alone = err != nil
		return applied, err
	})
	if err != nil {
		return err
	}
	if !applied {
		stored, err := d.read()
		if err != nil {
			return err
		}
		if !save.HasWritten(stored) {
			return d.adopt(stored)
		}
	}
	d.saved(save.To)
	return nil
}

// saved takes in a write that has applied.
func (d *driver) saved(row sagastore.Record) {
	before := d.row
	calls := d.unsaved
	d.row = row
	d.unsaved = nil
	d.crash = nil

	d.report(before, row, calls)
	if row.State != store.Running {
		d.changes.notify(row.Ref())
	}
}

// reload takes in the row as it is now, if it is still this driver's.
func (d *driver) reload() error {
	stored, err := d.read()
	if err != nil {
		return err
	}
	return d.adopt(stored)
}

// read returns the row as it is now. It also reads the signals, if there may be new ones.
func (d *driver) read() (sagastore.Record, error) {
	return retryOnOutage(d, func() (sagastore.Record, error) {
		stored, err := d.store.WholeRecord(d.writeCtx, d.row.Ref())
		if err != nil || stored.Amendments == 0 {
			return stored, err
		}
		if d.signals == nil || stored.Amendments != d.row.Amendments {
			d.signals, err = d.store.Signals(d.writeCtx, stored.Nonce)
		}
		return stored, err
	})
}

// adopt makes a row that has just been read the driver's own, or gives errTakenOver.
func (d *driver) adopt(stored sagastore.Record) error {
	if stored.Claim != d.row.Claim {
		return errTakenOver
	}
	if stored.Damage != nil && d.codeFits {
		return stored.Damage // there may be calls under way, whose branches can no longer be found
	}
	// A write may have applied, although it got no answer.
	d.unsaved = slices.DeleteFunc(d.unsaved, func(call *finishedCall) bool {
		return stored.Progress.HasTakenIn(call.id, call.from.Branch(call.id))
	})
	if stored.Version != d.row.Version {
		d.crash = nil
	}
	d.row = stored
	return nil
}

// retryOnOutage calls op until it succeeds, its error will not pass, or the driver's time for writes is over.
func retryOnOutage[T any](d *driver, op func() (T, error)) (T, error) {
	backoff := loop.OutageBackoff()
	for attempt := 1; ; attempt++ {
		value, err := op()
		if err == nil || sqldb.IsBadSetup(err) {
			return value, err
		}
		if !backoff.Sleep(d.writeCtx) {
			return value, err
		}
		if attempt == 1 && !sqldb.KindOf(err).IsContention() {
			d.pacer.Warn("dblock: the database failed, and will be tried again", "name", d.def.Name, "error", err)
		}
	}
}
