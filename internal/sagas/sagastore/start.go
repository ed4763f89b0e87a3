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
	return s.matchesIn(ctx, tx, record.Ref(), `first_hash <> ?`, record.FirstHash)
}

// SameStartIn reports whether the saga exists, and has the record's first state, by its hash or by its fingerprint.
func (s *Store) SameStartIn(ctx context.Context, tx sqldb.Execer, record Record) (bool, error) {
	fingerprintJSON := []byte(`"first":"` + record.Progress.Fingerprint + `"`)
	condition := `first_hash = ? OR ` + s.dialect.progressContains()
	return s.matchesIn(ctx, tx, record.Ref(), condition, record.FirstHash, fingerprintJSON)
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
		found, err := s.matchesIn(ctx, tx, key, condition, args...)
		if found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// matchesIn reports whether a saga's row meets a condition.
func (s *Store) matchesIn(ctx context.Context, tx sqldb.Execer, key Ref, condition string, args ...any) (bool, error) {
	query := s.db.SQL(s.queues.Touch(`ref = ? AND (` + condition + `)`))
	changed, err := s.db.InCallerTx(tx).Exec(ctx, query, append([]any{key[:]}, args...)...)
	return changed > 0, err
}
