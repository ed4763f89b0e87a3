package xa

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// A *sql.Stmt talks straight to its driver, so a branch can neither check nor watch the statement's calls. Where the branch
// must do that, the user gets a statement of the small driver in this file, which passes each call through Branch.beginCall.

// openGuardedPool returns the branch's pool on that driver. The transaction's end closes the pool.
func (b *Branch) openGuardedPool() (*sql.DB, error) {
	b.inUse.RLock()
	defer b.inUse.RUnlock()
	if b.tx.userCtx.Err() != nil {
		return nil, context.Cause(b.tx.userCtx)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.guardedPool == nil {
		b.guardedPool = sql.OpenDB(guardedConn{branch: b})
		b.statements = append(b.statements, b.guardedPool)
	}
	return b.guardedPool, nil
}

// A guardedConn is a driver, its connector and its connection, all in one. Each stands for the branch's own connection.
type guardedConn struct{ branch *Branch }

var errOnlyStatements = errors.New("dblock: a branch's statement can only be run with a context")

func (c guardedConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c guardedConn) Driver() driver.Driver                        { return c }
func (c guardedConn) Open(string) (driver.Conn, error)             { return c, nil }
func (guardedConn) Prepare(string) (driver.Stmt, error)            { return nil, errOnlyStatements }
func (guardedConn) Begin() (driver.Tx, error)                      { return nil, errOnlyStatements }
func (guardedConn) Close() error                                   { return nil }

func (c guardedConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := c.branch.prepareStatement(ctx, query)
	if err != nil {
		return nil, err
	}
	return guardedStatement{branch: c.branch, inner: inner}, nil
}

// A guardedStatement runs the real driver's statement, inner, as a call of its branch.
type guardedStatement struct {
	branch *Branch
	inner  *sql.Stmt
}

func (guardedStatement) Exec([]driver.Value) (driver.Result, error) { return nil, errOnlyStatements }
func (guardedStatement) Query([]driver.Value) (driver.Rows, error)  { return nil, errOnlyStatements }
func (g guardedStatement) Close() error                             { return g.inner.Close() }

// NumInput and CheckNamedValue leave the arguments for the real driver to check and convert.
func (guardedStatement) NumInput() int                            { return -1 }
func (guardedStatement) CheckNamedValue(*driver.NamedValue) error { return nil }

func (g guardedStatement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	call := g.branch.beginCall(ctx)
	defer call.end()
	defer call.cancel()

	if call.ctx.Err() != nil {
		return nil, context.Cause(call.ctx)
	}
	return g.inner.ExecContext(call.ctx, originalArguments(args)...)
}

func (g guardedStatement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	call := g.branch.beginCall(ctx)
	defer call.end()

	if call.ctx.Err() != nil {
		return nil, context.Cause(call.ctx)
	}
	rows, err := g.inner.QueryContext(call.ctx, originalArguments(args)...) //nolint:rowserrcheck // guardedRows.Next checks it
	if err != nil {
		call.cancel()
		return nil, err
	}

	// The rows need the call's context, so they cancel it when they are closed.
	guarded := &guardedRows{inner: rows, cancel: call.cancel}
	guarded.columns, err = rows.ColumnTypes()
	if err != nil {
		return nil, errors.Join(err, guarded.Close())
	}
	return guarded, nil
}

// originalArguments returns the arguments as the user gave them.
func originalArguments(named []driver.NamedValue) []any {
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
	// atNextSet is set once inner has moved on to a result set that the caller has not asked for yet.
	atNextSet bool
}

func (r *guardedRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r *guardedRows) Next(values []driver.Value) error {
	if r.atNextSet {
		return io.EOF
	}
	if !r.inner.Next() {
		return r.advance()
	}

	destinations := make([]any, len(values))
	for i := range values {
		destinations[i] = (*any)(&values[i])
	}
	return r.inner.Scan(destinations...)
}

// advance moves inner on to its next result set, because only that shows whether there is one.
// It returns io.EOF unless inner has failed.
func (r *guardedRows) advance() error {
	r.atNextSet = r.inner.NextResultSet()
	return cmp.Or(r.inner.Err(), io.EOF)
}

func (r *guardedRows) HasNextResultSet() bool { return r.atNextSet }

func (r *guardedRows) NextResultSet() error {
	if !r.atNextSet {
		err := r.advance()
		if !r.atNextSet {
			return err // There is no further result set.
		}
	}
	r.atNextSet = false

	var err error
	r.columns, err = r.inner.ColumnTypes()
	return err
}

func (r *guardedRows) Close() error {
	defer r.cancel()
	return r.inner.Close()
}

func (r *guardedRows) ColumnTypeDatabaseTypeName(i int) string {
	return r.columns[i].DatabaseTypeName()
}

func (r *guardedRows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].ScanType() }
func (r *guardedRows) ColumnTypeLength(i int) (int64, bool)  { return r.columns[i].Length() }
func (r *guardedRows) ColumnTypeNullable(i int) (bool, bool) { return r.columns[i].Nullable() }

func (r *guardedRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.columns[i].DecimalSize()
}
