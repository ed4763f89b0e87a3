package xa

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// A *sql.Stmt talks straight to its driver, so a branch cannot check or watch its calls. Where that
// is needed, the user gets a statement of the small driver in this file, which passes each call on through the branch.

// guardStatement returns a statement that runs inner by way of b, and the pool that must be closed with it.
func guardStatement(ctx context.Context, b *Branch, inner *sql.Stmt) (*sql.Stmt, *sql.DB, error) {
	pool := sql.OpenDB(guardedStatement{branch: b, inner: inner})
	stmt, err := pool.PrepareContext(ctx, "")
	if err != nil {
		return nil, nil, errors.Join(err, pool.Close())
	}
	return stmt, pool, nil
}

// A guardedStatement is a driver, its connection and its only statement, all in one.
type guardedStatement struct {
	branch *Branch
	inner  *sql.Stmt
}

var errOnlyStatements = errors.New("dblock: a branch's statement can only be run with a context")

func (g guardedStatement) Connect(context.Context) (driver.Conn, error) { return g, nil }
func (g guardedStatement) Driver() driver.Driver                        { return g }
func (g guardedStatement) Open(string) (driver.Conn, error)             { return g, nil }
func (g guardedStatement) Prepare(string) (driver.Stmt, error)          { return g, nil }
func (guardedStatement) Begin() (driver.Tx, error)                      { return nil, errOnlyStatements }
func (guardedStatement) Exec([]driver.Value) (driver.Result, error)     { return nil, errOnlyStatements }
func (guardedStatement) Query([]driver.Value) (driver.Rows, error)      { return nil, errOnlyStatements }

// Close does nothing, since the transaction's end closes the inner statement.
func (guardedStatement) Close() error { return nil }

// NumInput and CheckNamedValue leave the arguments for the real driver to check and convert.
func (guardedStatement) NumInput() int                            { return -1 }
func (guardedStatement) CheckNamedValue(*driver.NamedValue) error { return nil }

func (g guardedStatement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	ctx, cancel, done := g.branch.use(ctx)
	defer done()
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return g.inner.ExecContext(ctx, arguments(args)...)
}

func (g guardedStatement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	ctx, cancel, done := g.branch.use(ctx)
	defer done()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	rows, err := g.inner.QueryContext(ctx, arguments(args)...) //nolint:rowserrcheck // guardedRows.Next checks it
	if err != nil {
		cancel()
		return nil, err
	}
	columns, err := rows.ColumnTypes()
	guarded := guardedRows{inner: rows, columns: columns, cancel: cancel}
	if err != nil {
		return nil, errors.Join(err, guarded.Close())
	}
	return guarded, nil
}

func arguments(named []driver.NamedValue) []any {
	args := make([]any, len(named))
	for i, arg := range named {
		args[i] = arg.Value
		if arg.Name != "" {
			args[i] = sql.Named(arg.Name, arg.Value)
		}
	}
	return args
}

// guardedRows presents the real driver's rows as those of a guardedStatement.
type guardedRows struct {
	inner   *sql.Rows
	columns []*sql.ColumnType
	cancel  context.CancelFunc
}

func (r guardedRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r guardedRows) Next(values []driver.Value) error {
	if !r.inner.Next() {
		if err := r.inner.Err(); err != nil {
			return err
		}
		return io.EOF
	}
	into := make([]any, len(values))
	for i := range values {
		into[i] = (*any)(&values[i])
	}
	return r.inner.Scan(into...)
}

func (r guardedRows) Close() error {
	defer r.cancel()
	return r.inner.Close()
}

func (r guardedRows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].DatabaseTypeName() }
func (r guardedRows) ColumnTypeScanType(i int) reflect.Type   { return r.columns[i].ScanType() }
func (r guardedRows) ColumnTypeLength(i int) (int64, bool)    { return r.columns[i].Length() }
func (r guardedRows) ColumnTypeNullable(i int) (bool, bool)   { return r.columns[i].Nullable() }

func (r guardedRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.columns[i].DecimalSize()
}
