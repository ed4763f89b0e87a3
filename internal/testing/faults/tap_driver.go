package faults

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"regexp"
	"slices"
)

// This file has the wrappers by which a Tap sees what a connection, a transaction and a prepared statement do.

// fullConn is what a Tap needs of the real driver's connections.
type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
}

type tapConn struct {
	fullConn
	tap *Tap
	// tx is the open transaction, if there is one.
	tx *tapTx
	// cut is set once a hook has reported ErrCut. The connection then counts as broken, as a real one would be.
	cut bool
}

// writePattern matches the statements that can change rows. On Postgres, dblock renews and releases by selecting from a function.
var writePattern = regexp.MustCompile(
	`^\s*(INSERT|UPDATE|DELETE|WITH|CREATE|ALTER|DROP)|^SELECT \* FROM \(SELECT \* FROM \S*(extend|release)"`)

// runStatement sends one statement through the tap's hook, and counts it.
func (c *tapConn) runStatement(query string, args []driver.NamedValue, run func() error) error {
	isWrite := writePattern.MatchString(query)
	inTransaction := c.tx != nil
	if isWrite && inTransaction {
		c.tx.writes += "; " + query
	}

	err := c.tap.runThroughHook(Statement{SQL: query, Args: args, Commits: isWrite && !inTransaction, Run: run})
	if errors.Is(err, ErrCut) {
		c.cut = true
	}

	// After ErrSkip, database/sql prepares the statement and sends it again. It is counted then.
	if !errors.Is(err, driver.ErrSkip) {
		c.tap.Statements.Add(1)
		if isWrite {
			c.tap.Writes.Add(1)
		}
	}
	return err
}

func (c *tapConn) exec(query string, args []driver.NamedValue, run func() (driver.Result, error)) (driver.Result, error) {
	var result driver.Result
	err := c.runStatement(query, args, func() error {
		var err error
		result, err = run()
		return err
	})
	return result, err
}

// query reads all of the rows before it returns, so that a hook sees the statement's end.
func (c *tapConn) query(query string, args []driver.NamedValue, run func() (driver.Rows, error)) (driver.Rows, error) {
	buffered := &bufferedRows{}
	err := c.runStatement(query, args, func() error {
		rows, err := run()
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		return c.readAll(rows, buffered)
	})
	return buffered, err
}

func (c *tapConn) readAll(rows driver.Rows, into *bufferedRows) error {
	into.columns = rows.Columns()
	for {
		row := make([]driver.Value, len(into.columns))
		err := rows.Next(row)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}

		// The driver may use the same memory for the next row.
		for i, value := range row {
			if data, ok := value.([]byte); ok {
				row[i] = slices.Clone(data)
			}
		}
		into.rows = append(into.rows, row)
		c.tap.Rows.Add(1)
	}
}

func (c *tapConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(query, args, func() (driver.Result, error) { return c.fullConn.ExecContext(ctx, query, args) })
}

func (c *tapConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(query, args, func() (driver.Rows, error) { return c.fullConn.QueryContext(ctx, query, args) })
}

func (c *tapConn) IsValid() bool {
	if c.cut {
		return false
	}
	if validator, ok := c.fullConn.(driver.Validator); ok {
		return validator.IsValid()
	}
	return true
}

func (c *tapConn) Ping(ctx context.Context) error {
	if c.cut {
		return driver.ErrBadConn
	}
	return c.fullConn.Ping(ctx)
}

func (c *tapConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := c.fullConn.PrepareContext(ctx, query)
	return &tapStmt{Stmt: inner, conn: c, query: query}, err
}

func (c *tapConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	inner, err := c.fullConn.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	c.tx = &tapTx{inner: inner, conn: c}
	return c.tx, nil
}

type tapTx struct {
	inner driver.Tx
	conn  *tapConn
	// writes has the text of each write so far, after a semicolon.
	writes string
}

func (t *tapTx) Commit() error {
	t.conn.tx = nil

	sent := false
	err := t.conn.tap.runThroughHook(Statement{
		SQL:     "COMMIT" + t.writes,
		Commits: t.writes != "",
		Run: func() error {
			sent = true
			return t.inner.Commit()
		},
	})

	// If the hook has dropped the commit, the real transaction is still open.
	if !sent {
		_ = t.inner.Rollback()
	}
	return err
}

func (t *tapTx) Rollback() error {
	t.conn.tx = nil
	return t.inner.Rollback()
}

type tapStmt struct {
	driver.Stmt
	conn  *tapConn
	query string
}

func (s *tapStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(s.query, args, func() (driver.Result, error) { return s.Stmt.(driver.StmtExecContext).ExecContext(ctx, args) })
}

func (s *tapStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(s.query, args, func() (driver.Rows, error) { return s.Stmt.(driver.StmtQueryContext).QueryContext(ctx, args) })
}

// bufferedRows are the rows of a query that has ended.
type bufferedRows struct {
	columns []string
	rows    [][]driver.Value
}

func (r *bufferedRows) Columns() []string { return r.columns }

func (r *bufferedRows) Close() error { return nil }

func (r *bufferedRows) Next(dest []driver.Value) error {
	if len(r.rows) == 0 {
		return io.EOF
	}
	copy(dest, r.rows[0])
	r.rows = r.rows[1:]
	return nil
}
