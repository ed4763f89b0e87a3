package sqldb

import (
	"errors"
	"os"
	"sync/atomic"
)

// A sqliteFile is what a DB knows of its SQLite database. sqlite_write.go has the methods that run statements on it.
type sqliteFile struct {
	db *DB
	// path is empty for a database in memory.
	path string
	// info tells the file from a later one at the same path. It is nil if the operating system has no file at the path.
	info  os.FileInfo
	queue *writerQueue
	// folderToSync is set if a commit is durable only once that folder has been synced: see sqlite_folder.go.
	folderToSync string
	// lastWriteSucceeded suggests that nobody else is writing, so that a single write can do without a transaction.
	// It is never set for a database in memory.
	lastWriteSucceeded atomic.Bool
}

func newSQLiteFile(db *DB, path string) *sqliteFile {
	file := &sqliteFile{db: db, path: path}
	if file.inMemory() {
		file.queue = newWriterQueue()
		return file
	}

	file.queue = writerQueues.join(path, newWriterQueue)
	// The file must not be opened here: closing any descriptor of a file drops all of the process's locks on that file.
	file.info, _ = os.Stat(path)
	return file
}

func (f *sqliteFile) inMemory() bool { return f.path == "" }

func (f *sqliteFile) close() {
	if !f.inMemory() {
		writerQueues.leave(f.path)
	}
}

// ErrReplaced means that what was stored is gone: other processes now see another file, or none.
var ErrReplaced = BadSetup(errors.New("the SQLite file has been deleted or replaced since the store was opened"))

// checkNotReplaced returns [ErrReplaced] if the path no longer leads to the file that was opened. It must pass before
// each write, because a connection that is open goes on working with the old file, which nobody else sees.
func (f *sqliteFile) checkNotReplaced() error {
	if f.info == nil {
		return nil
	}

	current, err := os.Stat(f.path)
	deleted := errors.Is(err, os.ErrNotExist)
	replaced := err == nil && !os.SameFile(f.info, current)
	if deleted || replaced {
		return ErrReplaced
	}
	return nil
}

// File returns the path of a SQLite database, and what the operating system says of that file. Either may be missing.
func (db *DB) File() (path string, info os.FileInfo) {
	if db.sqliteFile == nil {
		return "", nil
	}
	return db.sqliteFile.path, db.sqliteFile.info
}

// SameFile reports whether db and other are on the same SQLite file.
func (db *DB) SameFile(other *DB) bool {
	_, info := db.File()
	_, otherInfo := other.File()
	return info != nil && otherInfo != nil && os.SameFile(info, otherInfo)
}
