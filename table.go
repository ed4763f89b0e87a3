package dblock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Querier is a pool, a connection or a transaction, of database/sql or sqlx.
// contrib/dblockpgx adapts a pgx.Tx.
type Querier interface {
	Execer
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// A Table is one of the application's own, with an integer column that serves
// as an optimistic lock. It needs no [Store]. Every name is quoted, so it must
// be spelled as the database stores it.
type Table struct {
	Dialect dialect.Dialect
	// Name may start with a schema and a dot. Key is a unique column, by
	// default "id". Version is the version column, by default "version".
	Name, Key, Version string
}

// Update sets columns in the row that has this key, if it is at version, and
// returns its new version. It gives [ErrConflict] if the row is at another
// version, and [ErrNotFound] if there is none. A version that is NULL counts as 0.
//
// On a pool, contention is retried, and a write that got no answer is
// [ErrUnknownOutcome]. On a transaction or a connection nothing is retried,
// and a snapshot that the database refuses as out of date is [ErrConflict] too:
// that transaction cannot go on.
func (t Table) Update(ctx context.Context, db Querier, key any, version int64, set map[string]any) (int64, error) {
	if err := t.change(ctx, db, storage.Change{Key: key, Version: version, Set: set}); err != nil {
		return 0, err
	}
	return version + 1, nil
}

// Delete deletes the row that has this key, if it is at version. Its errors are those of [Table.Update].
func (t Table) Delete(ctx context.Context, db Querier, key any, version int64) error {
	return t.change(ctx, db, storage.Change{Key: key, Version: version, Delete: true})
}

// A connPool is a Querier that is a pool, rather than a connection or a transaction.
type connPool interface {
	Conn(context.Context) (*sql.Conn, error)
}

// change fills in the table's names, checks the change, and applies it.
func (t Table) change(ctx context.Context, db Querier, change storage.Change) error {
	change.Table = t.Name
	change.KeyColumn = cmp.Or(t.Key, "id")
	change.VersionColumn = cmp.Or(t.Version, "version")

	sqlDialect := storage.Handle(t.Dialect).Dialect()
	if sqlDialect == nil {
		return errs.Invalid("the Table has no Dialect")
	}
	if db == nil || change.Key == nil {
		return errs.Invalid("the database or the key is nil")
	}
	if err := checkIdentifiers(change); err != nil {
		return err
	}

	if pool, ok := db.(connPool); ok {
		return changeOnPool(ctx, sqlDialect, pool, change)
	}
	return changeInSession(ctx, sqlDialect, db, change)
}

func checkIdentifiers(change storage.Change) error {
	identifiers := append(strings.Split(change.Table, "."), change.KeyColumn, change.VersionColumn)
	for column := range change.Set {
		if strings.EqualFold(column, change.VersionColumn) {
			return errs.Invalid("the version column %q cannot be set", column)
		}
		identifiers = append(identifiers, column)
	}
	for _, identifier := range identifiers {
		if err := check.Name("table's or column's name", identifier); err != nil {
			return err
		}
	}
	return nil
}

// describeChange says in an error what was being done.
func describeChange(change storage.Change) string {
	return fmt.Sprintf("changing a row of %q", change.Table)
}

// changeInSession applies a change on the caller's own connection or transaction, where nothing may be repeated.
func changeInSession(ctx context.Context, sqlDialect storage.Dialect, db Querier, change storage.Change) error {
	err := sqlDialect.Change(ctx, db, change)
	if !sqldb.IsStale(err) {
		return errs.Wrap(err, describeChange(change))
	}

	// If the server has ended the transaction, it would commit the caller's next statements one by one.
	if tx, ok := db.(Tx); ok && sqlDialect.StaleSnapshotEndsTx() {
		_ = tx.Rollback()
	}
	return fmt.Errorf("%w: %s: %w", ErrConflict, describeChange(change), err)
}

// changeOnPool applies a change, and retries it for as long as it has certainly not been applied.
func changeOnPool(ctx context.Context, sqlDialect storage.Dialect, pool connPool, change storage.Change) error {
	// A repeat of a change that was applied would look like a conflict. So after an
	// error that leaves any doubt, the function stores that error here and stops the retries.
	var finalErr error
	err := sqldb.Retry(ctx, func() error {
		// On the pool itself, database/sql could repeat the statement unseen. On a connection it does not.
		conn, err := pool.Conn(ctx)
		if err != nil {
			return sqlDialect.Engine().Classify(err)
		}
		defer func() { _ = conn.Close() }()

		err = sqlDialect.Change(ctx, conn, change)
		if sqldb.KindOf(err) != sqldb.Unknown {
			return err
		}
		if replyWasLost(ctx, conn, err) {
			finalErr = fmt.Errorf("%w: %s: %w", ErrUnknownOutcome, describeChange(change), err)
		} else {
			finalErr = errs.Wrap(err, describeChange(change))
		}
		return nil
	})
	if finalErr != nil {
		return finalErr
	}
	return errs.Wrap(err, describeChange(change))
}

// replyWasLost reports whether an error of an unknown kind means that the statement got no answer. If the
// connection still answers, then a value was refused or a time limit was met, unless it is only a proxy that answers.
func replyWasLost(ctx context.Context, conn *sql.Conn, err error) bool {
	return sqldb.IsLostBackend(err) || conn.PingContext(ctx) != nil
}

// conflictAttempts is how often RetryOnConflict calls its function.
const conflictAttempts = 40

// RetryOnConflict calls fn until it returns anything but [ErrConflict], up to
// 40 times, with jittered retry delays that add up to about five seconds. fn must
// read the row afresh each time, in a new transaction if it uses one.
func RetryOnConflict(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return errs.ErrNilFunc
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	delays := conflictDelays()
	for attempt := 1; ; attempt++ {
		err := fn(ctx)
		if !errors.Is(err, ErrConflict) || attempt == conflictAttempts {
			return err
		}
		if !delays.Sleep(ctx) {
			return errs.Interruption(ctx, err)
		}
	}
}
