// Package dblockpgx lets a native pgx transaction take part in dblock's calls: it can
// be guarded by a lock, publish a message, start a saga or change a versioned row.
package dblockpgx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/dblock/dblock"
)

// Tx adapts tx for [dblock.Lock.Guard], and for any other call that takes a [dblock.Tx]. Commit tx itself, as usual.
func Tx(tx pgx.Tx) dblock.Tx { return adapter{tx: tx} }

// rollbackTimeout bounds a rollback, which cannot use the caller's context.
const rollbackTimeout = 5 * time.Second

// An adapter gives a pgx transaction the methods of database/sql that dblock calls.
type adapter struct{ tx pgx.Tx }

func (a adapter) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := a.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

// DBLockConnection identifies the transaction's connection. A store then checks only once
// for each connection that the connection is to the store's own database.
func (a adapter) DBLockConnection() any {
	conn := a.tx.Conn()
	if conn == nil {
		return nil // A nil *pgx.Conn in an interface would not be nil.
	}
	return conn
}

// Rollback has a context of its own, since the end of the caller's context may be the reason for it.
// If the rollback fails, pgx closes the connection, which ends the transaction too.
func (a adapter) Rollback() error {
	ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
	defer cancel()
	return a.tx.Rollback(ctx)
}
