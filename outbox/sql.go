package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

var tables = work.Tables{
	Name: "outbox", Work: "{outbox_deliveries}", Queues: "{outbox_groups}", Inflow: "{outbox}", Delays: "{outbox_delays}",
	Body: "id, headers, payload, created", Ordered: true,
}

// A topic has a row among the groups for as long as it has any. Whoever gives out its messages, or changes its groups, has that row's turn.
func topicID(topic string) int64 { return work.QueueID(topic, "") }

// pageBytes bounds what one transaction copies for each group.
const pageBytes = 8 << 20

// A page is the end of one transaction that gave out messages.
type page struct {
	audience
	messages int
	more     bool
}

// fanOut gives a topic's first messages to its groups. Since these transactions go one at a time, and each
// reads in the order of publishing, a group's rows are numbered in an order that is safe to deliver in.
func (b *Box) fanOut(tx work.Tx, topic string) (page, error) {
	to, err := b.readAudience(tx, topic)
	if err != nil || len(to.groups) == 0 {
		return page{}, err
	}
	first := `{outbox}` + b.db.UseIndex("by_topic") + ` WHERE queue = ? ORDER BY ` + b.engine.Seq()
	seqs, more, err := b.readPage(tx, len(to.groups), first, topicID(topic))
	if err != nil {
		return page{}, err
	}
	if err := b.giveOut(tx, seqs, to); err != nil {
		return page{}, err
	}
	if err := b.advanceJoins(tx, topic, &to); err != nil {
		return page{}, err
	}
	return page{audience: to, messages: len(seqs), more: more || len(to.joins) > 0}, nil
}

// readPage returns as many messages as one transaction should copy to so many groups, and reports
// whether there may be more. from is the part of a query between FROM and LIMIT, and args are its arguments.
func (b *Box) readPage(tx work.Tx, groups int, from string, args ...any) (seqs sqldb.IDs, more bool, err error) {
	limit := max(sqldb.MostIDs/(1+groups/4), 10)
	var bytes int64
	err = tx.Each(b.db.SQL(`SELECT seq, size FROM `+from+` LIMIT ?`), append(args, int64(limit)), func(rows *sql.Rows) error {
		var seq, size int64
		if err := rows.Scan(&seq, &size); err != nil {
			return err
		}
		more = bytes > pageBytes/int64(groups)
		if !more {
			seqs = append(seqs, seq)
			bytes += size
		}
		return nil
	})
	return seqs, more || len(seqs) == limit, err
}

// giveOut moves messages from their topic to its audience.
func (b *Box) giveOut(tx work.Tx, seqs sqldb.IDs, to audience) error {
	if len(seqs) == 0 {
		return nil
	}
	for _, group := range to.groups {
		if err := b.copyToGroup(tx, "{outbox}", seqs, group); err != nil {
			return err
		}
	}
	if err := b.extendHistory(tx, to, seqs); err != nil {
		return err
	}
	return tx.Delete("{outbox}", "PRIMARY", seqs, "")
}

// copyToGroup makes a delivery of each of these messages, which are in the given table.
func (b *Box) copyToGroup(tx work.Tx, table string, seqs sqldb.IDs, group int64) error {
	_, err := tx.Exec(b.db.SQL(`INSERT INTO {outbox_deliveries} (queue, due, size, created, work_key, id, headers, payload)
		SELECT ?, created + delay, size, created, work_key, id, headers, payload FROM `+table+b.db.UseIndex("PRIMARY")+` WHERE seq {among} ORDER BY seq`), group, seqs)
	return err
}

// drain gives out all of a topic's messages, and finishes its joins. It reports how many there were.
// afterPage, if it is not nil, is called at the end of each transaction.
func (b *Box) drain(ctx context.Context, topic string, afterPage func(work.Tx, page) error) (messages int, _ error) {
	for p := (page{more: true}); p.more; {
		var err error
		p, err = sqldb.Fetch(ctx, func(ctx context.Context) (page, error) {
			return work.Turn(ctx, b.engine, topicID(topic), func(tx work.Tx) (page, error) {
				p, err := b.fanOut(tx, topic)
				if err == nil && afterPage != nil {
					err = afterPage(tx, p)
				}
				return p, err
			})
		})
		if err != nil {
			return messages, err
		}
		for i := 0; i < len(p.groups) && p.messages > 0; i++ {
			b.engine.Wake(p.groups[i])
		}
		messages += p.messages
	}
	return messages, nil
}

func (b *Box) exists(ctx context.Context, query string, args ...any) (bool, error) {
	found, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, b.db, sqldb.Scalar[int64], b.db.SQL(query), args...)
	})
	return len(found) > 0, err
}

func (b *Box) subscribed(ctx context.Context, topic, group string) (bool, error) {
	return b.exists(ctx, `SELECT 1 FROM {outbox_groups} WHERE id = ?`, work.QueueID(topic, group))
}

