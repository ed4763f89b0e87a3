package store

import (
	"math/rand/v2"
	"strconv"
)

// postgres has no index hints. Its migrations steer the planner instead: only the primary key has the bare column seq,
// and the other indexes have an expression, so that the planner cannot take one index for another.
type postgres struct{}

// These lock a queue's row without writing it, since under an old snapshot every version of the row would stay.
//
// Postgres lets a new sharer of a row pass those who wait for it, so a busy fleet would keep an exclusive
// transaction out for ever. An advisory lock is taken first, only because its waiters go in order.
const (
	pgShareQueue = `SELECT 1 FROM {queues} WHERE id = ? AND (SELECT pg_advisory_xact_lock_shared(?)) IS NOT NULL FOR SHARE`
	pgOwnQueue   = `SELECT 1 FROM {queues} WHERE id = ? AND (SELECT pg_advisory_xact_lock(?)) IS NOT NULL FOR NO KEY UPDATE`
)

// sharersPerGap is about how many shared transactions come between two that take the lock exclusively. An older release
// waits for the row with no advisory lock, and gets it in the gap that such a transaction makes.
const sharersPerGap = 256

func (postgres) lockQueue(t Tx) (bool, error) {
	template := pgOwnQueue
	if t.mode == Shared && rand.IntN(sharersPerGap) != 0 {
		template = pgShareQueue
	}
	// The key is a hash, so that it is none of the application's, and none of another store's.
	advisoryKey := QueueID(t.store.SQL(`{queues}`), strconv.FormatInt(t.queue, 10))
	return t.Session.Row(t.store.SQL(template), []any{t.queue, advisoryKey}, new(int64))
}

func (postgres) indexedSeq() string { return "seq + 0" }

func (postgres) updateTarget(table, _ string) string { return table + " t" }

func (postgres) deleteTarget(table, _ string) string { return "FROM " + table }
