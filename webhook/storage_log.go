package webhook

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

var sweepOfOldAttempts = sqldb.Sweep{
	Table:          "{webhook_attempts}",
	Key:            []string{"seq"},
	VersionColumns: []string{"ended"},
	Dead:           "true",
	Expiry:         "ended",
	Grace:          keepAttemptsFor,
}

const selectAttempts = `SELECT seq, id, attempt, ended, took, code, failure, (SELECT {time}) FROM {webhook_attempts} {index by_endpoint}
	WHERE work_key = ? AND {seq} < ? ORDER BY {seq} DESC LIMIT ?`

// logAttempts adds to the log, in the transaction that records the attempts in their notices.
func logAttempts(tx store.Tx, attempts []queue.Attempt) error {
	rows := sqldb.ListOf(attempts, "work_key, id, attempt, took, code, failure", func(a queue.Attempt) []any {
		failure := ""
		if a.Failed {
			failure = cmp.Or(a.Failure, "an error with no text")
		}
		return []any{[]byte(a.Job.Key), []byte(a.Job.ID), a.Job.Attempts, a.Took.Microseconds(), a.Code, []byte(failure)}
	})
	return tx.Session.Insert(sqldb.Insertion{Table: "{webhook_attempts}", Rows: rows, TimestampColumns: []string{"ended"}})
}

type loggedAttempt struct {
	Attempt
	seq int64
	// age is how long ago the attempt had ended when it was read.
	age time.Duration
}

// attempts returns an endpoint's latest attempts whose seqs are below before.
func (s storage) attempts(ctx context.Context, endpoint string, before int64, limit int) ([]loggedAttempt, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]loggedAttempt, error) {
		return sqldb.Query(ctx, s.db, scanAttempt, s.queues.SQL(selectAttempts), []byte(endpoint), before, int64(limit))
	})
}

func scanAttempt(rows *sql.Rows) (loggedAttempt, error) {
	var entry loggedAttempt
	var ended, now sqldb.Time
	var microseconds int64
	err := rows.Scan(&entry.seq, &entry.ID, &entry.Number, &ended, &microseconds, &entry.Code, &entry.Error, &now)
	entry.Ended = ended.UTC()
	entry.Duration = time.Duration(microseconds) * time.Microsecond
	entry.age = now.Sub(ended)
	return entry, err
}
