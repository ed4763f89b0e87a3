package outbox

import (
	"database/sql"
	"slices"
	"time"

	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A topic keeps a history for its first ten minutes, counted from its first group's subscription. Groups that are meant to
// start together therefore get the same messages, whichever of them subscribes first.
//
// A group that comes later within that time is first only joining. Each transaction that gives out the topic's messages also
// copies a page of the history to the group, and the transaction that reaches the end of the history subscribes it. So the
// group gets every message once and in order, and any process can finish a join that another has begun.

// historySpan is how long after its first group's subscription a topic gives a new group everything from the beginning.
const historySpan = 10 * time.Minute

// historySweep deletes a history that has ended, unless a group is still being given it.
// The grace covers a join that began just before the end, and has yet to commit.
var historySweep = sqldb.Sweep{
	Table: "{outbox_history}", Key: []string{"seq"}, Stamps: []string{"expires"}, Expiry: "expires", Grace: time.Minute,
	Dead: `NOT EXISTS (SELECT 1 FROM {outbox_joins} j WHERE j.queue = t.queue AND j.copied IS NOT NULL)`,
}

var joinSweep = sqldb.Sweep{
	Table: "{outbox_joins}", Key: []string{"queue", "id"}, Stamps: []string{"expires"}, Dead: `t.copied IS NULL AND t.expires < {time}`,
}

// An audience is everything that a topic's messages are copied to.
type audience struct {
	groups []int64
	joins  []join
	// historyEnd is 0 unless the topic is keeping a history.
	historyEnd sqldb.Time
	// takesJoins is set until historyEnd. After that the history is kept only for the joins that have begun.
	takesJoins bool
}

// A join is a group that is being given its topic's history.
type join struct {
	group int64
	// copied is the seq of the last row of the history that the group has got.
	copied int64
}

// readAudience takes one statement, since it comes before every delivery.
func (b *Box) readAudience(tx work.Tx, topic string) (audience, error) {
	query := b.db.SQL(`SELECT id, 0 AS expires, NULL AS copied, 0 AS live FROM {outbox_groups} WHERE topic = ? AND id <> ?
		UNION ALL SELECT id, expires, copied, CASE WHEN expires > {time} THEN 1 ELSE 0 END FROM {outbox_joins}
		WHERE queue = ? AND (expires > {time} OR copied IS NOT NULL)`)
	var a audience
	err := tx.Each(query, []any{[]byte(topic), topicID(topic), topicID(topic)}, func(rows *sql.Rows) error {
		var group int64
		var historyEnd sqldb.Time
		var copied sql.NullInt64
		var live bool
		if err := rows.Scan(&group, &historyEnd, &copied, &live); err != nil {
			return err
		}
		if historyEnd == 0 {
			a.groups = append(a.groups, group)
			return nil
		}
		a.historyEnd = historyEnd
		a.takesJoins = live
		if copied.Valid {
			a.joins = append(a.joins, join{group, copied.Int64})
		}
		return nil
	})
	return a, err
}

// admit is called after each page that a new group has waited for. A group that is to get the topic's history begins its join with
// the first page, since a backlog may take longer than the history lasts. Any other group is subscribed after the last page.
func (b *Box) admit(tx work.Tx, topic, group string, p page) error {
	id := work.QueueID(topic, group)
	joining := slices.ContainsFunc(p.joins, func(j join) bool { return j.group == id })
	switch {
	case joining, slices.Contains(p.groups, id):
		return nil
	case len(p.groups) == 0:
		if err := b.beginHistory(tx, topic, group); err != nil {
			return err
		}
	case p.takesJoins:
		// A group that has left may have handled some of the history, and must not get that again.
		known, err := tx.Row(b.db.SQL(`SELECT 1 FROM {outbox_joins} WHERE queue = ? AND id = ?`), []any{topicID(topic), id}, new(int64))
		if err != nil {
			return err
		}
		if !known {
			_, err := tx.Exec(b.db.SQL(`INSERT INTO {outbox_joins} (queue, id, expires, copied, name) VALUES (?, ?, ?, 0, ?)`),
				topicID(topic), id, int64(p.historyEnd), []byte(group))
			return err
		}
	}
	if p.more {
		return nil
	}
	_, err := tx.Exec(b.db.SQL(addGroup), id, []byte(topic), []byte(group))
	return err
}

// beginHistory is for a topic's first group. If the topic has had groups before, the rows of that history have another end, and are not read again.
func (b *Box) beginHistory(tx work.Tx, topic, group string) error {
	if _, err := tx.Exec(b.db.SQL(`DELETE FROM {outbox_joins} WHERE queue = ?`), topicID(topic)); err != nil {
		return err
	}
	_, err := tx.Exec(b.db.SQL(`INSERT INTO {outbox_joins} (queue, id, expires, name) VALUES (?, ?, {time} + ?, ?)`),
		topicID(topic), work.QueueID(topic, group), historySpan.Microseconds(), []byte(group))
	return err
}

// rememberName makes sure that a group which leaves is not new to the topic if it comes back. An older release subscribes a group with no join.
func (b *Box) rememberName(tx work.Tx, topic, group string, a audience) error {
	if a.historyEnd == 0 {
		return nil
	}
	_, err := tx.Exec(b.db.SQL(`{insert_new} INTO {outbox_joins} (queue, id, expires, name) VALUES (?, ?, ?, ?) {if_absent}`),
		topicID(topic), work.QueueID(topic, group), int64(a.historyEnd), []byte(group))
	return err
}

// extendHistory copies messages that are being given out to the history, if the topic is keeping one.
func (b *Box) extendHistory(tx work.Tx, a audience, seqs sqldb.IDs) error {
	if a.historyEnd == 0 {
		return nil
	}
	_, err := tx.Exec(b.db.SQL(`INSERT INTO {outbox_history} (queue, expires, delay, size, created, work_key, id, headers, payload)
		SELECT queue, ?, delay, size, created, work_key, id, headers, payload FROM {outbox}`+b.db.UseIndex("PRIMARY")+` WHERE seq {among} ORDER BY seq`),
		int64(a.historyEnd), seqs)
	return err
}

// advanceJoins copies a page of the history to each group that is joining. It subscribes those that reach the end, and moves them to a's groups.
func (b *Box) advanceJoins(tx work.Tx, topic string, a *audience) error {
	var unfinished []join
	for _, j := range a.joins {
		// An older release may have subscribed the group meanwhile, and the rest of the history would then come after newer messages.
		subscribed := slices.Contains(a.groups, j.group)
		if !subscribed {
			more, err := b.copyHistory(tx, topic, a.historyEnd, j, len(a.joins))
			if err != nil {
				return err
			}
			if more {
				unfinished = append(unfinished, j)
				continue
			}
			a.groups = append(a.groups, j.group)
		}
		if err := b.finishJoin(tx, topic, j.group); err != nil {
			return err
		}
	}
	a.joins = unfinished
	return nil
}

// copyHistory gives one of so many joining groups its next page, and reports whether there may be more.
func (b *Box) copyHistory(tx work.Tx, topic string, historyEnd sqldb.Time, j join, joins int) (more bool, err error) {
	seq := b.engine.Seq()
	next := `{outbox_history}` + b.db.UseIndex("by_expiry") + ` WHERE expires = ? AND queue = ? AND ` + seq + ` > ? ORDER BY ` + seq
	seqs, more, err := b.readPage(tx, joins, next, int64(historyEnd), topicID(topic), j.copied)
	if err != nil || len(seqs) == 0 {
		return false, err
	}
	if err := b.copyToGroup(tx, "{outbox_history}", seqs, j.group); err != nil {
		return false, err
	}
	_, err = tx.Exec(b.db.SQL(`UPDATE {outbox_joins} SET copied = ? WHERE queue = ? AND id = ?`), seqs[len(seqs)-1], topicID(topic), j.group)
	return more, err
}

func (b *Box) finishJoin(tx work.Tx, topic string, group int64) error {
	_, err := tx.Exec(b.db.SQL(`{insert_new} INTO {outbox_groups} (id, topic, name) SELECT id, ?, name FROM {outbox_joins} WHERE queue = ? AND id = ? {if_absent}`),
		[]byte(topic), topicID(topic), group)
	if err != nil {
		return err
	}
	_, err = tx.Exec(b.db.SQL(`UPDATE {outbox_joins} SET copied = NULL WHERE queue = ? AND id = ?`), topicID(topic), group)
	return err
}
