package sqldb

import (
	"context"

	"github.com/dblock/dblock/internal/errs"
)

// synchronousFull is the value of PRAGMA synchronous for FULL.
const synchronousFull = 2

// sqliteSettings describe a SQLite database, and one connection to it.
type sqliteSettings struct {
	version string
	// path is empty for a database in memory.
	path            string
	journalMode     string
	synchronous     int
	lockingMode     string
	readUncommitted bool
}

func (e sqlite) inspect(ctx context.Context, db *DB) error {
	settings, err := readSQLiteSettings(ctx, db)
	if err != nil {
		return e.Classify(err)
	}
	if !versionAtLeast(settings.version, 3, 35) {
		return errs.Invalid("SQLite %s is not supported: 3.35 or later is needed", settings.version)
	}
	inMemory := settings.path == ""
	hasOneConn := db.pool.Stats().MaxOpenConnections == 1
	if inMemory && !hasOneConn {
		return errs.Invalid("each connection to an in-memory SQLite database may be a database of its own: " +
			"use a file, the dblocktest package, or db.SetMaxOpenConns(1)")
	}

	db.Product = "SQLite " + settings.version
	db.sqliteFile = newSQLiteFile(db, settings.path)
	db.identity.expression = sqliteIdentity(db.Prefix)
	if err := db.readIdentity(ctx); err != nil {
		// Open may try again with a new DB, and would then never close this one.
		db.sqliteFile.close()
		db.sqliteFile = nil
		return err
	}
	if inMemory {
		return nil
	}

	inspectSQLiteDurability(db, settings)
	if !hasOneConn {
		inspectSQLiteSharing(db, settings)
	}
	return nil
}

func readSQLiteSettings(ctx context.Context, db *DB) (sqliteSettings, error) {
	const query = `SELECT sqlite_version(), file, journal_mode, synchronous, locking_mode, read_uncommitted
		FROM pragma_database_list, pragma_journal_mode, pragma_synchronous, pragma_locking_mode, pragma_read_uncommitted
		WHERE name = 'main'`

	var s sqliteSettings
	err := db.pool.QueryRowContext(ctx, query).
		Scan(&s.version, &s.path, &s.journalMode, &s.synchronous, &s.lockingMode, &s.readUncommitted)
	return s, err
}

// inspectSQLiteDurability warns of the settings under which a commit may be lost.
// Where syncing the file's folder is all that is missing, it arranges for that instead.
func inspectSQLiteDurability(db *DB, settings sqliteSettings) {
	if settings.synchronous < synchronousFull {
		db.warnUnsafe("PRAGMA synchronous is below FULL", "set it to FULL on every connection")
	}

	journal := settings.journalMode
	switch {
	case journal == "off" || journal == "memory":
		db.warnUnsafe("PRAGMA journal_mode is "+journal, "set it to WAL")

	case journal == "delete" && settings.synchronous == synchronousFull:
		if err := db.sqliteFile.enableFolderSync(); err != nil {
			db.warnUnsafe("the file's folder cannot be synced, so a power cut can undo the last commit of a rollback journal",
				"set PRAGMA journal_mode to WAL")
		}

	case journal == "wal" && hasWALResetBug(settings.version):
		db.warnUnsafe("SQLite "+settings.version+" has the WAL-reset bug, by which a checkpoint can lose commits",
			"upgrade the driver to one with SQLite 3.51.3 or later")
	}
}

// inspectSQLiteSharing warns of the settings that do harm only in a pool of several connections.
func inspectSQLiteSharing(db *DB, settings sqliteSettings) {
	if settings.readUncommitted {
		db.warnUnsafe("PRAGMA read_uncommitted is on, so with a shared cache a waiter can see a release that is then undone",
			"turn it off")
	}
	if settings.lockingMode == "exclusive" {
		db.warn("PRAGMA locking_mode is EXCLUSIVE, so the pool's connections shut each other out",
			"set it to NORMAL, or call db.SetMaxOpenConns(1)")
	}
}

// hasWALResetBug reports whether a version of SQLite lacks the fix that came in 3.51.3, and was backported to 3.50.7 and 3.44.6.
func hasWALResetBug(version string) bool {
	hasBackport := func(minor, patch int) bool {
		return versionAtLeast(version, 3, minor, patch) && !versionAtLeast(version, 3, minor+1)
	}
	fixed := versionAtLeast(version, 3, 51, 3) || hasBackport(50, 7) || hasBackport(44, 6)
	return !fixed
}
