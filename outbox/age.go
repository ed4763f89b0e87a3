package outbox

import "github.com/dblock/dblock/internal/sqldb"

// A message's age counts from when it first fell due. One that waits behind another of its key
// is not due before that one is, so of each key only the first pending message counts.

// delaySweep deletes the note of when a delivery first fell due, once the delivery is gone.
var delaySweep = sqldb.Sweep{
	Table: "{outbox_delays}", Key: []string{"seq"}, Stamps: []string{"due"},
	Dead: `NOT EXISTS (SELECT 1 FROM {outbox_deliveries} d WHERE d.seq = t.seq)`,
}

// dueTimes is a query for the columns queue and due: when each pending message that waits for no other falls due, or first did.
// The queue is the message's group, or its topic if that has no group.
const dueTimes = `
	SELECT t.queue, ` + firstDue + ` AS due FROM {outbox_deliveries} t LEFT JOIN {outbox_delays} noted ON noted.seq = t.seq
		WHERE length(t.work_key) = 0 AND ` + isPending + `
	UNION ALL SELECT t.queue, ` + firstDue + `
		FROM (SELECT MIN(t.seq) AS seq FROM {outbox_deliveries} t WHERE length(t.work_key) > 0 AND ` + isPending + ` GROUP BY t.queue, t.work_key) heads
		JOIN {outbox_deliveries} t ON t.seq = heads.seq LEFT JOIN {outbox_delays} noted ON noted.seq = t.seq
	UNION ALL SELECT COALESCE(g.id, m.queue), m.created + m.delay FROM {outbox} m ` + withGroups + ` WHERE length(m.work_key) = 0
	UNION ALL SELECT COALESCE(g.id, m.queue), m.created + m.delay
		FROM (SELECT MIN(seq) AS seq FROM {outbox} WHERE length(work_key) > 0 GROUP BY queue, work_key) heads
		JOIN {outbox} m ON m.seq = heads.seq ` + withGroups + `
		WHERE NOT EXISTS (SELECT 1 FROM {outbox_deliveries} t WHERE t.queue = g.id AND t.work_key = m.work_key AND length(t.work_key) > 0 AND ` + isPending + `)`

const (
	// isPending is true of a delivery t that is neither dead, which is state 3, nor done.
	isPending = `t.state <> 3 AND t.completed = 0`
	// firstDue is a delivery's own due time until its first attempt has ended. State 1 is running.
	firstDue = `CASE WHEN t.attempts = 0 OR t.attempts = 1 AND t.state = 1 THEN t.due ELSE COALESCE(noted.due, t.created) END`
	// withGroups pairs a message m that has yet to be given out with each group g of its topic.
	withGroups = `LEFT JOIN {outbox_groups} g ON g.topic = m.topic AND length(g.name) > 0`
)
