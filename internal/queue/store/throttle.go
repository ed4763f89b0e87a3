package store

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/sqldb"
)

// A queue is paused while the column turns of its row is negative. Every queue transaction locks that row in any case,
// and so sees a pause at no cost. The column otherwise only counts upwards from 0, and an older release never reads it.
const (
	pausedTurns = math.MinInt64 / 2
	setTurns    = `UPDATE {queues} SET turns = ? WHERE id = ?`

	selectBucket = `SELECT COALESCE((SELECT full_at FROM {rates} WHERE id = ?), 0), {time}`
)

// SetPaused pauses or resumes a queue. It waits for the exchanges that are under way, and every later one sees the change.
func (s *Store) SetPaused(ctx context.Context, queue int64, paused bool) error {
	var turns int64
	if paused {
		turns = pausedTurns
	}
	_, err := RetryWithQueueLock(ctx, s, queue, func(tx Tx) (int64, error) {
		return tx.Session.Exec(s.SQL(setTurns), turns, queue)
	})
	return err
}

// bucketID gives each limit a bucket of its own, so that a faster rate does not wait out the interval of a slower one.
// The hash is part of the stored format.
func (t Tx) bucketID(limit gcra.Limit) int64 {
	return QueueID(strconv.FormatInt(t.queue, 10), fmt.Sprintf("%d %d", limit.Interval, limit.Burst))
}

// Bucket returns the queue's time under a limit, and the present time. The transaction must be exclusive.
func (t Tx) Bucket(limit gcra.Limit) (fullAt, now gcra.Time, err error) {
	var microseconds int64
	_, err = t.Session.Row(t.store.SQL(selectBucket), []any{t.bucketID(limit)}, (*int64)(&fullAt), &microseconds)
	return fullAt, gcra.TimeOf(microseconds), err
}

// SetBucket stores the queue's time in [Tables.Rates].
func (t Tx) SetBucket(limit gcra.Limit, fullAt gcra.Time) error {
	return t.Session.Insert(sqldb.Insertion{
		Table:  t.store.Rates,
		Rows:   sqldb.List{Columns: []string{"id", "full_at"}, Rows: [][]any{{t.bucketID(limit), int64(fullAt)}}},
		Key:    []string{"id"},
		Update: []string{"full_at"},
	})
}
