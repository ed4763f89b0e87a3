package outbox

import (
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A topicTx is a transaction that holds one topic's lock.
type topicTx struct {
	store.Tx
	storage storage
	topic   string
	id      int64
}

func (s storage) inTopic(tx store.Tx, topic string) topicTx {
	return topicTx{Tx: tx, storage: s, topic: topic, id: topicID(topic)}
}

// A row of {outbox_joins} says that a group is known to a topic's history, which ends at the row's expiry.
// Its column copied is NULL unless the group is still joining.
const (
	// selectAudience is one statement, since it comes before every delivery. A row whose expiry is 0 is a group.
	selectAudience = `SELECT id, 0 AS expires, NULL AS copied, 0 AS live FROM {outbox_groups} WHERE topic = ? AND id <> ?
		UNION ALL SELECT id, expires, copied, CASE WHEN expires > {time} THEN 1 ELSE 0 END FROM {outbox_joins}
		WHERE queue = ? AND (expires > {time} OR copied IS NOT NULL)`
	deleteGroups = `DELETE FROM {outbox_groups} WHERE id {among}`
	selectPurge  = `SELECT 1 FROM {outbox_purges} WHERE id = ? AND expires > {time}`

	insertHistory = `INSERT INTO {outbox_history} (queue, expires, delay, size, created, work_key, id, headers, payload)
		SELECT queue, ?, delay, size, created, work_key, id, headers, payload
		FROM {outbox} {index PRIMARY} WHERE seq {among} ORDER BY seq`
	selectHistory = `SELECT ` + store.InflowColumns + ` FROM {outbox_history} {index by_expiry}
		WHERE expires = ? AND queue = ? AND {seq} > ? ORDER BY {seq} LIMIT ?`

	deleteJoins       = `DELETE FROM {outbox_joins} WHERE queue = ?`
	insertFirstGroup  = `INSERT INTO {outbox_joins} (queue, id, expires, name) VALUES (?, ?, {time} + ?, ?)`
	insertJoin        = `INSERT INTO {outbox_joins} (queue, id, expires, copied, name) VALUES (?, ?, ?, 0, ?)`
	insertKnownGroup  = `{insert_new} INTO {outbox_joins} (queue, id, expires, name) VALUES (?, ?, ?, ?) {if_absent}`
	selectKnownGroup  = `SELECT 1 FROM {outbox_joins} WHERE queue = ? AND id = ?`
	advanceJoin       = `UPDATE {outbox_joins} SET copied = ? WHERE queue = ? AND id = ?`
	endJoin           = `UPDATE {outbox_joins} SET copied = NULL WHERE queue = ? AND id = ?`
	insertJoinedGroup = `{insert_new} INTO {outbox_groups} (id, topic, name)
		SELECT id, ?, name FROM {outbox_joins} WHERE queue = ? AND id = ? {if_absent}`
)

func (t topicTx) exec(template string, args ...any) error {
	_, err := t.Session.Exec(t.storage.queues.SQL(template), args...)
	return err
}

func (t topicTx) exists(template string, args ...any) (bool, error) {
	return t.Session.Row(t.storage.queues.SQL(template), args, new(int64))
}

func (t topicTx) readAudience() (audience, error) {
	var found audience
	args := []any{[]byte(t.topic), t.id, t.id}
	err := t.Session.Each(t.storage.queues.SQL(selectAudience), args, func(rows *sql.Rows) error {
		var group int64
		var historyEnd sqldb.Time
		var copied sql.NullInt64
		var live bool
		if err := rows.Scan(&group, &historyEnd, &copied, &live); err != nil {
			return err
		}
		if historyEnd == 0 {
			found.groups = append(found.groups, group)
			return nil
		}
		found.historyEnd = historyEnd
		found.takesJoins = live
		if copied.Valid {
			found.joins = append(found.joins, join{group: group, copied: copied.Int64})
		}
		return nil
	})
	return found, err
}

func (t topicTx) copyMessagesToGroup(messages []store.InflowRow, group int64) error {
	return t.Enqueue(group, "{outbox}", messages)
}

func (t topicTx) copyMessagesToHistory(seqs sqldb.IDs, historyEnd sqldb.Time) error {
	return t.exec(insertHistory, int64(historyEnd), seqs)
}

func (t topicTx) deleteMessages(seqs sqldb.IDs) error {
	return t.DeleteInflow(seqs)
}

func (t topicTx) addGroup(group string) error {
	return t.exec(insertGroup, groupID(t.topic, group), []byte(t.topic), []byte(group))
}

func (t topicTx) deleteGroups(ids ...int64) error {
	return t.exec(deleteGroups, sqldb.IDs(ids))
}

func (t topicTx) wasJustPurged(group int64) (bool, error) {
	return t.exists(selectPurge, group)
}

// beginHistory is for a topic's first group. If the topic has had groups before,
// the rows of that history have another end, and are not read again.
func (t topicTx) beginHistory(group string, span time.Duration) error {
	if err := t.exec(deleteJoins, t.id); err != nil {
		return err
	}
	return t.exec(insertFirstGroup, t.id, groupID(t.topic, group), span.Microseconds(), []byte(group))
}

// knowsGroup reports whether a group has been the topic's at any time during its present history.
func (t topicTx) knowsGroup(group int64) (bool, error) {
	return t.exists(selectKnownGroup, t.id, group)
}

// rememberGroup makes sure that a group which leaves is not new to the topic if it comes back.
// The group may have no row yet, since an older release subscribes a group without one.
func (t topicTx) rememberGroup(group string, historyEnd sqldb.Time) error {
	return t.exec(insertKnownGroup, t.id, groupID(t.topic, group), int64(historyEnd), []byte(group))
}

func (t topicTx) beginJoin(group string, historyEnd sqldb.Time) error {
	return t.exec(insertJoin, t.id, groupID(t.topic, group), int64(historyEnd), []byte(group))
}

// historyAfter returns the messages of the history that come after a seq.
func (t topicTx) historyAfter(seq int64, historyEnd sqldb.Time, limit int) ([]store.InflowRow, error) {
	return sqldb.All(t.Session, store.ScanInflowRow, t.storage.queues.SQL(selectHistory), int64(historyEnd), t.id, seq, int64(limit))
}

// copyHistoryToGroup also notes how far the group's join has come.
func (t topicTx) copyHistoryToGroup(messages []store.InflowRow, group int64) error {
	if err := t.Enqueue(group, "{outbox_history}", messages); err != nil {
		return err
	}
	return t.exec(advanceJoin, messages[len(messages)-1].Seq, t.id, group)
}

// finishJoin subscribes a group that has been joining.
func (t topicTx) finishJoin(group int64) error {
	if err := t.exec(insertJoinedGroup, []byte(t.topic), t.id, group); err != nil {
		return err
	}
	return t.exec(endJoin, t.id, group)
}
