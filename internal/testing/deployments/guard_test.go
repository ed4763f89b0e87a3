package deployments

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// Guard must accept a transaction from any pool on the store's database, and refuse one on another database.

func TestOtherDriversTellTheirDatabasesApart(t *testing.T) {
	newDatabaseByDriver := map[string]func(*testing.T) (dsn string){
		libPQDriver: func(t *testing.T) string { return testdb.Postgres.New(t).URL },
		mattnDriver: func(t *testing.T) string { return "file:" + t.TempDir() + "/test.db" },
	}
	for driver, newDatabase := range newDatabaseByDriver {
		t.Run(driver, func(t *testing.T) {
			dsn := newDatabase(t)
			_, store := openStore(t, sql.Open, driver, dsn)
			sameDatabase, _ := openStore(t, sql.Open, driver, dsn)
			otherDatabase, _ := openStore(t, sql.Open, driver, newDatabase(t))
			lock, err := store.Acquire(t.Context(), "x")
			require.NoError(t, err)

			guardOn := func(db *sql.DB) error {
				tx, err := db.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				defer tx.Rollback()
				return lock.Guard(t.Context(), tx)
			}
			require.NoError(t, guardOn(sameDatabase))
			require.ErrorIs(t, guardOn(otherDatabase), dblock.ErrInvalid)
		})
	}
}

func TestGORMOnAnotherDatabaseIsRefused(t *testing.T) {
	dsn := testdb.Postgres.New(t).URL
	_, store := openStore(t, sql.Open, pgxDriver, dsn)
	sameDatabase, _ := openStore(t, sql.Open, pgxDriver, dsn)
	otherDatabase, _ := openStore(t, sql.Open, pgxDriver, testdb.Postgres.New(t).URL)
	lock, err := store.Acquire(t.Context(), "x")
	require.NoError(t, err)

	guard := func(tx *gorm.DB) error { return lock.Guard(t.Context(), tx.Statement.ConnPool.(dblock.Tx)) }
	for _, config := range gormConfigs {
		require.NoError(t, openGORM(t, sameDatabase, config).Transaction(guard))
		require.ErrorIs(t, openGORM(t, otherDatabase, config).Transaction(guard), dblock.ErrInvalid)
	}
}
