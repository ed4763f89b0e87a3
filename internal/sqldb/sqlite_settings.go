package sqldb

import (
	"context"

	"github.com/dblock/dblock/internal/errs"
)

// syncFull is the value of PRAGMA synchronous for FULL.
const syncFull = 2

func (e sqlite) inspect(ctx context.Context, db *DB) error {
	var version, path, journal, locking string
	var synchronous int
	var dirtyReads bool
	err := db.pool.QueryRowContext(ctx, `SELECT sqlite_version(), file, journal_mode, synchronous, locking_mode, read_uncommitted
		FROM pragma_database_list, pragma_journal_mode, pragma_synchronous, pragma_locking_mode, pragma_read_uncommitted
		WHERE name = 'main'`).Scan(&version, &path, &journal, &synchronous, &locking, &dirtyReads)
	if err != nil {
		return e.Classify(err)
	}
	if !atLeast(version, 3, 35) {
		return errs.Invalid("SQLite %s is not supported: 3.35 or later is needed", version)
	}
	single := db.pool.Stats().MaxOpenConnections == 1
	if path == "" && !single {
		return errs.Invalid("each connection to an in-memory SQLite database may be a database of its own: " +
			"use a file, the dblocktest package, or db.SetMaxOpenConns(1)")
	}
	db.Product, db.file = "SQLite "+version, openFile(db, path)
	db.identity.expression = sqliteIdentity(db.Prefix)
	if err := db.readIdentity(ctx); err != nil {
		db.file.close()
		db.file = nil
		return err
	}
	if path == "" {
		return nil
	}

	if synchronous < syncFull {
		db.unsafe("PRAGMA synchronous is below FULL", "set it to FULL on every connection")
	}
	switch {
	case journal == "off" || journal == "memory":
		db.unsafe("PRAGMA journal_mode is "+journal, "set it to WAL")
	case journal == "delete" && synchronous == syncFull:
		if !db.file.syncFolderAfterCommits() {
			db.unsafe("the file's folder cannot be synced, so a power cut can undo the last commit of a rollback journal",
				"set PRAGMA journal_mode to WAL")
		}
	case journal == "wal" && hasWALResetBug(version):
		db.unsafe("SQLite "+version+" has the WAL-reset bug, by which a checkpoint can lose commits",
			"upgrade the driver to one with SQLite 3.51.3 or later")
	}
	if dirtyReads && !single {
		db.unsafe("PRAGMA read_uncommitted is on, so with a shared cache a waiter can see a release that is then undone", "turn it off")
	}
	if locking == "exclusive" && !single {
		db.caution("PRAGMA locking_mode is EXCLUSIVE, so the pool's connections shut each other out", "set it to NORMAL, or call db.SetMaxOpenConns(1)")
	}
	return nil
}

// hasWALResetBug knows the fix, and the two older series that also got it.
func hasWALResetBug(version string) bool {
	fixed := func(minor, patch int) bool { return atLeast(version, 3, minor, patch) && !atLeast(version, 3, minor+1) }
	return !atLeast(version, 3, 51, 3) && !fixed(50, 7) && !fixed(44, 6)
}
