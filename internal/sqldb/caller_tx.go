package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/dblock/dblock/internal/errs"
)

// Execer runs a statement in a caller's transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A Guest runs statements in a caller's transaction. It repeats nothing that ran, and
// does not wait for SQLite's gate, whose holder may be waiting for that very transaction.
type Guest struct {
	db *DB
	tx Execer
	// checked is set once tx is known to be on the store's database.
	checked *bool
}

// In returns a guest in tx. Its first statement, which must write, gives ErrInvalid if tx
// is on another database than the store's. After any error, the caller must roll tx back.
func (db *DB) In(tx Execer) Guest { return Guest{db, tx, new(false)} }

// unchecked returns a guest that does not ask which database tx is on.
func (db *DB) unchecked(tx Execer) Guest { return Guest{db, tx, new(true)} }

// Exec runs a statement, and returns the number of rows that it changed.
func (g Guest) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if *g.checked {
		return g.exec(ctx, query, args)
	}
	if g.db.file != nil {
		return g.execThenCheck(ctx, query, args)
	}
	if err := g.check(ctx); err != nil {
		return 0, err
	}
	return g.exec(ctx, query, args)
}

// execThenCheck is the order for SQLite, where a transaction that reads before its first write does not wait for a busy file.
func (g Guest) execThenCheck(ctx context.Context, query string, args []any) (int64, error) {
	if err := g.db.file.check(); err != nil {
		return 0, err
	}
	n, err := g.exec(ctx, query, args)
	if err != nil && !errors.Is(err, errs.ErrSchema) { // tables may be missing because the file is another
		return 0, err
	}
	return n, cmp.Or(g.check(ctx), err)
}

func (g Guest) check(ctx context.Context) error {
	err := g.db.checkDatabase(ctx, g.tx)
	*g.checked = err == nil
	return err
}

func (g Guest) exec(ctx context.Context, query string, args []any) (n int64, err error) {
	err = g.db.withFreshSchema(ctx, g.tx, func() error {
		return g.db.Classify(g.db.send(ctx, g.db, query, args, func(query string, args []any) (err error) {
			n, err = Affected(g.tx.ExecContext(ctx, query, args...))
			return err
		}))
	})
	return n, err
}

// ErrOldSnapshot means that a transaction reads from before a commit that it must see. IsStale is true of it.
var ErrOldSnapshot = Mark(Busy, staleError{errors.New("the transaction's snapshot is older than the last guarded commit")})

// Exists reports whether a table and its WHERE clause have a row, on MySQL. Unlike a read
// inside a write, it goes by the transaction's snapshot. INTO makes the server count the row.
func (g Guest) Exists(ctx context.Context, from string, args ...any) (bool, error) {
	n, err := g.Exec(ctx, `SELECT 1 INTO @dblock_found FROM `+from+` LIMIT 1`, args...)
	return n > 0, err
}

// Savepoint sets a savepoint on MySQL, and returns a function that rolls back to it. MySQL cannot prepare
// those statements, so behind a wrapper that prepares everything the function does nothing.
func (g Guest) Savepoint(ctx context.Context) (rewind func() error, err error) {
	_, err = g.Exec(ctx, `SAVEPOINT dblock_guest`)
	if errorNumber(err) == "1295" {
		return func() error { return nil }, nil
	}
	return func() error {
		_, err := g.Exec(ctx, `ROLLBACK TO SAVEPOINT dblock_guest`)
		return err
	}, err
}

// Insert carries out an insertion, and returns the number of rows that it changed.
func (g Guest) Insert(ctx context.Context, in Insertion) (total int64, err error) {
	for query, args := range g.db.Insert(in) {
		n, err := g.Exec(ctx, query, args...)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}
