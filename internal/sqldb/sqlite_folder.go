package sqldb

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// In its default journal mode, SQLite commits by deleting the journal. Unless synchronous is EXTRA, it does not
// sync the folder afterwards, so a power cut can bring the journal back and undo the commit. dblock may not change
// the settings of the application's connections, so it syncs the folder itself.

// syncFolderAfterCommits reports whether the system lets the file's folder be synced. If so, every commit does that from now on.
func (f *file) syncFolderAfterCommits() bool {
	folder := filepath.Dir(f.path)
	if syncFolder(folder) != nil {
		return false
	}
	f.folderToSync = folder
	return true
}

// MakeCommitDurable does what the engine has left undone after a commit. Its error is of the kind Unknown.
// Only a caller that has sent COMMIT itself needs to call it.
func (db *DB) MakeCommitDurable() error {
	if db.file == nil || db.file.folderToSync == "" {
		return nil
	}
	if err := syncFolder(db.file.folderToSync); err != nil {
		return Mark(Unknown, fmt.Errorf("syncing the SQLite file's folder after a commit: %w", err))
	}
	return nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
