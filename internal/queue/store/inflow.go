package store

import (
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
)

// An InflowRow is a row that has yet to be copied into the queues.
type InflowRow struct {
	Seq     int64
	Size    int64
	Key     string
	Delayed bool
}

// InflowColumns are the columns that [ScanInflowRow] reads.
const InflowColumns = `seq, size, work_key, delay`

// ScanInflowRow scans [InflowColumns].
func ScanInflowRow(rows *sql.Rows) (InflowRow, error) {
	var row InflowRow
	var delay int64
	err := rows.Scan(&row.Seq, &row.Size, &row.Key, &delay)
	row.Delayed = delay > 0
	return row, err
}

// InflowSeqs returns the seq of each row.
func InflowSeqs(rows []InflowRow) sqldb.IDs {
	seqs := make(sqldb.IDs, len(rows))
	for i, row := range rows {
		seqs[i] = row.Seq
	}
	return seqs
}

const selectInflow = `SELECT ` + InflowColumns + ` FROM {inflow} {index by_topic} WHERE queue = ? AND {seq} >= {floor_on_server}
	ORDER BY {seq} LIMIT ?`

// FirstInflow returns the queue's oldest rows in [Tables.Inflow]. It must come before the transaction deletes any.
func (t Tx) FirstInflow(limit int) ([]InflowRow, error) {
	scan := t.store.inflowFloors.beginScan(t.queue)
	rows, err := sqldb.All(t.Session, ScanInflowRow, t.store.SQL(selectInflow), t.queue, scan.server, scan.floor, int64(limit))
	if err != nil {
		return nil, err
	}
	t.store.inflowFloors.endScan(scan, InflowSeqs(rows))
	return rows, nil
}

// Enqueue adds a row to a queue for each of the given rows of source, which has the columns of [Tables.Inflow].
// The new rows are numbered in the order of the old ones. The transaction need not have that queue's lock.
func (t Tx) Enqueue(queue int64, source string, rows []InflowRow) error {
	template := `INSERT INTO {work} (queue, state, due, size, created, work_key, id, headers, payload)
		SELECT ?, CASE WHEN seq {among} THEN {parked} ELSE {ready} END, created + delay, size, created, work_key, id, headers, payload
		FROM ` + source + ` {index PRIMARY} WHERE seq {among} ORDER BY seq`
	_, err := t.Session.Exec(t.store.SQL(template), queue, bornParked(rows), InflowSeqs(rows))
	return err
}

// readyPerKey is how many of one key's rows are enqueued as ready at a time. So few may well be first by the time that a scan comes to them.
const readyPerKey = 4

// bornParked returns the rows that are far behind others of their key, so that no scan has to go through a long backlog to
// park them. They commit together with those others, so whoever deletes one of those sees them. A parked row must be due.
func bornParked(rows []InflowRow) sqldb.IDs {
	parked := sqldb.IDs{0} // a list must not be empty
	countOfKey := map[string]int{}
	for _, row := range rows {
		countOfKey[row.Key]++
		if row.Key != "" && !row.Delayed && countOfKey[row.Key] > readyPerKey {
			parked = append(parked, row.Seq)
		}
	}
	return parked
}

// DeleteInflow deletes rows of [Tables.Inflow] that have been copied to their queues.
func (t Tx) DeleteInflow(seqs sqldb.IDs) error {
	return t.execBySeq(`{delete_inflow} WHERE seq {among}`, seqs)
}
