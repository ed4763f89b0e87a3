// Package dblockpgx lets a native pgx transaction be guarded by a lock, and change a versioned row.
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
func Tx(tx pgx.Tx) dblock.Tx { return adapter{tx} }

type adapter struct{ tx pgx.Tx }

func (a adapter) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := a.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

// DBLockConnection lets a store check only once for each connection that it is on the store's database.
func (a adapter) DBLockConnection() any {
	if conn := a.tx.Conn(); conn != nil {
		return conn
	}
	return nil
}

// Rollback has a context of its own, since the caller's may be why it is needed.
// If it fails, pgx closes the connection, which ends the transaction too.
func (a adapter) Rollback() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return a.tx.Rollback(ctx)
}
