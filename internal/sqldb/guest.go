package sqldb

import (
	"context"
	"database/sql"
)

// Execer runs a statement in a caller's transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A Guest runs statements in a caller's transaction. It repeats nothing that ran, and
// does not wait for SQLite's gate, whose holder may be waiting for that very transaction.
type Guest struct {
	db *DB
	tx Execer
}

// In returns a guest in tx. After any error, the caller must roll tx back.
func (db *DB) In(tx Execer) Guest { return Guest{db, tx} }

// Exec runs a statement, and returns the number of rows that it changed.
func (g Guest) Exec(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = g.db.withFreshSchema(ctx, g.tx, func() error {
		return g.db.Classify(g.db.send(ctx, g.db, query, args, func(query string, args []any) (err error) {
			n, err = Affected(g.tx.ExecContext(ctx, query, args...))
			return err
		}))
	})
	return n, err
}

// Insert carries out an insertion, and returns the number of rows that it changed.
func (g Guest) Insert(ctx context.Context, in Insertion) (total int64, err error) {
	for query, args := range g.db.Insert(in) {
		n, err := g.Exec(ctx, query, args...)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}
