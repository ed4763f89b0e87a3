package outbox

import (
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

const (
	selectCopies        = `SELECT queue, seq FROM {work_by_key} WHERE queue {among} AND work_key = ? AND length(work_key) > 0 AND id = ?`
	selectUndispatched  = `SELECT seq FROM {outbox} {index by_topic} WHERE queue = ? AND work_key = ? AND id = ?`
	selectHistoryCopies = `SELECT seq FROM {outbox_history} {index by_expiry} WHERE expires = ? AND queue = ? AND work_key = ? AND id = ?`
	deleteHistoryCopy   = `DELETE FROM {outbox_history} WHERE seq = ?`
)

// findCopies returns the seqs of a message's copies, by group. It takes no lock.
func (t topicTx) findCopies(groups sqldb.IDs, message messageRef) (map[int64]sqldb.IDs, error) {
	copies := map[int64]sqldb.IDs{}
	collect := func(rows *sql.Rows) error {
		var group, seq int64
		err := rows.Scan(&group, &seq)
		copies[group] = append(copies[group], seq)
		return err
	}
	for some := range slices.Chunk(groups, sqldb.MaxIDs) {
		args := []any{some, []byte(message.key), []byte(message.id)}
		if err := t.Session.Each(t.storage.queues.SQL(selectCopies), args, collect); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

func (t topicTx) findUndispatched(message messageRef) (sqldb.IDs, error) {
	return sqldb.All(t.Session, sqldb.Scalar[int64], t.storage.queues.SQL(selectUndispatched), t.id, []byte(message.key), []byte(message.id))
}

// deleteFromHistory keeps a message from the groups that are yet to subscribe.
func (t topicTx) deleteFromHistory(message messageRef, historyEnd sqldb.Time) error {
	query := t.storage.queues.SQL(selectHistoryCopies)
	seqs, err := sqldb.All(t.Session, sqldb.Scalar[int64], query, int64(historyEnd), t.id, []byte(message.key), []byte(message.id))
	if err != nil {
		return err
	}
	for _, seq := range seqs {
		if err := t.exec(deleteHistoryCopy, seq); err != nil {
			return err
		}
	}
	return nil
}
