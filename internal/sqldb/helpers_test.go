package sqldb

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"
)

func mustParsePrefix(t *testing.T, text string) Prefix {
	prefix, err := ParsePrefix(text)
	require.NoError(t, err)
	return prefix
}

// offlineDB returns a DB that has no pool. It can build SQL, but not run any.
func offlineDB(t *testing.T, engine Engine) *DB {
	return &DB{Engine: engine, Prefix: mustParsePrefix(t, "x_")}
}

// openSQLite opens a new file with the given query string.
func openSQLite(t *testing.T, settings string) *DB {
	pool, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db")+settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })

	db, err := Open(t.Context(), pool, SQLite, mustParsePrefix(t, DefaultPrefix))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}
