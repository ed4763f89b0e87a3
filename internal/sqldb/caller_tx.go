package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/dblock/dblock/internal/errs"
)

// An Execer is all that dblock needs of a caller's transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A CallerTx runs dblock's statements in a caller's transaction. It repeats no statement that has run.
//
// On SQLite it does not join the file's writer queue, because the writer at the front may be waiting for this very transaction.
type CallerTx struct {
	db *DB
	tx Execer
	// verified is set once tx is known to be on the store's database. It is a pointer so that copies share it.
	verified *bool
}

// InCallerTx returns a [CallerTx] for tx. The first statement must be a write. That statement gives ErrInvalid
// if tx is on another database than the store's. After any error, the caller must roll tx back.
func (db *DB) InCallerTx(tx Execer) CallerTx {
	return CallerTx{db: db, tx: tx, verified: new(false)}
}

// inUnverified is [DB.InCallerTx] with no check of which database tx is on. The check's own statements need it.
func (db *DB) inUnverified(tx Execer) CallerTx {
	return CallerTx{db: db, tx: tx, verified: new(true)}
}

// Exec runs a statement, and returns the number of rows that it changed.
func (c CallerTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if *c.verified {
		return c.exec(ctx, query, args)
	}
	if c.db.sqliteFile != nil {
		return c.execThenVerify(ctx, query, args)
	}

	if err := c.verify(ctx); err != nil {
		return 0, err
	}
	return c.exec(ctx, query, args)
}

// execThenVerify runs the first statement on SQLite. The check has to come second there,
// because a transaction that reads before its first write does not wait for a busy file.
func (c CallerTx) execThenVerify(ctx context.Context, query string, args []any) (int64, error) {
	if err := c.db.sqliteFile.checkNotReplaced(); err != nil {
		return 0, err
	}

	changed, err := c.exec(ctx, query, args)
	// Tables may be missing because tx is on another file. The check then gives the better error.
	if err != nil && !errors.Is(err, errs.ErrSchema) {
		return 0, err
	}
	return changed, cmp.Or(c.verify(ctx), err)
}

// verify returns an error unless the transaction is on the store's database.
func (c CallerTx) verify(ctx context.Context) error {
	err := c.db.checkSameDatabase(ctx, c.tx)
	*c.verified = err == nil
	return err
}

// exec runs a statement with no check of the database.
func (c CallerTx) exec(ctx context.Context, query string, args []any) (int64, error) {
	var changed int64
	run := func(query string, args []any) (err error) {
		changed, err = Affected(c.tx.ExecContext(ctx, query, args...))
		return err
	}

	err := c.db.withFreshSchema(ctx, c.tx, func() error {
		return c.db.Classify(c.db.send(ctx, c.db, query, args, run))
	})
	return changed, err
}

// Insert carries out an insertion, and returns the number of rows that it changed.
func (c CallerTx) Insert(ctx context.Context, insertion Insertion) (int64, error) {
	var total int64
	for query, args := range c.db.Insert(insertion) {
		changed, err := c.Exec(ctx, query, args...)
		total += changed
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// ErrOldSnapshot means that a transaction reads from before a commit that it must see. [IsStale] is true of this error.
var ErrOldSnapshot = WithKind(Busy, staleError{errors.New("the transaction's snapshot is older than the last guarded commit")})

// Exists reports whether from, which is a table with its WHERE clause, has a row. It is for MySQL only.
// Unlike a read inside a write, it goes by the transaction's snapshot.
func (c CallerTx) Exists(ctx context.Context, from string, args ...any) (bool, error) {
	// An Execer returns no rows, but INTO makes the server count the row as affected.
	found, err := c.Exec(ctx, `SELECT 1 INTO @dblock_found FROM `+from+` LIMIT 1`, args...)
	return found > 0, err
}

// Savepoint sets a savepoint, and returns a function that rolls back to it. It is for MySQL only.
//
// MySQL cannot prepare these statements. Behind a wrapper that prepares everything, the function therefore does nothing.
func (c CallerTx) Savepoint(ctx context.Context) (rollBack func() error, err error) {
	_, err = c.Exec(ctx, `SAVEPOINT dblock_guest`)
	if mysqlErrorNumber(err) == mysqlCannotPrepare {
		return func() error { return nil }, nil
	}

	rollBack = func() error {
		_, err := c.Exec(ctx, `ROLLBACK TO SAVEPOINT dblock_guest`)
		return err
	}
	return rollBack, err
}
