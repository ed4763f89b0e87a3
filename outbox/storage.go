package outbox

import (
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// Published messages wait in {outbox} until they are dispatched. Each group is a queue, whose rows are in {outbox_deliveries}.
var tables = store.Tables{
	Name:    "outbox",
	Work:    "{outbox_deliveries}",
	Queues:  "{outbox_groups}",
	Inflow:  "{outbox}",
	Delays:  "{outbox_delays}",
	Rates:   "{outbox_rates}",
	Body:    "id, headers, payload, created",
	Ordered: true,
}

// sweeps are what the store's reaper deletes.
var sweeps = []sqldb.Sweep{
	// A history goes once it has ended, unless a group is still being given it.
	// The grace covers a join that began just before the end, and has yet to commit.
	{
		Table:          "{outbox_history}",
		Key:            []string{"seq"},
		VersionColumns: []string{"expires"},
		Expiry:         "expires",
		Grace:          time.Minute,
		Dead:           `NOT EXISTS (SELECT 1 FROM {outbox_joins} j WHERE j.queue = t.queue AND j.copied IS NOT NULL)`,
	},
	{
		Table:          "{outbox_joins}",
		Key:            []string{"queue", "id"},
		VersionColumns: []string{"expires"},
		Dead:           `t.copied IS NULL AND t.expires < {time}`,
	},
	{
		Table:          "{outbox_purges}",
		Key:            []string{"id"},
		VersionColumns: []string{"expires"},
		Dead:           `t.expires < {time}`,
	},
	// A bucket goes once it has been full for a minute. Its time is in nanoseconds.
	{
		Table:          "{outbox_rates}",
		Key:            []string{"id"},
		VersionColumns: []string{"full_at"},
		Dead:           `t.full_at < ({time} - 60000000) * 1000`,
	},
	// The note of when a delivery first fell due goes once the delivery is gone.
	{
		Table:          "{outbox_delays}",
		Key:            []string{"seq"},
		VersionColumns: []string{"due"},
		Dead:           `NOT EXISTS (SELECT 1 FROM {outbox_deliveries} d WHERE d.seq = t.seq)`,
	},
}

// groupID returns the id of a group's queue.
func groupID(topic, group string) int64 { return store.QueueID(topic, group) }

// topicID returns the id of the topic's own row among the groups, which has an empty name. A topic has that row for
// as long as it has any group. Whoever dispatches the topic's messages, or changes its groups, holds the row as a queue's lock.
func topicID(topic string) int64 { return groupID(topic, "") }

// storage has the outbox's SQL. Its templates may use the names of [store.Store.Expand].
type storage struct {
	db     *sqldb.DB
	queues *store.Store
}

const (
	insertGroup = `{insert_new} INTO {outbox_groups} (id, topic, name) VALUES (?, ?, ?) {if_absent}`
	selectGroup = `SELECT 1 FROM {outbox_groups} WHERE id = ?`
	selectNames = `SELECT name FROM {outbox_groups} WHERE topic = ? AND length(name) > 0 ORDER BY name LIMIT 10`

	insertPurge = `INSERT INTO {outbox_purges} (id, expires) VALUES (?, {time} + ?)`
	deletePurge = `DELETE FROM {outbox_purges} WHERE id = ?`
)

// An encodedMessage is a message that is ready to be stored.
type encodedMessage struct {
	Message
	headers []byte
}

// insertionsOf returns the insertions that publish messages, in their order. The database
// works out the delay of a message that has At, so each stretch of those has an insertion of its own.
func insertionsOf(messages []encodedMessage) []sqldb.Insertion {
	var insertions []sqldb.Insertion
	for len(messages) > 0 {
		timed := !messages[0].At.IsZero()
		count := slices.IndexFunc(messages, func(m encodedMessage) bool { return m.At.IsZero() == timed })
		if count < 0 {
			count = len(messages)
		}

		rows := sqldb.ListOf(messages[:count], "queue, delay, size, topic, work_key, id, headers, payload", encodedMessage.values)
		insertion := sqldb.Insertion{Table: "{outbox}", Rows: rows, TimestampColumns: []string{"created"}}
		if timed {
			insertion.UntilColumn = "delay"
		}
		insertions = append(insertions, insertion)
		messages = messages[count:]
	}
	return insertions
}

func (m encodedMessage) values() []any {
	delayOrTime := max(m.Delay, 0).Microseconds()
	if m.At.After(time.Unix(0, 0)) {
		delayOrTime = m.At.UnixMicro()
	}
	return []any{
		topicID(m.Topic), delayOrTime, int64(len(m.headers) + len(m.Payload)),
		[]byte(m.Topic), []byte(m.Key), []byte(m.ID), m.headers, sqldb.NonNilBytes(m.Payload),
	}
}

func (s storage) isSubscribed(ctx context.Context, topic, group string) (bool, error) {
	found, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, s.db, sqldb.Scalar[int64], s.queues.SQL(selectGroup), groupID(topic, group))
	})
	return len(found) > 0, err
}

func (s storage) hasMessagesAndGroups(ctx context.Context, topic string) (bool, error) {
	return s.queues.HasInflow(ctx, topicID(topic))
}

// someGroups returns the names of a topic's first few groups.
func (s storage) someGroups(ctx context.Context, topic string) ([]string, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]string, error) {
		return sqldb.Query(ctx, s.db, sqldb.Scalar[string], s.queues.SQL(selectNames), []byte(topic))
	})
}

// addTopic makes the topic's own row, unless it exists.
func (s storage) addTopic(ctx context.Context, topic string) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return s.db.Exec(ctx, s.queues.SQL(insertGroup), topicID(topic), []byte(topic), []byte{})
	})
	return err
}

// markPurged notes for the given time that a group has been purged.
func (s storage) markPurged(ctx context.Context, group int64, span time.Duration) error {
	_, err := store.RetryWithQueueLock(ctx, s.queues, group, func(tx store.Tx) (int64, error) {
		if err := s.forgetPurge(tx, group); err != nil {
			return 0, err
		}
		return tx.Session.Exec(s.queues.SQL(insertPurge), group, span.Microseconds())
	})
	return err
}

func (s storage) forgetPurge(tx store.Tx, group int64) error {
	_, err := tx.Session.Exec(s.queues.SQL(deletePurge), group)
	return err
}
