package sqldb

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWithSQLitesDefaultsEveryWriteSyncsTheFolder(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot sync a folder")
	}
	db := openSQLite(t, "")
	require.Empty(t, db.Warnings)
	_, err := db.Exec(t.Context(), `CREATE TABLE things (n INTEGER)`)
	require.NoError(t, err)

	// A sync shows only when it fails.
	db.sqliteFile.folderToSync = filepath.Join(t.TempDir(), "missing")
	const insert = `INSERT INTO things VALUES (1)`
	write := func(s *Session) error {
		_, err := s.Exec(insert)
		return err
	}
	require.True(t, db.sqliteFile.lastWriteSucceeded.Load(), "the next write must take the path with no transaction")
	require.Equal(t, Unknown, KindOf(db.Prepared(t.Context(), write, insert)))
	require.Equal(t, Unknown, KindOf(db.Transact(t.Context(), write)))
}

func TestTheFolderIsLeftAloneWhereSQLiteCommitsDurably(t *testing.T) {
	for _, settings := range []string{
		"?_pragma=journal_mode(WAL)",
		"?_pragma=journal_mode(TRUNCATE)",
		"?_pragma=synchronous(EXTRA)",
	} {
		db := openSQLite(t, settings)
		require.Empty(t, db.Warnings, settings)
		require.Empty(t, db.sqliteFile.folderToSync, settings)
	}
}
