package sagastore

import (
	"context"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// mysql is also MariaDB.
type mysql struct{ standard }

// insertUnlessTaken takes one statement. An insert that is ignored would
// share its lock on the row, and two transactions that then updated the row would deadlock.
func (mysql) insertUnlessTaken(ctx context.Context, s *Store, tx sqldb.Execer, record Record) (bool, error) {
	insertion := s.queues.Insertion([]store.NewRow{record.unclaimedRow()})
	query, args := s.onlyStatement(insertion)
	query += ` ON DUPLICATE KEY UPDATE ` + store.TouchIf(`first_hash <> VALUES(first_hash)`)

	// MySQL counts an existing row that the statement has changed as two.
	const existingRowChanged = 2
	changed, err := s.db.InCallerTx(tx).Exec(ctx, query, args...)
	return changed == existingRowChanged, err
}

// logsWholeRows is true because the binary log has each updated row twice, before and after.
func (mysql) logsWholeRows() bool { return true }
