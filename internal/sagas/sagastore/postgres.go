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
