package undo

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/tables"
)

// A Fragment is a piece of a statement: a list of assignments, a condition or a value.
type Fragment struct{ sql tables.Fragment }

// SQL returns a fragment. Its text has ? for each argument, on every engine. On Postgres, ?? is the operator ?.
// The text is the program's own SQL, so anything that comes from a user must be an argument.
func SQL(text string, args ...any) Fragment {
	return Fragment{sql: tables.Fragment{Text: text, Args: args}}
}

// A Tx is a step's transaction. It has no Exec, so no write goes unrecorded by accident. It ends with the step's function.
//
// A table is named exactly as it is stored, with no quotes, as "orders" or "shop.orders". After any error from a write,
// the step fails even if its function returns nil, and all of its writes are rolled back.
//
// A write gives [dblock.ErrHeld] if another saga has claimed one of its rows, and the step is then retried as after any
// error. A write that could not be undone gives a permanent [dblock.ErrInvalid]: on a table that has no primary key, no
// transactions, or triggers that are not allowed; for a change to a key; for a write that cascades to other rows; and past
// 10,000 rows or 16 MiB in one step. No error quotes a row's values, but the driver's own error is found by [errors.As].
type Tx struct {
	log  *Log
	tx   *sql.Tx
	conn *tables.Conn

	// mu keeps the writes apart, and guards the rest.
	mu      sync.Mutex
	journal journal
	claims  claimSet
	// rows and bytes are what the journal has so far.
	rows, bytes int
	// err is why no further write is allowed.
	err error
}

var errEnded = errs.Invalid("the step's function has returned, so its Tx has ended")

func (l *Log) newTx(tx *sql.Tx, o owner) *Tx {
	return &Tx{log: l, tx: tx, conn: l.catalog.In(tx, tables.Writing), claims: newClaimSet(o)}
}

// end takes the result of the step's function, and returns the step's own.
func (t *Tx) end(fnErr error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	failure := t.err
	t.err = errEnded
	// A step that could never be undone must say so, whatever its function has made of that.
	if errors.Is(failure, errs.ErrInvalid) && !errors.Is(fnErr, failure) {
		return failure
	}
	return cmp.Or(fnErr, failure)
}

// fail remembers a statement's error, which may be nil. A mistake in the program is permanent, since another attempt would make it again.
func (t *Tx) fail(err error) error {
	if errors.Is(err, errs.ErrInvalid) {
		err = errs.Permanent(err)
	}
	t.err = cmp.Or(t.err, err)
	return err
}

// write runs one write to a table, unless an earlier one has failed.
func (t *Tx) write(ctx context.Context, name string, fn func(*tables.Table) (rows int, err error)) (int64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return 0, t.err
	}
	if err := check.Name("table's name", name); err != nil {
		return 0, t.fail(err)
	}

	table, err := t.conn.Find(ctx, name)
	if err != nil {
		return 0, t.fail(err)
	}
	if err := t.log.checkFit(table); err != nil {
		return 0, t.fail(err)
	}
	rows, err := fn(table)
	if err != nil {
		return 0, t.fail(fmt.Errorf("writing to the table %q: %w", table.Name, err))
	}
	return int64(rows), nil
}

// Insert adds a row, and returns its primary key by column, including any part that the database has generated.
// A value may be a [Fragment]. The key's values are in the driver's types, such as int64 and string.
func (t *Tx) Insert(ctx context.Context, table string, values map[string]any) (key map[string]any, err error) {
	values = maps.Clone(values)
	for column, value := range values {
		if fragment, ok := value.(Fragment); ok {
			values[column] = fragment.sql
		}
	}
	_, err = t.write(ctx, table, func(table *tables.Table) (rows int, err error) {
		key, err = t.insert(ctx, table, values)
		return 1, err
	})
	return key, err
}

// Update applies set, such as SQL("status = ?", "paid"), to the rows that meet where. It returns how many rows met it.
// Only the columns that it changes are restored.
func (t *Tx) Update(ctx context.Context, table string, set, where Fragment) (rows int64, err error) {
	return t.write(ctx, table, func(table *tables.Table) (int, error) { return t.update(ctx, table, set.sql, where.sql) })
}

// Delete deletes the rows that meet where, and returns how many there were. Delete the rows that refer to them first.
func (t *Tx) Delete(ctx context.Context, table string, where Fragment) (rows int64, err error) {
	return t.write(ctx, table, func(table *tables.Table) (int, error) { return t.delete(ctx, table, where.sql) })
}

// Add adds delta to a column of the rows that meet where, and returns how many there were. The column is an integer or a decimal, and not NULL.
//
// The addition is undone by subtracting, whatever the column has by then. So other sagas' additions, and other code, may change it meanwhile.
func (t *Tx) Add(ctx context.Context, table, column string, delta int64, where Fragment) (rows int64, err error) {
	return t.write(ctx, table, func(table *tables.Table) (int, error) { return t.add(ctx, table, column, delta, where.sql) })
}

// QueryContext runs a query in the step's transaction. It may have ? for each argument, on every engine.
// It must not write, and its failure fails the step, since the database may have ended the transaction.
func (t *Tx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	query, err := t.checkQuery(query, args)
	if err != nil {
		return nil, err
	}
	rows, err := t.tx.QueryContext(ctx, query, args...)
	return rows, t.fail(err)
}

// QueryRowContext is [Tx.QueryContext] for at most one row.
func (t *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	query, err := t.checkQuery(query, args)
	if err != nil {
		// A Row cannot be given an error, so it gets that of a context. The step then fails with the real one.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		ctx = ended
	}
	row := t.tx.QueryRowContext(ctx, query, args...)
	t.err = cmp.Or(t.err, row.Err())
	return row
}

func (t *Tx) checkQuery(query string, args []any) (string, error) {
	if t.err != nil {
		return "", t.err
	}
	query, err := t.conn.Query(tables.Fragment{Text: query, Args: args})
	return query, t.fail(err)
}
