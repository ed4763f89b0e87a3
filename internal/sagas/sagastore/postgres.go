package sagastore

import (
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

type postgres struct{ standard }

// updateAndUnmark does both in one round trip.
func (postgres) updateAndUnmark(s *Store, session *sqldb.Session, update statement, marker Marker) (bool, error) {
	template := `WITH saved AS (` + update.template + ` RETURNING 1) ` + deleteMarker + ` AND EXISTS (SELECT 1 FROM saved)`
	deleted, err := session.Exec(s.db.SQL(template), slices.Concat(update.args, marker.args())...)
	return deleted > 0, err
}

// awaitStart inserts a row in the saga's place, and deletes it again. An update does not see another
// transaction's uncommitted insert, but an insert of the same key waits for it.
func (postgres) awaitStart(s *Store, exec Exec, name, id string) error {
	placeholder := Record{Name: name, ID: id, FirstHash: []byte{}, StateJSON: []byte{}}
	query, args := s.onlyStatement(s.insertionUnlessTaken(placeholder.unclaimedRow()))
	inserted, err := exec(query, args...)
	if err != nil || inserted == 0 {
		return err
	}
	key := placeholder.Ref()
	_, err = exec(s.db.SQL(`DELETE FROM {sagas} WHERE ref = ?`), key[:])
	return err
}
