package store

import (
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
)

// A large row that goes to very many queues is too much to copy in one transaction. So each queue is first given only
// a row in the state [Filling], which has no body, and which holds the row's place in its key. The original is set aside
// in [Tables.Inflow], under the negative of its queue's id. Later transactions copy its body, a few rows at a time.
//
// A filling row's holder is the seq of its original. No worker of any release claims a row in that state.

const (
	insertFilling = `INSERT INTO {work} (queue, state, holder, due, size, created, work_key, id, headers, payload)
		SELECT ?, {filling}, seq, created + delay, size, created, work_key, id, ?, ? FROM {inflow} WHERE seq = ?`
	setAsideInflow = `UPDATE {inflow} SET queue = ? WHERE seq = ?`

	selectOriginal = `SELECT seq, size, created + delay FROM {inflow} {index by_topic} WHERE queue = ? ORDER BY {seq} LIMIT 1`
	selectFilling  = `SELECT seq, queue FROM {work_by_due} WHERE queue {among} AND state = {filling} AND due = ? AND holder = ? LIMIT ?`
	fillRows       = `{update_work} SET state = {ready}, holder = 0,
		headers = (SELECT headers FROM {inflow} WHERE seq = ?), payload = (SELECT payload FROM {inflow} WHERE seq = ?)
		WHERE seq {among}`
)

// EnqueueWithoutBody gives each queue a filling row for one row of [Tables.Inflow], which it sets aside for [Tx.Fill].
func (t Tx) EnqueueWithoutBody(queues sqldb.IDs, seq int64) error {
	for _, queue := range queues {
		if _, err := t.Session.Exec(t.store.SQL(insertFilling), queue, []byte{}, []byte{}, seq); err != nil {
			return err
		}
	}
	_, err := t.Session.Exec(t.store.SQL(setAsideInflow), -t.queue, seq)
	return err
}

type fillingRow struct{ seq, queue int64 }

func scanFillingRow(rows *sql.Rows) (fillingRow, error) {
	var row fillingRow
	err := rows.Scan(&row.seq, &row.queue)
	return row, err
}

// Fill copies about so many bytes from the first row that has been set aside, into the filling rows of these queues.
// It returns the queues whose rows are now ready, and reports whether there may be more to fill.
func (t Tx) Fill(queues sqldb.IDs, bytes int64) (filled sqldb.IDs, more bool, err error) {
	var original, size, due int64
	found, err := t.Session.Row(t.store.SQL(selectOriginal), []any{-t.queue}, &original, &size, &due)
	if err != nil || !found {
		return nil, false, err
	}

	limit := min(1+bytes/max(size, 1), sqldb.MaxIDs)
	rows, err := sqldb.All(t.Session, scanFillingRow, t.store.SQL(selectFilling), queues, due, original, limit)
	if err != nil {
		return nil, false, err
	}
	if len(rows) == 0 {
		return nil, true, t.DeleteInflow(sqldb.IDs{original})
	}

	var seqs sqldb.IDs
	for _, row := range rows {
		seqs = append(seqs, row.seq)
		filled = append(filled, row.queue)
	}
	return filled, true, t.execBySeq(fillRows, seqs, original, original)
}
