package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
)

// userTxRetryTime bounds the repeats of a user's transaction, whose context may never end.
// On SQLite, a transaction that is begun inside another one finds the file busy every time.
const userTxRetryTime = 30 * time.Second

// TransactForUser runs a user's function in an ordinary transaction of the pool, and repeats it after a lost race with another transaction.
//
// Unlike [DB.Transact], it takes no reserved connection and no place in SQLite's writer queue, so it behaves as the user's own BeginTx would.
func (db *DB) TransactForUser(ctx context.Context, fn func(*sql.Tx) error) error {
	if err := db.CheckMayWrite(ctx); err != nil {
		return err
	}

	began := time.Now()
	backoff := retry.Backoff{Next: time.Millisecond, Max: 100 * time.Millisecond}
	for {
		err := db.attemptUserTx(ctx, fn)
		if !db.lostRace(err) {
			return err
		}
		if time.Since(began) > userTxRetryTime {
			return fmt.Errorf("%w: other transactions were in the way for %v: %w", errs.ErrConflict, userTxRetryTime, err)
		}
		if !backoff.Sleep(ctx) {
			return errs.Interruption(ctx, err)
		}
	}
}

func (db *DB) attemptUserTx(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := db.pool.BeginTx(ctx, nil)
	if err != nil {
		return errs.Wrap(err, "beginning a transaction")
	}
	defer func() { _ = tx.Rollback() }()

	if err := fn(tx); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	err = tx.Commit()
	if errors.Is(err, sql.ErrTxDone) {
		if ctx.Err() != nil { // database/sql has rolled the transaction back
			return ctx.Err()
		}
		return errs.Invalid("the function has ended its transaction, or has ignored the error of a call that rolled it back")
	}

	err = db.SessionIn(ctx, tx).classifyOutcome(err)
	if err == nil {
		err = db.MakeCommitDurable()
	}
	if KindOf(err).InDoubt() && !isFailedPostgresTx(err) {
		return fmt.Errorf("%w: committing: %s", errs.ErrUnknownOutcome, err.Error())
	}
	return errs.Wrap(err, "committing")
}

// isFailedPostgresTx reports whether Postgres has answered a commit with a rollback, as it does
// after a statement has failed. The phrases are pgx's and lib/pq's, since this package links no driver.
func isFailedPostgresTx(err error) bool {
	return mentionsAny(err, "commit unexpectedly resulted in rollback", "operation in a failed transaction")
}

// lostRace reports whether a transaction has failed over a deadlock or a serialization failure, which a repeat may not meet.
// A lock timeout and NOWAIT do not count, since by those the user has asked not to wait.
func (db *DB) lostRace(err error) bool {
	const postgresDeadlock, mysqlDeadlock = "40P01", "1213"
	switch {
	case err == nil, errors.Is(err, errs.ErrUnknownOutcome), errs.IsPermanent(err):
		return false
	case IsStale(db.Classify(err)):
		return true
	case db.Engine == SQLite: // it reports a deadlock as a busy file
		return isSQLiteLocked(err)
	default:
		code := ErrorCode(err)
		return code == postgresDeadlock || code == mysqlDeadlock
	}
}
