package store

import "github.com/dblock/dblock/internal/sqldb"

// Enqueue adds a ready row to a queue for each of the given rows of source, which has the columns of [Tables.Inflow].
// The new rows are numbered in the order of the old ones. The transaction need not have that queue's lock.
func (t Tx) Enqueue(queue int64, source string, seqs sqldb.IDs) error {
	template := `INSERT INTO {work} (queue, due, size, created, work_key, id, headers, payload)
		SELECT ?, created + delay, size, created, work_key, id, headers, payload
		FROM ` + source + ` {index PRIMARY} WHERE seq {among} ORDER BY seq`
	_, err := t.Session.Exec(t.store.SQL(template), queue, seqs)
	return err
}

// DeleteInflow deletes rows of [Tables.Inflow] that have been copied to their queues.
func (t Tx) DeleteInflow(seqs sqldb.IDs) error {
	return t.execBySeq(`{delete_inflow} WHERE seq {among}`, seqs)
}
