package store

import (
	"context"
	"database/sql"
	"math"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Section is a part of the listing of a queue's pending rows. Each is one range of an index.
type Section int

// The sections.
const (
	RunningRows Section = iota
	DueRows
	ParkedRows
	DueInflow
	DelayedRows
	DelayedInflow
)

// A Place is where a row is in that listing.
type Place struct {
	Section Section
	Position
}

// A Pending row is neither done nor dead.
type Pending struct {
	Place
	Body
	Key      string
	Attempts int
	Failure  string
}

const pendingRows = `SELECT seq, due, work_key, attempts, failure, {body} FROM {work_by_due} WHERE queue = ? AND completed = 0`

const pendingInflow = `SELECT seq, created + delay, work_key, 0, NULL, {body} FROM {inflow} t {index by_topic} WHERE queue = ?`

var sectionQueries = map[Section]string{
	RunningRows:   pendingRows + ` AND state = {running}`,
	DueRows:       pendingRows + ` AND state = {ready} AND due <= (SELECT {time})`,
	ParkedRows:    pendingRows + ` AND state = {parked}`,
	DelayedRows:   pendingRows + ` AND state = {ready} AND due > (SELECT {time})`,
	DueInflow:     pendingInflow + ` AND created + delay <= (SELECT {time})`,
	DelayedInflow: pendingInflow + ` AND created + delay > (SELECT {time})`,
}

// A PendingQuery asks for a page of pending rows.
type PendingQuery struct {
	// Inflow is the queue whose rows in [Tables.Inflow] are yet to be copied into Queue.
	Queue, Inflow int64
	// Sections are in ascending order.
	Sections []Section
	// After is nil for the first page.
	After *Place
	Limit int
}

// Pending lists rows, and changes nothing.
func (s *Store) Pending(ctx context.Context, q PendingQuery) ([]Pending, error) {
	var all []Pending
	for _, section := range q.Sections {
		start := Place{Section: section, Position: Position{Due: math.MinInt64}}
		if q.After != nil && q.After.Section >= section {
			start = *q.After
		}
		if start.Section > section || len(all) == q.Limit {
			continue
		}
		rows, err := s.pendingAfter(ctx, q, start, q.Limit-len(all))
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}

func (s *Store) pendingAfter(ctx context.Context, q PendingQuery, start Place, limit int) ([]Pending, error) {
	queue, order := q.Queue, `due, {seq}`
	after, afterArgs := s.db.KeyAfter([]string{"due", "{seq}"}, int64(start.Due), start.Seq)
	if start.Section == DueInflow || start.Section == DelayedInflow {
		queue, order = q.Inflow, `{seq}`
		after, afterArgs = `{seq} > ?`, []any{start.Seq}
	}
	query := s.SQL(sectionQueries[start.Section] + ` AND ` + after + ` ORDER BY ` + order + ` LIMIT ?`)
	args := slices.Concat([]any{queue}, afterArgs, []any{int64(limit)})

	scan := func(rows *sql.Rows) (Pending, error) {
		row := Pending{Place: Place{Section: start.Section}}
		var failure []byte
		err := rows.Scan(&row.Seq, &row.Due, &row.Key, &row.Attempts, &failure, &row.ID, &row.Headers, &row.Payload, &row.Created)
		row.Failure = string(failure)
		return row, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]Pending, error) {
		return sqldb.Query(ctx, s.db, scan, query, args...)
	})
}
