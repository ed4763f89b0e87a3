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
	// Holders asks for the holders of the rows that are running in Queues. A poll that has Floors leaves them out.
	Holders bool
	// Floors, unless it is nil, has the poll leave out the rows of each queue that were due before this time.
	// Inflows are then read from their own floors.
	Floors map[int64]sqldb.Time
}

// A QueueStatus is what a poll has found out about one queue or inflow.
type QueueStatus struct {
	// Exists is set if the queue has a row in [Tables.Queues].
	Exists bool
	// AnyReady is set if a row is ready. DueIn is then the time until the first one is due, which may be negative.
	AnyReady bool
	DueIn    time.Duration
	// FirstDue is when that is. It is 0 for an inflow.
	FirstDue sqldb.Time
	Holders  []int64
}

// A row of a poll's answer has a queue, a holder or 0, the start of the queue's work, and the time.
// That start is the first due time of a queue, or the first seq of an inflow. It is NULL if there is no work or the
// queue is paused, and 0 for an inflow that has only rows that were set aside for filling.
const (
	// A poll without floors is the union of these queries.
	pollQueues = `SELECT q.id AS queue, 0 AS holder, CASE WHEN q.turns >= 0 THEN (SELECT due FROM {work_by_due}
		WHERE queue = q.id AND state = {ready} ORDER BY queue, state, due LIMIT 1) END AS begins, {time} AS read_at FROM {queues} q WHERE q.id {among}`
	pollInflows = `SELECT c.id AS queue, 0 AS holder, COALESCE((SELECT seq FROM {inflow} t {index by_topic} WHERE queue = c.id
		ORDER BY queue, {seq} LIMIT 1), ` + anySetAside + `) AS begins, 0 AS read_at FROM {queues} c WHERE c.id {among}`
	anySetAside = `(SELECT 0 FROM {inflow} t {index by_topic} WHERE queue = -c.id ORDER BY queue, {seq} LIMIT 1)`
	pollHolders = `SELECT DISTINCT queue, holder, 0, 0 FROM {work_by_due} WHERE queue {among} AND state = {running}`

	// A poll with floors selects from a list c. The queue is NULL if it does not exist.
	firstDueFromFloor = `CASE WHEN (SELECT turns FROM {queues} WHERE id = c.id) >= 0 THEN (SELECT due FROM {work_by_due}
		WHERE queue = c.id AND state = {ready} AND due >= c.lowest ORDER BY queue, state, due LIMIT 1) END`
	firstSeqFromFloor = `COALESCE((SELECT seq FROM {inflow} t {index by_topic} WHERE queue = c.id AND {seq} >= c.lowest
		ORDER BY queue, {seq} LIMIT 1), ` + anySetAside + `)`
	existingQueue        = `(SELECT id FROM {queues} WHERE id = c.id) AS queue, 0 AS holder, `
	pollQueuesFromFloors = existingQueue + firstDueFromFloor + ` AS begins, {time} AS read_at`
	pollBothFromFloors   = existingQueue + `CASE c.inflow WHEN 0 THEN ` + firstDueFromFloor + ` ELSE ` + firstSeqFromFloor +
		` END AS begins, {time} AS read_at`
)

type pollRow struct {
	queue  sql.NullInt64
	holder int64
	begins sql.NullInt64
	readAt sqldb.Time
}

func scanPollRow(rows *sql.Rows) (pollRow, error) {
	var row pollRow
	err := rows.Scan(&row.queue, &row.holder, &row.begins, &row.readAt)
	return row, err
}

// Poll reads any number of queues in one statement, and returns the status of each by its id. It does not retry.
func (s *Store) Poll(ctx context.Context, request PollRequest) (map[int64]QueueStatus, error) {
	inflowScans := map[int64]inflowScan{}
	for _, queue := range request.Inflows {
		inflowScans[queue] = s.inflowFloors.beginScan(queue)
	}
	query, args := s.pollQuery(request, inflowScans)
	rows, err := sqldb.CallWithTimeout(ctx, sqldb.Timeout, func(ctx context.Context) ([]pollRow, error) {
		return sqldb.Query(ctx, s.db, scanPollRow, query, args...)
	})
	if err != nil {
		return nil, err
	}

	statuses := map[int64]QueueStatus{}
	for _, row := range rows {
		if !row.queue.Valid {
			continue
		}
		status := statuses[row.queue.Int64]
		scan, isInflow := inflowScans[row.queue.Int64]
		switch {
		case row.holder != 0:
			status.Holders = append(status.Holders, row.holder)
		case isInflow:
			status.Exists = true
			status.AnyReady = row.begins.Valid
			s.inflowFloors.endScan(scan, row.firstSeq())
		default:
			status.Exists = true
			status.AnyReady = row.begins.Valid
			status.FirstDue = sqldb.Time(row.begins.Int64)
			status.DueIn = status.FirstDue.Sub(row.readAt)
		}
		statuses[row.queue.Int64] = status
	}
	return statuses, nil
}

// firstSeq returns an inflow's first row, if it has one.
func (r pollRow) firstSeq() sqldb.IDs {
	if r.begins.Int64 == 0 {
		return nil
	}
	return sqldb.IDs{r.begins.Int64}
}

func (s *Store) pollQuery(request PollRequest, inflowScans map[int64]inflowScan) (query string, args []any) {
	if request.Floors != nil {
		return s.pollQueryFromFloors(request, inflowScans)
	}
	var parts []string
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
	return s.SQL(strings.Join(parts, ` UNION ALL `)), args
}

func (s *Store) pollQueryFromFloors(request PollRequest, inflowScans map[int64]inflowScan) (query string, args []any) {
	list := sqldb.ListOf(request.Queues, "id, lowest, inflow", func(queue int64) []any {
		return []any{queue, int64(request.Floors[queue]), int64(0)}
	})
	selection := pollQueuesFromFloors
	for queue, scan := range inflowScans {
		list.Rows = append(list.Rows, []any{queue, scan.floor, int64(1)})
		selection = pollBothFromFloors
	}
	return s.db.SelectFromList(list, s.Expand(selection))
}

// HasInflow reports whether a queue exists, and has rows in [Tables.Inflow].
func (s *Store) HasInflow(ctx context.Context, queue int64) (bool, error) {
	request := PollRequest{Inflows: sqldb.IDs{queue}, Floors: map[int64]sqldb.Time{}}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (bool, error) {
		statuses, err := s.Poll(ctx, request)
		return statuses[queue].AnyReady, err
	})
}

// Holders returns the holders of a queue's running rows.
func (s *Store) Holders(ctx context.Context, queue int64) ([]int64, error) {
	query := s.SQL(`SELECT DISTINCT holder FROM {work_by_due} WHERE queue = ? AND state = {running}`)
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, s.db, sqldb.Scalar[int64], query, queue)
	})
}
