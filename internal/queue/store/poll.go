package store

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A PollRequest says what one poll is to read. It names at least one queue or inflow.
type PollRequest struct {
	Queues sqldb.IDs
	// Inflows are queues whose rows in [Tables.Inflow] are wanted.
	Inflows sqldb.IDs
	// Holders asks for the holders of the rows that are running in Queues.
	Holders bool
}

// A QueueStatus is what a poll has found out about one queue or inflow.
type QueueStatus struct {
	// Exists is set if the queue has a row in [Tables.Queues].
	Exists bool
	// AnyReady is set if a row is ready. DueIn is then the time until the first one is due, which may be negative.
	AnyReady bool
	DueIn    time.Duration
	Holders  []int64
}

// A poll is the union of these queries. A row of its answer has either a holder, or the microseconds until work is due.
const (
	pollQueues = `SELECT q.id AS queue, 0 AS holder, (SELECT due FROM {work_by_due} WHERE queue = q.id AND state = {ready}
		ORDER BY queue, state, due LIMIT 1) - {time} AS wait FROM {queues} q WHERE q.id {among}`
	pollInflows = `SELECT q.id AS queue, 0 AS holder, (SELECT 0 FROM {inflow} t {index by_topic} WHERE queue = q.id
		ORDER BY queue, {seq} LIMIT 1) AS wait FROM {queues} q WHERE q.id {among}`
	pollHolders = `SELECT DISTINCT queue, holder, 0 FROM {work_by_due} WHERE queue {among} AND state = {running}`
)

type pollRow struct {
	queue  int64
	holder int64
	wait   sql.NullInt64
}

func scanPollRow(rows *sql.Rows) (pollRow, error) {
	var row pollRow
	err := rows.Scan(&row.queue, &row.holder, &row.wait)
	return row, err
}

// Poll reads any number of queues in one statement, and returns the status of each by its id. It does not retry.
func (s *Store) Poll(ctx context.Context, request PollRequest) (map[int64]QueueStatus, error) {
	var parts []string
	var args []any
	include := func(part string, queues sqldb.IDs) {
		if len(queues) > 0 {
			parts = append(parts, part)
			args = append(args, queues)
		}
	}
	include(pollQueues, request.Queues)
	include(pollInflows, request.Inflows)
	if request.Holders {
		include(pollHolders, request.Queues)
	}

	query := s.SQL(strings.Join(parts, ` UNION ALL `))
	rows, err := sqldb.CallWithTimeout(ctx, sqldb.Timeout, func(ctx context.Context) ([]pollRow, error) {
		return sqldb.Query(ctx, s.db, scanPollRow, query, args...)
	})
	if err != nil {
		return nil, err
	}

	statuses := map[int64]QueueStatus{}
	for _, row := range rows {
		status := statuses[row.queue]
		if row.holder != 0 {
			status.Holders = append(status.Holders, row.holder)
		} else {
			status.Exists = true
			status.AnyReady = row.wait.Valid
			status.DueIn = time.Duration(row.wait.Int64) * time.Microsecond
		}
		statuses[row.queue] = status
	}
	return statuses, nil
}

// Holders returns the holders of a queue's running rows.
func (s *Store) Holders(ctx context.Context, queue int64) ([]int64, error) {
	query := s.SQL(`SELECT DISTINCT holder FROM {work_by_due} WHERE queue = ? AND state = {running}`)
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, s.db, sqldb.Scalar[int64], query, queue)
	})
}
