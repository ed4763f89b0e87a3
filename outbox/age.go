package outbox

import (
	"strconv"

	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A message's age counts from when it first fell due. One that waits behind another of its key
// is not due before that one is, so of each key only the first pending message counts.

// delaySweep deletes the note of when a delivery first fell due, once the delivery is gone.
var delaySweep = sqldb.Sweep{
	Table: "{outbox_delays}", Key: []string{"seq"}, Stamps: []string{"due"},
	Dead: `NOT EXISTS (SELECT 1 FROM {outbox_deliveries} d WHERE d.seq = t.seq)`,
}

// firstDueOfTried is when a pending delivery t that has been tried first fell due, and otherwise NULL. Such a delivery waits
// behind no other. It keeps its own due time while its first attempt is running, which is state 1. noted is its row of delays.
const firstDueOfTried = `CASE WHEN t.attempts = 0 THEN NULL WHEN t.attempts = 1 AND t.state = 1 THEN t.due ELSE COALESCE(noted.due, t.created) END`

// untriedDueTimes returns a query for the columns queue and due, which has the earliest of each group's messages that have not been tried.
// A topic with no group stands for itself. Parked deliveries count only in a group that has dead ones, since they otherwise wait for a pending one.
func (b *Box) untriedDueTimes() string {
	const eachGroup = ` FROM {outbox_groups} g WHERE length(g.name) > 0`
	const withGroups = ` LEFT JOIN {outbox_groups} g ON g.topic = m.topic AND length(g.name) > 0`
	anyDead := `(SELECT 1 FROM ` + b.engine.By("due") + ` WHERE queue = g.id AND state = 3 ORDER BY queue, state, due LIMIT 1) IS NOT NULL`
	return `SELECT g.id AS queue, ` + b.earliestUntried(work.Ready) + ` AS due` + eachGroup + `
		UNION ALL SELECT g.id, ` + b.earliestUntried(work.Parked) + eachGroup + ` AND ` + anyDead + `
		UNION ALL SELECT COALESCE(g.id, m.queue), MIN(m.created + m.delay) FROM {outbox} m` + withGroups + `
			WHERE length(m.work_key) = 0 GROUP BY g.id, m.queue
		UNION ALL SELECT COALESCE(g.id, m.queue), MIN(m.created + m.delay)
			FROM (SELECT MIN(seq) AS seq FROM {outbox} WHERE length(work_key) > 0 GROUP BY queue, work_key) heads
			JOIN {outbox} m ON m.seq = heads.seq` + withGroups + `
			WHERE g.id IS NULL OR ` + b.firstPending("g.id", "m.work_key") + ` IS NULL GROUP BY g.id, m.queue`
}

// earliestUntried returns a subquery for the due time of the group g's first untried delivery in a state that is due, and
// waits behind no other. It reads in the order of an index, so that it stops at once however large the backlog is.
func (b *Box) earliestUntried(state work.State) string {
	return `(SELECT t.due FROM ` + b.engine.By("due") + `
		WHERE t.queue = g.id AND t.state = ` + strconv.Itoa(int(state)) + ` AND t.due <= (SELECT {time}) AND t.attempts = 0
		AND (length(t.work_key) = 0 OR t.seq = ` + b.firstPending("t.queue", "t.work_key") + `)
		ORDER BY t.queue, t.state, t.due LIMIT 1)`
}

// firstPending returns a subquery for the seq of a key's first delivery that is neither dead, which is state 3, nor done.
func (b *Box) firstPending(queue, key string) string {
	return `(SELECT d.seq FROM {outbox_deliveries} d` + b.db.UseIndex("by_key") + `
		WHERE d.queue = ` + queue + ` AND d.work_key = ` + key + ` AND length(d.work_key) > 0 AND d.state <> 3 AND d.completed = 0
		ORDER BY d.queue, d.work_key, d.` + b.engine.Seq() + ` LIMIT 1)`
}
