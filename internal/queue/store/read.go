package store

import (
	"database/sql"
	"maps"
	"math"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// Rows are found by state and time, and never by a cursor over seq, since rows commit out of that order.
const (
	// selectDue is followed by the condition for the floor, and then by firstDue.
	selectDue = `SELECT {row} FROM {work_by_due} WHERE queue = ? AND state = {ready} AND due <= (SELECT {time}) AND crashes <= ? AND `
	firstDue  = ` ORDER BY due, {seq} LIMIT ? {skip_locked}`

	selectRunning = `SELECT {row} FROM {work_by_due} WHERE queue = ? AND state = {running}`
	selectLatest  = `SELECT {row} FROM {work_by_due} WHERE queue = ? AND state = ? ORDER BY due DESC LIMIT ?`
	selectParked  = `SELECT {row} FROM {work_by_due} WHERE queue = ? AND state = {parked} ORDER BY due DESC LIMIT 1`
	selectBySeq   = `SELECT {row} FROM {work_by_seq} WHERE seq {among}`
	lockBySeq     = `SELECT {row} FROM {work_by_seq} WHERE seq {among} LIMIT ? {skip_locked}`
	selectID      = `SELECT id FROM {work} WHERE seq = ?`
	selectPending = `SELECT 1 FROM {work_by_due} WHERE queue = ? AND completed = 0 LIMIT 1`
)

// backlogQueries read a key's backlog. The index by_key leaves out rows without a key, so each query repeats that condition.
type backlogQueries struct {
	// A head is selected for a list c of keys, and is negated if it is parked. A condition can be put between the two parts.
	headStart, headEnd string
	after              string
}

var (
	orderedBacklog = backlogQueries{
		headStart: `c.wanted, (SELECT CASE state WHEN {parked} THEN -seq ELSE seq END FROM {work_by_key}
			WHERE queue = ? AND work_key = {wanted} AND length(work_key) > 0 {no_read_ahead}`,
		headEnd: ` ORDER BY queue, work_key, {seq} LIMIT 1)`,
		after: `SELECT {row} FROM {work_by_key} WHERE queue = ? AND work_key = ? AND length(work_key) > 0 AND {seq} > ?
			ORDER BY queue, work_key, {seq} LIMIT ?`,
	}
	parkedBacklog = backlogQueries{
		headStart: `c.wanted, (SELECT -seq FROM {work_by_key}
			WHERE queue = ? AND work_key = {wanted} AND length(work_key) > 0 AND state = {parked}`,
		headEnd: ` ORDER BY queue, work_key, state, {seq} LIMIT 1)`,
		after: `SELECT {row} FROM {work_by_key} WHERE queue = ? AND work_key = ? AND length(work_key) > 0 AND {seq} > ?
			AND state = {parked} ORDER BY queue, work_key, state, {seq} LIMIT ? {skip_locked}`,
	}
)

func (t Tx) backlogQueries() backlogQueries {
	if t.store.Ordered {
		return orderedBacklog
	}
	return parkedBacklog
}

func (t Tx) rows(template string, args ...any) ([]Row, error) {
	return sqldb.All(t.Session, scanRow, t.store.SQL(template), args...)
}

// Due implements [Reader].
func (t Tx) Due(scan Scan) ([]Row, error) {
	mostCrashes := int64(math.MaxInt64)
	if scan.SkipCrashed {
		mostCrashes = 0
	}
	fromFloor, floorArgs := t.store.db.KeyAfter([]string{"due", "{seq}"}, int64(scan.Floor.Due), scan.Floor.Seq-1)
	args := slices.Concat([]any{t.queue, mostCrashes}, floorArgs, []any{int64(scan.Limit)})
	return t.rows(selectDue+fromFloor+firstDue, args...)
}

// Running implements [Reader].
func (t Tx) Running() ([]Row, error) {
	return t.rows(selectRunning, t.queue)
}

// AnyParked implements [Reader].
func (t Tx) AnyParked() (bool, error) {
	rows, err := t.rows(selectParked, t.queue)
	return len(rows) > 0, err
}

// Latest returns the rows in a state that have the latest due times.
func (t Tx) Latest(state State, limit int) ([]Row, error) {
	return t.rows(selectLatest, t.queue, int64(state), int64(limit))
}

// Read implements [Reader].
func (t Tx) Read(seqs sqldb.IDs) ([]Row, error) {
	if len(seqs) == 0 {
		return nil, nil
	}
	return t.rows(selectBySeq, seqs)
}

// TryLock implements [Reader].
func (t Tx) TryLock(seqs sqldb.IDs) (map[int64]Row, map[int64]bool, error) {
	if len(seqs) == 0 {
		return nil, nil, nil
	}
	rows, err := t.rows(lockBySeq, seqs, int64(len(seqs)))
	if err != nil {
		return nil, nil, err
	}
	locked := make(map[int64]Row, len(rows))
	for _, row := range rows {
		locked[row.Seq] = row
	}

	// A row that was left out is either gone or locked by somebody else. A plain read sees only the latter.
	var leftOut sqldb.IDs
	for _, seq := range seqs {
		if _, ok := locked[seq]; !ok {
			leftOut = append(leftOut, seq)
		}
	}
	rows, err = t.Read(leftOut)
	if err != nil {
		return nil, nil, err
	}
	busy := make(map[int64]bool, len(rows))
	for _, row := range rows {
		busy[row.Seq] = true
	}
	return locked, busy, nil
}

// Heads implements [Reader].
func (t Tx) Heads(floors map[string]int64) (map[string]Head, error) {
	heads := map[string]Head{}
	scanHead := func(rows *sql.Rows) error {
		var key string
		var head sql.NullInt64
		if err := rows.Scan(&key, &head); err != nil {
			return err
		}
		if head.Valid {
			heads[key] = Head{Seq: max(head.Int64, -head.Int64), Parked: head.Int64 < 0}
		}
		return nil
	}

	for keys := range slices.Chunk(slices.Collect(maps.Keys(floors)), sqldb.PageSize) {
		query, args := t.headsQuery(keys, floors)
		if err := t.Session.Each(query, args, scanHead); err != nil {
			return nil, err
		}
	}
	return heads, nil
}

// headsQuery sends floors only if there are any, since each value of a list has its cost.
func (t Tx) headsQuery(keys []string, floors map[string]int64) (query string, args []any) {
	queries := t.backlogQueries()
	if !slices.ContainsFunc(keys, func(key string) bool { return floors[key] > 0 }) {
		list := sqldb.ListOf(keys, "wanted", func(key string) []any { return []any{[]byte(key)} })
		return t.store.db.SelectFromList(list, t.store.Expand(queries.headStart+queries.headEnd), t.queue)
	}
	list := sqldb.ListOf(keys, "wanted, lowest", func(key string) []any { return []any{[]byte(key), floors[key]} })
	return t.store.db.SelectFromList(list, t.store.Expand(queries.headStart+` AND {seq} >= c.lowest`+queries.headEnd), t.queue)
}

// Backlog implements [Reader].
func (t Tx) Backlog(key string, after int64, limit int) ([]Row, error) {
	rows, err := t.rows(t.backlogQueries().after, t.queue, []byte(key), after, int64(limit))
	if err != nil || !t.store.Ordered || t.mode == Exclusive {
		return rows, err
	}
	return t.lockWithoutGap(Seqs(rows))
}

// lockWithoutGap locks rows, and returns them up to the first that it could not lock.
// A query that skips locked rows would not show where it had left one out.
func (t Tx) lockWithoutGap(seqs sqldb.IDs) ([]Row, error) {
	locked, _, err := t.TryLock(seqs)
	if err != nil {
		return nil, err
	}
	var rows []Row
	for _, seq := range seqs {
		row, ok := locked[seq]
		if !ok {
			break
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// ID implements [Reader].
func (t Tx) ID(seq int64) (string, error) {
	var id string
	_, err := t.Session.Row(t.store.SQL(selectID), []any{seq}, &id)
	return id, err
}

// AnyPending reports whether the queue has a row that no handler has completed, in any state.
func (t Tx) AnyPending() (bool, error) {
	return t.Session.Row(t.store.SQL(selectPending), []any{t.queue}, new(int64))
}
