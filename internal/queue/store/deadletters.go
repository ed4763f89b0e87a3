package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/dblock/dblock/internal/sqldb"
)

// A DeadLetter is a row that has been given up.
type DeadLetter struct {
	Body
	Seq      int64
	Key      string
	Attempts int
	Failure  string
}

// A DeadRef names a dead letter.
type DeadRef struct {
	Seq int64
	Key string
	ID  string
}

// These follow FROM in a query for a page of dead letters. Their last arguments are the seq to start after, and the limit.
const (
	deadOfQueue = `{work_by_due} WHERE queue = ? AND state = {dead} AND due = 0 AND {seq} > ? ORDER BY {seq} LIMIT ?`
	deadOfKey   = `{work_by_key} WHERE queue = ? AND work_key = ? AND length(work_key) > 0 AND state = {dead}
		AND {seq} > ? ORDER BY {seq} LIMIT ?`
)

const redriveRows = `{update_work} SET state = {ready}, due = {time}, attempts = 0, crashes = 0 WHERE seq {among}`

// deadPage chooses between deadOfQueue and deadOfKey. An empty key stands for all keys.
func deadPage(queue int64, key string, after int64, limit int) (from string, args []any) {
	if key == "" {
		return deadOfQueue, []any{queue, after, int64(limit)}
	}
	return deadOfKey, []any{queue, []byte(key), after, int64(limit)}
}

// DeadLetters returns the dead letters that come after a seq: those of one key, unless key is empty.
func (s *Store) DeadLetters(ctx context.Context, queue int64, key string, after int64, limit int) ([]DeadLetter, error) {
	from, args := deadPage(queue, key, after, limit)
	query := s.SQL(`SELECT seq, work_key, attempts, failure, {body} FROM ` + from)
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]DeadLetter, error) {
		return sqldb.Query(ctx, s.db, scanDeadLetter, query, args...)
	})
}

func scanDeadLetter(rows *sql.Rows) (DeadLetter, error) {
	var dead DeadLetter
	err := rows.Scan(&dead.Seq, &dead.Key, &dead.Attempts, &dead.Failure, &dead.ID, &dead.Headers, &dead.Payload, &dead.Created)
	return dead, err
}

// DeadRefs returns the dead letters that come after a seq: those of one key, unless key is empty.
func (t Tx) DeadRefs(key string, after int64, limit int) ([]DeadRef, error) {
	from, args := deadPage(t.queue, key, after, limit)
	query := t.store.SQL(`SELECT seq, work_key, id FROM ` + from + ` {skip_locked_by_users}`)
	return sqldb.All(t.Session, scanDeadRef, query, args...)
}

func scanDeadRef(rows *sql.Rows) (DeadRef, error) {
	var ref DeadRef
	err := rows.Scan(&ref.Seq, &ref.Key, &ref.ID)
	return ref, err
}

// Redrive makes dead letters ready now, with all of their attempts.
func (t Tx) Redrive(seqs sqldb.IDs) error {
	return t.execBySeq(redriveRows, seqs)
}

// Revive makes a row that is done or dead ready now, as if it had just been added. It is for a table that has [Tables.KeepFor].
//
// It reports false if the row has gone. If an application's transaction has the row, it gives an error of the kind Busy.
// The queue transaction is then begun again, rather than keep every worker waiting.
func (t Tx) Revive(seq int64) (bool, error) {
	const revive = `{update_work} SET state = {ready}, due = {time}, created = {time}, attempts = 0, crashes = 0, expires = NULL WHERE seq {among}`
	rows, busy, err := t.TryLock(sqldb.IDs{seq})
	if busy[seq] {
		return false, sqldb.WithKind(sqldb.Busy, errors.New("another transaction has the row"))
	}
	if len(rows) == 0 || err != nil {
		return false, err
	}
	return true, t.execBySeq(revive, sqldb.IDs{seq})
}
