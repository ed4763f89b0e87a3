package outbox

import (
	"context"
	"database/sql"
	"strconv"

	"github.com/dblock/dblock/internal/sqldb"
)

// A tally is one row of the query for Stats.
type tally struct {
	kind  tallyKind
	queue int64
	topic string
	group string
	count int
	// oldest is 0 if the tally says nothing about age.
	oldest sqldb.Time
}

// A tallyKind is the first column of selectTallies.
type tallyKind int

const (
	// subscription names a group. Its count is 1 if the group is paused.
	subscription tallyKind = 0
	// undispatched counts the messages of a topic that have yet to be copied to its groups.
	undispatched tallyKind = 1
	// pending counts a group's deliveries in one state, and has the age of those that have been tried.
	pending tallyKind = 2
	dead    tallyKind = 3
	// untried has only the age of messages that have not been tried.
	untried tallyKind = 4
)

// selectTallies is one statement, so that no message is counted twice as it is dispatched.
// A row of {outbox} whose queue is negative has been dispatched, and stays only until its body has been copied.
var selectTallies = `SELECT ` + subscription.sql() + ` AS kind, id, topic, name, CASE WHEN turns < 0 THEN 1 ELSE 0 END AS n, 0 AS oldest
		FROM {outbox_groups} WHERE length(name) > 0
	UNION ALL SELECT ` + undispatched.sql() + `, queue, topic, NULL, COUNT(*), 0 FROM {outbox} WHERE queue >= 0 GROUP BY queue, topic
	UNION ALL SELECT CASE t.state WHEN {dead} THEN ` + dead.sql() + ` ELSE ` + pending.sql() + ` END,
			t.queue, NULL, NULL, COUNT(*), COALESCE(MIN(` + firstDueOfTried + `), 0)
		FROM {outbox_deliveries} t LEFT JOIN {outbox_delays} noted ON t.attempts > 0 AND noted.seq = t.seq
		WHERE t.completed = 0 GROUP BY t.queue, t.state
	UNION ALL SELECT ` + untried.sql() + `, queue, NULL, NULL, 0, due FROM (` + untriedDueTimes + `) times WHERE due <= (SELECT {time})`

func (k tallyKind) sql() string { return strconv.Itoa(int(k)) }

// A message's age counts from when it first fell due. One that waits behind another of its key
// is not due before that one is, so of each key only the first pending message counts.

// firstDueOfTried is when a pending delivery t that has been tried first fell due, and otherwise NULL. Such a delivery waits
// behind no other. It keeps its own due time while its first attempt is running. After that, a delayed one has its row noted.
const firstDueOfTried = `CASE WHEN t.attempts = 0 THEN NULL WHEN t.attempts = 1 AND t.state = {running} THEN t.due
	ELSE COALESCE(noted.due, t.created) END`

// untriedDueTimes is a query for the columns queue and due. It has the due times of the earliest messages
// that have not been tried, from each of five places. A topic that has no group stands for itself.
var untriedDueTimes = readyDeliveries +
	` UNION ALL ` + fillingDeliveries +
	` UNION ALL ` + parkedDeliveries +
	` UNION ALL ` + undispatchedWithoutKey +
	` UNION ALL ` + undispatchedWithKey

var (
	readyDeliveries   = `SELECT g.id AS queue, ` + earliestUntried("{ready}") + ` AS due FROM {outbox_groups} g WHERE length(g.name) > 0`
	fillingDeliveries = `SELECT g.id, ` + earliestUntried("{filling}") + ` FROM {outbox_groups} g WHERE length(g.name) > 0`

	// A parked delivery counts only in a group that has dead letters, since it otherwise waits for a pending one.
	parkedDeliveries = `SELECT g.id, ` + earliestUntried("{parked}") + ` FROM {outbox_groups} g WHERE length(g.name) > 0
		AND (SELECT 1 FROM {work_by_due} WHERE queue = g.id AND state = {dead} ORDER BY queue, state, due LIMIT 1) IS NOT NULL`

	undispatchedWithoutKey = `SELECT COALESCE(g.id, m.queue), MIN(m.created + m.delay) FROM {outbox} m
		LEFT JOIN {outbox_groups} g ON g.topic = m.topic AND length(g.name) > 0
		WHERE m.queue >= 0 AND length(m.work_key) = 0 GROUP BY g.id, m.queue`

	// The first undispatched message of a key counts for the groups that have no pending delivery of that key.
	undispatchedWithKey = `SELECT COALESCE(g.id, m.queue), MIN(m.created + m.delay)
		FROM (SELECT MIN(seq) AS seq FROM {outbox} WHERE queue >= 0 AND length(work_key) > 0 GROUP BY queue, work_key) heads
		JOIN {outbox} m ON m.seq = heads.seq
		LEFT JOIN {outbox_groups} g ON g.topic = m.topic AND length(g.name) > 0
		WHERE g.id IS NULL OR ` + firstPending("g.id", "m.work_key") + ` IS NULL GROUP BY g.id, m.queue`
)

// earliestUntried returns a subquery for the due time of the group g's first untried delivery in a state that is due, and
// waits behind no other. It reads in the order of an index, so that it stops at once however large the backlog is.
func earliestUntried(state string) string {
	return `(SELECT t.due FROM {work_by_due}
		WHERE t.queue = g.id AND t.state = ` + state + ` AND t.due <= (SELECT {time}) AND t.attempts = 0
		AND (length(t.work_key) = 0 OR t.seq = ` + firstPending("t.queue", "t.work_key") + `)
		ORDER BY t.queue, t.state, t.due LIMIT 1)`
}

// firstPending returns a subquery for the seq of a key's first delivery that is neither dead nor done.
func firstPending(queue, key string) string {
	return `(SELECT d.seq FROM {outbox_deliveries} d {index by_key}
		WHERE d.queue = ` + queue + ` AND d.work_key = ` + key + ` AND length(d.work_key) > 0 AND d.state <> {dead} AND d.completed = 0
		ORDER BY d.queue, d.work_key, d.{seq} LIMIT 1)`
}

func (s storage) tallies(ctx context.Context) ([]tally, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]tally, error) {
		return sqldb.Query(ctx, s.db, scanTally, s.queues.SQL(selectTallies))
	})
}

func scanTally(rows *sql.Rows) (tally, error) {
	var t tally
	var topic, group []byte // either may be NULL
	err := rows.Scan(&t.kind, &t.queue, &topic, &group, &t.count, &t.oldest)
	t.topic = string(topic)
	t.group = string(group)
	return t, err
}
