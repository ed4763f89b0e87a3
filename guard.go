package dblock

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// An Execer runs statements.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A Tx is an open transaction on the store's database. A *sql.Tx or *sqlx.Tx
// fits, and contrib/dblockpgx adapts a pgx.Tx. A *sql.DB does not, on purpose.
// It may come from any pool. One on another database gives [ErrInvalid].
type Tx interface {
	Execer
	Rollback() error
}

// Guard ties tx to the lock. Called first in the transaction, it ensures that
// tx does not commit after a guarded transaction with a higher fence, however
// long this process is paused: a later holder's Guard waits for tx to end.
//
// It gives [ErrLost] if the lease has ended or a higher fence has guarded, and
// [ErrInvalid] if the lock is not exclusive or tx is on another database. It gives
// [ErrConflict] if tx reads from a snapshot that is older than the name's last guarded
// commit: begin the transaction again. On any error it rolls tx back.
//
// Guarded transactions under one lock go one at a time. On SQLite an open write
// transaction blocks every writer, renewals included, so tx must end well within the TTL.
func (l *Lock) Guard(ctx context.Context, tx Tx) (err error) {
	if tx == nil {
		return errs.ErrNilTx
	}
	defer rollbackOnError(tx, &err)
	done, err := l.grant.beginGuard()
	if err != nil {
		return err
	}
	defer done()
	if err := l.err(); err != nil {
		return err
	}

	err = l.raiseGuardedFence(ctx, tx)
	if sqldb.IsStale(err) {
		err = fmt.Errorf("%w: begin the transaction again, and call Guard before it reads: %w", ErrConflict, err)
	}

	// This second look at the lease reports a refusal. It also catches a statement that passed
	// only because it was held up for so long that the record of a higher fence has been reaped.
	return errs.Join(l.err(), errs.Wrap(err, "guarding"))
}

// raiseGuardedFence records the lock's fence in tx, and locks that record until tx ends.
// If the database refuses the fence, the lock is lost, and this ends its lease.
func (l *Lock) raiseGuardedFence(ctx context.Context, tx Tx) error {
	held := l.grant.lease
	table := l.grant.store.tables.Claims

	// A first refusal may only mean that the wait for the row outlasted the expiry that was sent, while
	// renewals went on. The row is locked by then, so a second try does not wait, and sends the newest expiry.
	for range 2 {
		passed, err := table.Guard(ctx, tx, held.Ref.Name, held.Fence, held.Expires())
		if passed || err != nil {
			return err
		}
	}
	held.End(fmt.Errorf("%w: its lease has expired, or a later holder has guarded", ErrLost))
	return nil // Guard finds the lease ended, and returns that cause.
}

// rollbackOnError makes sure that a caller cannot go on with a transaction that has failed.
// MySQL may already have ended the transaction, and would commit the caller's next statements one by one.
func rollbackOnError(tx Tx, err *error) {
	if *err != nil {
		_ = tx.Rollback()
	}
}
