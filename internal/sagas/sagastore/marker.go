package sagastore

import (
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Marker shows what has become of a Local step's transaction. That transaction also stores the saga's progress, but the
// step can end it early: by Commit, by a statement that commits implicitly, or by ignoring an error. So the transaction
// begins by inserting a marker, and deletes it together with the write of the progress.
//
//   - A marker that others can see means that the step's writes have committed without the progress.
//   - A marker that the transaction itself no longer sees means that the step's writes have been rolled back.
//
// A marker is a row of the table of signals, under a name that no step can have.
type Marker struct {
	nonce string
	name  string
}

// MarkerOf returns the marker for a branch's next attempt. Each attempt has
// its own, so that a transaction which a frozen process has left open does not block the next attempt.
func MarkerOf(nonce string, p progress.Progress, id progress.BranchID) Marker {
	return Marker{nonce: nonce, name: fmt.Sprintf("\x00%s %d %d %d", p.NextAction(id), id.Step, id.Index, p.Branch(id).Calls)}
}

func (m Marker) args() []any { return []any{[]byte(m.nonce), []byte(m.name)} }

const (
	insertMarker = `{insert_new} INTO {saga_signals} (nonce, step, payload) VALUES (?, ?, ?) {if_absent}`
	selectMarker = `SELECT 1 FROM {saga_signals} WHERE nonce = ? AND step = ?`
	deleteMarker = `DELETE FROM {saga_signals} WHERE nonce = ? AND step = ?`
)

// AddMarker reports false if the marker exists. As a transaction's first statement, it also leaves SQLite no read lock to upgrade.
func (s *Store) AddMarker(session *sqldb.Session, marker Marker) (bool, error) {
	inserted, err := session.Exec(s.db.SQL(insertMarker), append(marker.args(), []byte{})...)
	return inserted > 0, err
}

// SaveMarked makes a save if the marker is still there, and then deletes the marker. It reports whether the save has applied.
func (s *Store) SaveMarked(session *sqldb.Session, save Save, marker Marker) (bool, error) {
	// After an implicit commit, a crash could part the row from its items.
	if save.touchesItems() {
		if err := session.RequireTransaction(); err != nil {
			return false, err
		}
	}
	update := s.updateOf(save)
	update.template += ` AND EXISTS (` + selectMarker + `)`
	update.args = append(update.args, marker.args()...)
	saved, err := s.dialect.updateAndUnmark(s, session, update, marker)
	if err != nil || !saved {
		return false, err
	}
	return true, s.saveItems(session, save)
}

// updateAndUnmark updates first. After an implicit commit each statement commits by itself, and in this order a crash between them loses nothing.
func (standard) updateAndUnmark(s *Store, session *sqldb.Session, update statement, marker Marker) (bool, error) {
	changed, err := session.Exec(s.db.SQL(update.template), update.args...)
	if changed == 0 || err != nil {
		return false, err
	}
	_, err = session.Exec(s.db.SQL(deleteMarker), marker.args()...)
	return true, err
}

// MarkerCommitted reports whether others can see a marker.
func (s *Store) MarkerCommitted(ctx context.Context, marker Marker) (bool, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (bool, error) {
		var found bool
		// At the session's own isolation level, MySQL might show a marker that is about to be rolled back.
		err := s.db.ReadCommitted(ctx, func(session *sqldb.Session) error {
			var err error
			found, err = session.Row(s.db.SQL(selectMarker), marker.args(), new(int64))
			return err
		})
		return found, err
	})
}
