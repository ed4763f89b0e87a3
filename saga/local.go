package saga

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Local step runs in a transaction that also stores the saga's progress. The step can end that transaction, by Commit, by a statement
// that commits implicitly, or by ignoring an error. So the transaction begins by inserting a marker, and deletes that with the progress:
//
//   - A marker that others can see means that the step's writes have committed without the progress.
//   - A marker that the transaction itself no longer sees means that they have been rolled back.
//
// A marker is a row of the table of signals, under a name that no step can have.

var (
	errStepFailed = errors.New("the step failed")
	errMarked     = errors.New("an earlier run of the attempt has committed")
	errNotSaved   = errors.New("the saga's row has changed, or the marker is gone")

	errCommitted = errors.New("it has ended Call.Tx itself with a commit, perhaps by DDL, so its writes up to there stand: " +
		"finish them by hand and mark the call as done, or abort the saga")
	errRolledBack   = errors.New("it has ended Call.Tx itself with a rollback, and yet returned nil")
	errIgnoredError = errors.New("its transaction was rolled back while it ran, as after an error that it has ignored")
)

// committedItself is the result of a step whose marker has committed.
var committedItself = result{outcome: Failed, text: errCommitted.Error(), escaped: true, committed: true}

// markerKey returns the primary key of the marker for the attempt that p is at. Each attempt has
// its own, so that one which a frozen process has left open does not block the next.
func (d *driver) markerKey(p progress) []any {
	return []any{[]byte(d.row.nonce), fmt.Appendf(nil, "\x00%s %d %d", p.action(), p.At, p.Calls)}
}

const (
	byMarkerKey = `{saga_signals} WHERE nonce = ? AND step = ?`
	stillMarked = ` AND EXISTS (SELECT 1 FROM ` + byMarkerKey + `)`
)

// callLocal is call for a Local step.
func (d *driver) callLocal(p progress, now optin.Now) error {
	ctx, cancel := optin.Bind(d.held, 0)
	defer cancel()
	// A stop ends the wait for a seat, but not a call that has begun.
	unhook := context.AfterFunc(d.pacer.Stopping, cancel)
	seated, leave, err := d.db.Seat(ctx)
	unhook()
	if err != nil {
		if d.pacer.Halted(d.held) == nil {
			d.ended = d.judge(&attempt{from: p}, err)
		}
		return nil
	}
	defer leave()
	if next := d.plan(nil, now()); next.slot != work.Running || !next.progress.sameCall(p) {
		return nil // the wait has outlasted the deadline, or the store is stopping
	}

	a, end := d.begin(seated, p, now)
	defer end()
	var ended *ending
	var to record
	d.levels.findFitting(stepFunction{p.Steps[p.At].Name, p.action()}, func(level sql.IsolationLevel) bool {
		ended, to, err = d.transact(a, level, now)
		return !errors.Is(err, errStepFailed) || !asksForAnotherLevel(ended.err)
	})
	leave()
	if err == nil {
		d.ended = ended
		d.stored(to)
		return nil
	}
	return d.explain(a, ended, err)
}

// transact runs an attempt in a transaction, with the write of the row that follows it. ended is nil if the step was not called.
func (d *driver) transact(a *attempt, level sql.IsolationLevel, now optin.Now) (ended *ending, to record, err error) {
	// The step may take as long as it likes, but not the statements around it.
	watchdog := time.AfterFunc(sqldb.Timeout, a.cancel)
	defer watchdog.Stop()
	marker := d.markerKey(a.from)
	err = d.db.TransactAt(a.ctx, level, func(s *sqldb.Session) error {
		ended = nil
		// As the transaction's first statement, this also leaves SQLite no read to upgrade.
		inserted, err := s.Exec(d.db.SQL(`{insert_new} INTO {saga_signals} (nonce, step, payload) VALUES (?, ?, ?) {if_absent}`), marker[0], marker[1], []byte{})
		if err != nil {
			return err
		}
		if inserted == 0 {
			return errMarked
		}
		watchdog.Stop()
		ended = d.invoke(a, s.Tx())
		watchdog.Reset(sqldb.Timeout)
		if ended.outcome != Succeeded {
			return errStepFailed
		}
		to = d.plan(ended, now())
		return d.saveMarked(s, save{&d.row.stamp, to}, marker)
	})
	return ended, to, err
}

// saveMarked makes a save if the marker is there, and then deletes the marker. After an implicit
// commit each statement commits by itself, and in this order a crash between them loses nothing.
func (d *driver) saveMarked(s *sqldb.Session, change save, marker []any) error {
	template, args := updateOf(change)
	template += stillMarked
	args = append(args, marker...)
	if d.db.Engine == sqldb.Postgres { // it can do both in one round trip
		template = `WITH saved AS (` + template + ` RETURNING 1) DELETE FROM ` + byMarkerKey + ` AND EXISTS (SELECT 1 FROM saved)`
		args = append(args, marker...)
	}
	saved, err := s.Exec(d.db.SQL(template), args...)
	switch {
	case err != nil:
		return err
	case saved == 0:
		return errNotSaved
	case d.db.Engine != sqldb.Postgres:
		_, err = s.Exec(d.db.SQL(`DELETE FROM `+byMarkerKey), marker...)
	}
	return err
}

// markerCommitted reports whether the attempt that p is at has committed its marker.
func (d *driver) markerCommitted(p progress) (committed bool, err error) {
	marker := d.markerKey(p)
	read := func(ctx context.Context) (found bool, err error) {
		// At the session's own level, MySQL might show a marker that is about to be rolled back.
		err = d.db.ReadCommitted(ctx, func(s *sqldb.Session) (err error) {
			found, err = s.Row(d.db.SQL(`SELECT 1 FROM `+byMarkerKey), marker, new(int64))
			return err
		})
		return found, err
	}
	err = d.patiently(func() (err error) {
		committed, err = sqldb.Fetch(d.writes, read)
		return err
	})
	return committed, err
}

// explain sets the ending of an attempt whose transaction has failed. If that has
// stored the progress after all, the write of the ending finds the row changed.
func (d *driver) explain(a *attempt, ended *ending, failure error) error {
	cutShort := a.ctx.Err() // the timeout may pass during the read
	committed, err := d.markerCommitted(a.from)
	if err != nil {
		return err
	}
	switch {
	case committed:
		d.ended = &ending{result: committedItself, from: a.from, err: errCommitted}
	case errors.Is(failure, errStepFailed):
		d.ended = ended
	case errors.Is(failure, errNotSaved):
		before := d.row.stamp
		if err := d.reload(); err != nil || d.row.stamp != before {
			return err // after mail, the attempt is made again if the saga still wants it
		}
		d.ended = d.judge(a, errIgnoredError)
	case errors.Is(failure, sql.ErrTxDone) && cutShort == nil:
		d.ended = &ending{result: result{outcome: Failed, text: errRolledBack.Error(), escaped: true}, from: a.from, err: errRolledBack}
	case ended != nil && (sqldb.KindOf(failure) == sqldb.Rejected || errors.Is(cutShort, context.DeadlineExceeded)):
		d.ended = d.judge(a, fmt.Errorf("committing the step: %w", failure))
	default:
		interrupted := result{outcome: Interrupted, text: work.Describe(failure), stopped: d.stoppedBy(failure)}
		d.ended = &ending{result: interrupted, from: a.from, err: failure}
		async.Sleep(d.held, 50*time.Millisecond)
	}
	return nil
}
