package store

import (
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A LockMode says how a transaction holds a queue's lock.
type LockMode int

const (
	// Exclusive overlaps no other queue transaction.
	Exclusive LockMode = iota
	// Shared may overlap other transactions that are shared. So it may change a row only if it has locked that row,
	// or if it can tell that no other wants it.
	Shared
)

// A Tx is a queue transaction: one that holds a queue's lock.
type Tx struct {
	// Session is for a package's statements on its other tables.
	Session *sqldb.Session
	// Paused is set if no row of the queue is to be claimed.
	Paused bool

	store *Store
	queue int64
	mode  LockMode
}

var _ ReadWriter = Tx{}

// ErrNoQueue means that a queue has no row in [Tables.Queues].
var ErrNoQueue = sqldb.BadSetup(fmt.Errorf("%w: there is no such subscription", errs.ErrNotFound))

const (
	// writeQueue takes a queue's lock by writing its row. Two nodes of a cluster then cannot both have the lock.
	// It is also how an older release takes the lock for every queue transaction, so each other way must conflict with it.
	writeQueue = `UPDATE {queues} SET turns = turns + 1 WHERE id = ?`
	// writeUnpausedQueue also tells whether the queue is paused, on engines whose updates return nothing: see throttle.go.
	writeUnpausedQueue = writeQueue + ` AND turns >= 0`
	addQueue           = `{insert_new} INTO {queues} (id) VALUES (?) {if_absent}`
)

// WithQueueLock runs fn in a queue transaction, and commits unless fn fails. It does not retry after an outage.
//
// fn is run again if the database asks for that, and may still be running after a timeout.
// So fn must hand over its results only by returning them.
func WithQueueLock[T any](ctx context.Context, s *Store, queue int64, mode LockMode, fn func(Tx) (T, error)) (T, error) {
	if !s.db.RowLocksSuffice() {
		mode = Exclusive
	}
	return sqldb.CallWithTimeout(ctx, sqldb.Timeout, func(ctx context.Context) (T, error) {
		var value T
		err := s.db.ReadCommitted(ctx, func(session *sqldb.Session) error {
			tx := Tx{Session: session, store: s, queue: queue, mode: mode}
			err := tx.lock()
			if err != nil {
				return err
			}
			value, err = fn(tx)
			return err
		})
		return value, err
	})
}

// RetryWithQueueLock is [WithQueueLock] for work that is exclusive, and safe to repeat. It retries as [sqldb.RetryWithTimeout] does.
func RetryWithQueueLock[T any](ctx context.Context, s *Store, queue int64, fn func(Tx) (T, error)) (T, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (T, error) {
		return WithQueueLock(ctx, s, queue, Exclusive, fn)
	})
}

// AlsoLock takes another queue's lock in the same transaction, exclusively.
func (t Tx) AlsoLock(queue int64) (Tx, error) {
	other := Tx{Session: t.Session, store: t.store, queue: queue, mode: Exclusive}
	err := other.lock()
	return other, err
}

// A queueRow is what taking a queue's lock has shown.
type queueRow struct{ exists, paused bool }

func (t *Tx) lock() error {
	row, err := t.store.dialect.lockQueue(*t)
	if err == nil && !row.exists && t.store.RestoreQueues {
		if _, err := t.Session.Exec(t.store.SQL(addQueue), t.queue); err != nil {
			return err
		}
		row, err = t.store.dialect.lockQueue(*t)
	}
	if err == nil && !row.exists {
		return ErrNoQueue
	}
	t.Paused = row.paused
	return err
}

// lockByWriting takes the queue's lock exclusively.
func (t Tx) lockByWriting() (queueRow, error) {
	changed, err := t.Session.Exec(t.store.SQL(writeUnpausedQueue), t.queue)
	if changed > 0 || err != nil {
		return queueRow{exists: changed > 0}, err
	}
	changed, err = t.Session.Exec(t.store.SQL(writeQueue), t.queue)
	if changed == 0 || err != nil {
		return queueRow{}, err
	}
	// The queue may have been resumed, or added, between the two statements.
	return t.lockByReading(`SELECT turns FROM {queues} WHERE id = ?`, t.queue)
}

// lockByReading runs a query for the queue's column turns.
func (t Tx) lockByReading(template string, args ...any) (queueRow, error) {
	var turns int64
	exists, err := t.Session.Row(t.store.SQL(template), args, &turns)
	return queueRow{exists: exists, paused: turns < 0}, err
}

// AddQueue makes a queue's row unless it exists. It is for a table of queues whose rows have only an id.
func (s *Store) AddQueue(ctx context.Context, queue int64) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return s.db.Exec(ctx, s.SQL(addQueue), queue)
	})
	return err
}
