package sqldb

import (
	"context"
	"os"
)

// KeepLike has db keep no connection aside if model keeps none. It must be called before db is shared.
func (db *DB) KeepLike(model *DB) { db.keepsNone = model.keepsNone }

// HasOneWriter reports whether an open transaction on db shuts out every other write, renewals included.
func (db *DB) HasOneWriter() bool {
	return db.file != nil || db.pool.Stats().MaxOpenConnections == 1
}

// YieldToWriters returns once the writers that are now waiting for a SQLite file have had their turns. A
// transaction that does not pass the gate calls it before it begins, or a run of those could starve a renewal.
func (db *DB) YieldToWriters(ctx context.Context) error {
	if db.file == nil {
		return nil
	}
	if err := db.file.gate.enter(ctx); err != nil {
		return Mark(Starved, err)
	}
	db.file.gate.writers.Leave()
	return nil
}

// File returns the path of a SQLite database, and what the system says of that file. Either may be missing.
func (db *DB) File() (path string, info os.FileInfo) {
	if db.file == nil {
		return "", nil
	}
	return db.file.path, db.file.identity
}
