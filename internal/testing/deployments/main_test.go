// Package deployments tests dblock with drivers and libraries that its users should not have to download.
// That is why it is a module of its own.
package deployments

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	defer testdb.StopShared()
	m.Run()
}

// An openFunc is sql.Open, or a library's replacement for it.
type openFunc func(driver, dsn string) (*sql.DB, error)

// openStore returns a new pool, and a store on it whose reaper is very busy.
func openStore(t *testing.T, open openFunc, driver, dsn string) (*sql.DB, *dblock.Store) {
	db, err := open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(8)

	store, err := dblock.New(t.Context(), db,
		dblock.WithReapInterval(100*time.Millisecond),
		dblock.WithLogger(slog.New(slog.DiscardHandler)),
	)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return db, store
}

// isSQLiteBusy reports whether SQLite has refused a transaction because another connection was writing. With no busy timeout,
// that happens whenever dblock is at the file. dblock does not retry the application's transactions, so the tests must.
func isSQLiteBusy(err error) bool {
	return err != nil && strings.Contains(err.Error(), "database is locked")
}

// A transactFunc runs fn in some library's kind of transaction, and commits that.
type transactFunc func(ctx context.Context, fn func(dblock.Tx) error) error

// inSQLTx returns a transactFunc that uses a *sql.Tx.
func inSQLTx(db *sql.DB) transactFunc {
	return func(ctx context.Context, fn func(dblock.Tx) error) error {
		for {
			tx, err := db.BeginTx(ctx, nil)
			if err == nil {
				// A call of dblock's that fails rolls the transaction back, so the commit then fails too.
				err = errors.Join(fn(tx), tx.Commit())
			}
			if !isSQLiteBusy(err) {
				return err
			}
		}
	}
}
