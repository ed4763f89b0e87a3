package sagastore

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
)

// Sweep forgets the sagas that have expired. It deletes a saga's signals and markers before its row, so a crash leaves none behind.
func (s *Store) Sweep() sqldb.Sweep {
	return sqldb.Sweep{
		Table:          "{sagas}",
		Key:            []string{"ref"},
		VersionColumns: []string{"nonce", "mail"},
		ByteColumns:    []string{"ref", "nonce"},
		Dead:           "true",
		Expiry:         "expires",
		BeforeDelete:   s.deleteSignals,
	}
}

// deleteSignals is given the sweep's key and stamps of each expired saga.
func (s *Store) deleteSignals(ctx context.Context, expired sqldb.List) error {
	const nonceColumn = 1
	nonces := sqldb.ListOf(expired.Rows, "nonce", func(row []any) []any { return []any{row[nonceColumn]} })

	scanKey := func(rows *sql.Rows) ([]any, error) {
		var nonce, step []byte
		err := rows.Scan(&nonce, &step)
		return []any{nonce, step}, err
	}
	keys, err := sqldb.Find(ctx, s.db, scanKey, sqldb.Lookup{Select: "t.nonce, t.step", Table: "{saga_signals}", Keys: nonces})
	if err != nil {
		return err
	}
	_, err = s.db.DeleteRows(ctx, "{saga_signals}", sqldb.List{Columns: []string{"nonce", "step"}, Rows: keys})
	return err
}
