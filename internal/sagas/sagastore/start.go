package sagastore

import (
	"context"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// The caller's transaction can only execute statements. So each question here is an update, and its answer is the count of changed rows.

// InsertIn adds a saga in the caller's transaction, unless its id is taken.
// It reports whether the id is taken by a saga whose first state has other JSON.
func (s *Store) InsertIn(ctx context.Context, tx sqldb.Execer, record Record) (differs bool, err error) {
	return s.dialect.insertUnlessTaken(ctx, s, tx, record)
}

func (standard) insertUnlessTaken(ctx context.Context, s *Store, tx sqldb.Execer, record Record) (bool, error) {
	query, args := s.onlyStatement(s.insertionUnlessTaken(record.unclaimedRow()))
	inserted, err := s.db.InCallerTx(tx).Exec(ctx, query, args...)
	if inserted > 0 || err != nil {
		return false, err
	}
	return s.matches(s.ExecIn(ctx, tx), record.Ref(), `first_hash <> ?`, record.FirstHash)
}

// SameStartIn reports whether the saga exists, and has the record's first state, by its hash or by its fingerprint.
func (s *Store) SameStartIn(ctx context.Context, tx sqldb.Execer, record Record) (bool, error) {
	fingerprintJSON := []byte(`"first":"` + record.Progress.Fingerprint + `"`)
	condition := `first_hash = ? OR ` + s.dialect.progressContains()
	return s.matches(s.ExecIn(ctx, tx), record.Ref(), condition, record.FirstHash, fingerprintJSON)
}

func (standard) progressContains() string { return `POSITION(? IN progress) > 0` }

// FirstHashAmongIn reports whether the saga exists, and its first state has one of the hashes.
func (s *Store) FirstHashAmongIn(ctx context.Context, tx sqldb.Execer, key Ref, hashes [][]byte) (bool, error) {
	for page := range slices.Chunk(hashes, sqldb.PageSize) {
		args := make([]any, len(page))
		for i, hash := range page {
			args[i] = hash
		}
		condition := `first_hash IN (?` + strings.Repeat(", ?", len(page)-1) + `)`
		found, err := s.matches(s.ExecIn(ctx, tx), key, condition, args...)
		if found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// matches reports whether a saga's row meets a condition, and locks the row if it does.
func (s *Store) matches(exec Exec, key Ref, condition string, args ...any) (bool, error) {
	changed, err := exec(s.db.SQL(s.queues.Touch(`ref = ? AND (`+condition+`)`)), append([]any{key[:]}, args...)...)
	return changed > 0, err
}

// lockRow locks a saga's row, and reports whether there is one. If the saga's start has yet to commit, lockRow waits for that.
// As a transaction's first statement, its write also leaves SQLite no read lock to upgrade.
func (s *Store) lockRow(exec Exec, name, id string) (bool, error) {
	const always = `1 = 1`
	key := RefOf(name, id)
	exists, err := s.matches(exec, key, always)
	if err != nil || exists {
		return exists, err
	}
	if err := s.dialect.awaitStart(s, exec, name, id); err != nil {
		return false, err
	}
	return s.matches(exec, key, always)
}

// awaitStart has nothing to do, since an update waits for an uncommitted insert of its key.
func (standard) awaitStart(*Store, Exec, string, string) error { return nil }
