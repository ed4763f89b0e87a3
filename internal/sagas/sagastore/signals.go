package sagastore

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
)

// Signals go by their saga's nonce, so a later start of the same id has its own.
const (
	insertSignal  = `{insert_new} INTO {saga_signals} (nonce, step, payload) VALUES (?, ?, ?) {if_absent}`
	selectSignal  = `SELECT payload FROM {saga_signals} WHERE nonce = ? AND step = ?`
	selectSignals = `SELECT step, payload FROM {saga_signals} WHERE nonce = ?`
)

// Signals returns the payloads of a saga's signals, by step. The map is nil only with an error.
func (s *Store) Signals(ctx context.Context, nonce string) (map[string][]byte, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (map[string][]byte, error) {
		signals := map[string][]byte{}
		collect := func(rows *sql.Rows) (string, error) {
			var step string
			var payload []byte
			err := rows.Scan(&step, &payload)
			signals[step] = payload
			return step, err
		}
		if _, err := sqldb.Query(ctx, s.db, collect, s.db.SQL(selectSignals), []byte(nonce)); err != nil {
			return nil, err
		}
		return signals, nil
	})
}

// AddSignal stores a step's signal unless the step has one, and reports whether it did.
func (s *Store) AddSignal(session *sqldb.Session, nonce, step string, payload []byte) (bool, error) {
	inserted, err := session.Exec(s.db.SQL(insertSignal), []byte(nonce), []byte(step), sqldb.NonNilBytes(payload))
	return inserted > 0, err
}

// Signal returns the payload of a step's signal.
func (s *Store) Signal(session *sqldb.Session, nonce, step string) ([]byte, error) {
	var payload []byte
	_, err := session.Row(s.db.SQL(selectSignal), []any{[]byte(nonce), []byte(step)}, &payload)
	return payload, err
}
