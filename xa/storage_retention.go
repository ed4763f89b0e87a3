package xa

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
)

// This file pins and deletes decisions. retention.go says when that is safe.

// pinOffset is added to the column "created" to pin a decision. No release takes a decision from the far future for an old one.
const pinOffset int64 = 1 << 62

// Every txID sorts between these two.
const (
	beforeAllIDs txID = "\x00"
	afterAllIDs  txID = "\xff"
)

const (
	// pinSQL is safe to repeat, because it passes over a decision that is already pinned.
	pinSQL = `UPDATE {xa_decisions} SET created = created + ? WHERE id = ? AND commits = ` + storedCommit + ` AND created < ?`

	selectPageEndSQL   = `SELECT id FROM {xa_decisions} WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?`
	selectLingeringSQL = `SELECT ` + decisionColumns + ` FROM {xa_decisions} t ` +
		`WHERE id > ? AND id <= ? AND commits = ` + storedCommit + ` AND created < {time} - ?`

	isOldAbortSQL = `t.commits = ` + storedAbort + ` AND t.created < {time} - ?`
)

// pin keeps recovery from ever deleting a decision to commit.
func (s *decisionStore) pin(ctx context.Context, tx txID) error {
	return execWithRetries(ctx, s.db, pinSQL, pinOffset, []byte(tx), pinOffset)
}

// deleteLater has the next flushDeletes delete a decision, pinned or not. The caller has seen every branch commit.
func (s *decisionStore) deleteLater(txs ...txID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingDeletes = append(s.pendingDeletes, txs...)
}

// flushDeletes deletes the decisions that were given to deleteLater. After a failure, the next call tries the rest again.
func (s *decisionStore) flushDeletes(ctx context.Context) error {
	s.mu.Lock()
	remaining := s.pendingDeletes
	s.pendingDeletes = nil
	s.mu.Unlock()

	for len(remaining) > 0 {
		page := remaining[:min(len(remaining), sqldb.PageSize)]
		if err := s.deleteMatching(ctx, decisionKeys(page)); err != nil {
			s.deleteLater(remaining...)
			return err
		}
		remaining = remaining[len(page):]
	}
	return nil
}

// deleteUnlessPinned deletes decisions that nextLingering has returned.
// It matches on "created" too, which spares a decision that another process has pinned since it was read.
func (s *decisionStore) deleteUnlessPinned(ctx context.Context, decisions []storedDecision) error {
	rows := sqldb.ListOf(decisions, "id, created", func(d storedDecision) []any { return []any{[]byte(d.tx), d.created} })
	return s.deleteMatching(ctx, rows)
}

func (s *decisionStore) deleteMatching(ctx context.Context, rows sqldb.List) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return s.db.DeleteRows(ctx, decisionsTable, rows)
	})
	return err
}

// nextLingering returns decisions to commit that are not pinned, and are older than lingerAge. Each call looks
// only at the table's next page, so its cost does not depend on how many decisions have stayed for good.
func (s *decisionStore) nextLingering(ctx context.Context) ([]storedDecision, error) {
	s.mu.Lock()
	after := s.lingeringCursor
	s.mu.Unlock()

	pageEnd, err := sqldb.First(ctx, s.db, sqldb.Scalar[txID], s.db.SQL(selectPageEndSQL), []byte(after), int64(sqldb.PageSize-1))
	if err != nil {
		return nil, err
	}
	nextCursor := pageEnd
	if pageEnd == "" {
		// This is the last page, so the next call starts again from the beginning.
		pageEnd = afterAllIDs
		nextCursor = beforeAllIDs
	}

	query := s.db.SQL(selectLingeringSQL)
	lingering, err := sqldb.Query(ctx, s.db, scanDecision, query, []byte(after), []byte(pageEnd), lingerAge.Microseconds())
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingeringCursor = nextCursor
	return lingering, nil
}

// sweepOfOldAborts returns the sweep by which the store's reaper deletes decisions to abort.
func sweepOfOldAborts() sqldb.Sweep {
	return sqldb.Sweep{
		Table:          decisionsTable,
		Key:            []string{"id"},
		VersionColumns: []string{"created"},
		ByteColumns:    []string{"id"},
		Dead:           isOldAbortSQL,
		Args:           []any{keepAbortsFor.Microseconds()},
	}
}
