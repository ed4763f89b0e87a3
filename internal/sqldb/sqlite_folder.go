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

// enableFolderSync has every later commit sync the file's folder. It returns an error if the operating system does not
// allow that.
func (f *sqliteFile) enableFolderSync() error {
	folder := filepath.Dir(f.path)
	if err := syncFolder(folder); err != nil {
		return err
	}
	f.folderToSync = folder
	return nil
}

// MakeCommitDurable does what the engine has left undone after a commit. Its error is of the kind [Unknown].
// Only a caller that has sent COMMIT itself needs to call it.
func (db *DB) MakeCommitDurable() error {
	if db.sqliteFile == nil || db.sqliteFile.folderToSync == "" {
		return nil
	}
	if err := syncFolder(db.sqliteFile.folderToSync); err != nil {
		return WithKind(Unknown, fmt.Errorf("syncing the SQLite file's folder after a commit: %w", err))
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
