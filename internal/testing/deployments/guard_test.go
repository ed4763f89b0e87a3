package deployments

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestOtherDriversTellTheirDatabasesApart(t *testing.T) {
	for driver, newDSN := range map[string]func(*testing.T) string{
		"postgres": func(t *testing.T) string { return testdb.Postgres.New(t).URL },
		"sqlite3":  func(t *testing.T) string { return "file:" + t.TempDir() + "/test.db" },
	} {
		t.Run(driver, func(t *testing.T) {
			dsn := newDSN(t)
			_, store := open(t, sql.Open, driver, dsn)
			same, _ := open(t, sql.Open, driver, dsn)
			other, _ := open(t, sql.Open, driver, newDSN(t))
			lock, err := store.Acquire(t.Context(), "x")
			require.NoError(t, err)
			guard := func(db *sql.DB) error {
				tx, err := db.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				defer tx.Rollback()
				return lock.Guard(t.Context(), tx)
			}
			require.NoError(t, guard(same))
			require.ErrorIs(t, guard(other), dblock.ErrInvalid)
		})
	}
}

func TestGORMOnAnotherDatabaseIsRefused(t *testing.T) {
	own := testdb.Postgres.New(t).URL
	_, store := open(t, sql.Open, "pgx", own)
	same, _ := open(t, sql.Open, "pgx", own)
	other, _ := open(t, sql.Open, "pgx", testdb.Postgres.New(t).URL)
	lock, err := store.Acquire(t.Context(), "x")
	require.NoError(t, err)
	for _, prepare := range []bool{false, true} {
		guard := func(db *sql.DB) error {
			orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}), &gorm.Config{PrepareStmt: prepare})
			require.NoError(t, err)
			return orm.Transaction(func(tx *gorm.DB) error { return lock.Guard(t.Context(), tx.Statement.ConnPool.(dblock.Tx)) })
		}
		require.NoError(t, guard(same))
		require.ErrorIs(t, guard(other), dblock.ErrInvalid)
	}
}