// unknownGroup returns the error for a subscription that does not exist. It says whether the topic or the group is the unknown name.
func (b *Box) unknownGroup(ctx context.Context, topic, group string) error {
	others, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]string, error) {
		query := b.db.SQL(`SELECT name FROM {outbox_groups} WHERE topic = ? AND length(name) > 0 ORDER BY name LIMIT 10`)
		return sqldb.Query(ctx, b.db, sqldb.Scalar[string], query, []byte(topic))
	})
	switch {
	case err != nil:
		return err
	case len(others) == 0:
		return fmt.Errorf("%w: no group has subscribed to a topic %q", errs.ErrNotFound, topic)
	}
	return fmt.Errorf("%w: the topic %q has no group %q: its groups include %q", errs.ErrNotFound, topic, group, others)
}

// waiting reports whether a topic has both groups and messages to give them.
func (b *Box) waiting(ctx context.Context, topic string) (bool, error) {
	return b.exists(ctx, `SELECT 1 FROM {outbox_groups} q WHERE q.id = ? AND
		(SELECT seq FROM {outbox}`+b.db.UseIndex("by_topic")+` WHERE queue = q.id ORDER BY queue, `+b.engine.Seq()+` LIMIT 1) IS NOT NULL`, topicID(topic))
}

const addGroup = `{insert_new} INTO {outbox_groups} (id, topic, name) VALUES (?, ?, ?) {if_absent}`

// subscribe first gives the other groups what was published before, unless there are none.
// If that pass only begins the group's join, the next one finishes it.
func (b *Box) subscribe(ctx context.Context, topic, group string) error {
	for {
		if known, err := b.subscribed(ctx, topic, group); known || err != nil {
			return err
		}
		_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
			return b.db.Exec(ctx, b.db.SQL(addGroup), topicID(topic), []byte(topic), []byte{})
		})
		if err != nil {
			return err
		}
		_, err = b.drain(ctx, topic, func(tx work.Tx, p page) error { return b.admit(tx, topic, group, p) })
		if err != nil && !errors.Is(err, work.ErrNoQueue) { // which means that the last group has just left
			return err
		}
	}
}

func (b *Box) unsubscribe(ctx context.Context, topic, group string) error {
	id := work.QueueID(topic, group)
	var backlog atomic.Bool // a transaction that has timed out may still be running
	_, err := b.drain(ctx, topic, func(tx work.Tx, p page) error {
		if p.more {
			return nil
		}
		if _, err := b.engine.Lock(tx.Session, id); err != nil {
			return err
		}
		allowed, err := b.mayLeave(tx, id)
		if err != nil {
			return err
		}
		backlog.Store(!allowed)
		if !allowed {
			return nil
		}
		if err := b.forgetPurge(tx, id); err != nil {
			return err
		}
		if err := b.rememberName(tx, topic, group, p.audience); err != nil {
			return err
		}
		if _, err := tx.Exec(b.db.SQL(`DELETE FROM {outbox_deliveries} WHERE queue = ?`), id); err != nil {
			return err
		}
		leaving := sqldb.IDs{id}
		if len(p.groups) == 1 {
			leaving = append(leaving, topicID(topic))
		}
		_, err = tx.Exec(b.db.SQL(`DELETE FROM {outbox_groups} WHERE id {among}`), leaving)
		return err
	})
	switch {
	case errors.Is(err, work.ErrNoQueue):
		return nil
	case err == nil && backlog.Load():
		return fmt.Errorf("%w: group %q of %q has messages that are pending or dead: Purge it first", errs.ErrConflict, group, topic)
	}
	return err
}

// A tally is a row of the query for Stats: a subscription, a count of one queue's or one topic's messages, or when an untried one fell due.
type tally struct {
	kind         int
	queue        int64
	topic, group string
	count        int
	oldest       sqldb.Time
}

// The kinds of tally.
const (
	subscription = iota
	unsent
	pending
	dead
	untried
)

// tallies takes one statement, so that it counts no message twice as it is given out.
func (b *Box) tallies(ctx context.Context) ([]tally, error) {
	return sqldb.Query(ctx, b.db, func(rows *sql.Rows) (t tally, err error) {
		var topic, group []byte
		err = rows.Scan(&t.kind, &t.queue, &topic, &group, &t.count, &t.oldest)
		t.topic, t.group = string(topic), string(group)
		return t, err
	}, b.db.SQL(`SELECT 0 AS kind, id, topic, name, 0 AS n, 0 AS oldest FROM {outbox_groups} WHERE length(name) > 0
		UNION ALL SELECT 1, queue, topic, NULL, COUNT(*), 0 FROM {outbox} GROUP BY queue, topic
		UNION ALL SELECT CASE t.state WHEN 3 THEN 3 ELSE 2 END, t.queue, NULL, NULL, COUNT(*), COALESCE(MIN(`+firstDueOfTried+`), 0)
			FROM {outbox_deliveries} t LEFT JOIN {outbox_delays} noted ON t.attempts > 0 AND noted.seq = t.seq
			WHERE t.completed = 0 GROUP BY t.queue, t.state
		UNION ALL SELECT 4, queue, NULL, NULL, 0, due FROM (`+b.untriedDueTimes()+`) times WHERE due <= (SELECT {time})`))
}
