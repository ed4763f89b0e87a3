package store

import (
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Tx is a queue transaction: one that holds a queue's lock, so that no other overlaps it.
type Tx struct {
	// Session is for a package's statements on its other tables.
	Session *sqldb.Session

	store *Store
	queue int64
}

var _ ReadWriter = Tx{}

// ErrNoQueue means that a queue has no row in [Tables.Queues].
var ErrNoQueue = sqldb.BadSetup(fmt.Errorf("%w: there is no such subscription", errs.ErrNotFound))

const (
	// lockQueue writes the row, rather than only locking it, so that two nodes of a cluster cannot both have the lock.
	lockQueue = `UPDATE {queues} SET turns = turns + 1 WHERE id = ?`
	addQueue  = `{insert_new} INTO {queues} (id) VALUES (?) {if_absent}`
)

// WithQueueLock runs fn in a queue transaction, and commits unless fn fails. It does not retry after an outage.
//
// fn is run again if the database asks for that, and may still be running after a timeout.
// So fn must hand over its results only by returning them.
func WithQueueLock[T any](ctx context.Context, s *Store, queue int64, fn func(Tx) (T, error)) (T, error) {
	return sqldb.CallWithTimeout(ctx, sqldb.Timeout, func(ctx context.Context) (T, error) {
		var value T
		err := s.db.ReadCommitted(ctx, func(session *sqldb.Session) error {
			tx, err := s.lock(session, queue)
			if err != nil {
				return err
			}
			value, err = fn(tx)
			return err
		})
		return value, err
	})
}

// RetryWithQueueLock is [WithQueueLock] for work that is safe to repeat. It retries as [sqldb.RetryWithTimeout] does.
func RetryWithQueueLock[T any](ctx context.Context, s *Store, queue int64, fn func(Tx) (T, error)) (T, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (T, error) {
		return WithQueueLock(ctx, s, queue, fn)
	})
}

// AlsoLock takes another queue's lock in the same transaction.
func (t Tx) AlsoLock(queue int64) (Tx, error) {
	return t.store.lock(t.Session, queue)
}

func (s *Store) lock(session *sqldb.Session, queue int64) (Tx, error) {
	locked, err := session.Exec(s.SQL(lockQueue), queue)
	if err == nil && locked == 0 && s.RestoreQueues {
		if _, err := session.Exec(s.SQL(addQueue), queue); err != nil {
			return Tx{}, err
		}
		locked, err = session.Exec(s.SQL(lockQueue), queue)
	}
	if err != nil {
		return Tx{}, err
	}
	if locked == 0 {
		return Tx{}, ErrNoQueue
	}
	return Tx{Session: session, store: s, queue: queue}, nil
}

// AddQueue makes a queue's row unless it exists. It is for a table of queues whose rows have only an id.
func (s *Store) AddQueue(ctx context.Context, queue int64) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return s.db.Exec(ctx, s.SQL(addQueue), queue)
	})
	return err
}
