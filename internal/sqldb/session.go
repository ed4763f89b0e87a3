package sqldb

import (
	"context"
	"database/sql"
)

// A Session runs statements on one connection, or in one transaction. Every error that it returns has a [Kind].
type Session struct {
	db  *DB
	ctx context.Context

	// conn is nil if the session runs nothing but prepared statements, for which database/sql chooses the connection.
	conn           *sql.Conn
	onReservedConn bool
	// tx is nil outside a transaction.
	tx *sql.Tx
	// prepared has the statements to use in place of some queries. If conn is nil, it has one for every query.
	prepared map[string]*sql.Stmt

	// wrote is set once a statement other than a query has succeeded.
	wrote bool
}

// A connOrTx is a *sql.Conn or a *sql.Tx.
type connOrTx interface {
	Execer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// startStatement returns where the session's next statement is to run, and the context for that statement.
func (s *Session) startStatement() (connOrTx, context.Context) {
	if s.tx == nil {
		return s.conn, s.ctx
	}

	ctx := s.ctx
	if s.db.sqliteFile != nil && ctx.Done() != nil {
		// Watching a context is costly on SQLite, and only a transaction's first statement
		// can wait for the file. Later statements therefore get a context that never ends.
		s.ctx = context.WithoutCancel(ctx)
	}
	return s.tx, ctx
}

// classifyOutcome classifies the end of a statement that may have committed.
//
// A driver cancels a statement whose context has ended. If Postgres was then waiting for a standby, it stops waiting
// and reports success, though a failover would undo the commit. Such a success therefore counts as an error.
func (s *Session) classifyOutcome(err error) error {
	if err == nil && s.db.Engine == Postgres {
		err = s.ctx.Err()
	}
	return s.db.Classify(err)
}

// Tx returns the session's transaction, for a user's function to write in.
func (s *Session) Tx() *sql.Tx { return s.tx }

// Result runs a statement, and returns the driver's result.
func (s *Session) Result(query string, args ...any) (sql.Result, error) {
	result, err := s.sendExec(query, args)
	if err == nil {
		s.wrote = true
	}
	return result, s.classifyOutcome(err)
}

// Exec runs a statement, and returns the number of rows that it changed.
func (s *Session) Exec(query string, args ...any) (int64, error) {
	return Affected(s.Result(query, args...))
}

// Insert carries out an insertion.
func (s *Session) Insert(insertion Insertion) error {
	for query, args := range s.db.Insert(insertion) {
		if _, err := s.Exec(query, args...); err != nil {
			return err
		}
	}
	return nil
}

// Each runs a query, and calls scan for every row.
func (s *Session) Each(query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := s.sendQuery(query, args)
	if err != nil {
		return s.db.Classify(err)
	}
	defer func() { _ = rows.Close() }()

	// The query may write. An error of its commit arrives after the last row, so the rows are read to their end.
	for rows.Next() {
		if err := scan(rows); err != nil {
			return s.db.Classify(err)
		}
	}
	return s.classifyOutcome(rows.Err())
}

// Row runs a query that returns at most one row, scans that row, and reports whether there was one.
func (s *Session) Row(query string, args []any, into ...any) (found bool, err error) {
	err = s.Each(query, args, func(rows *sql.Rows) error {
		found = true
		return rows.Scan(into...)
	})
	return found, err
}

// All runs a query in a session, and returns what scan makes of each row.
func All[T any](s *Session, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	var values []T
	err := s.Each(query, args, func(rows *sql.Rows) error {
		value, err := scan(rows)
		values = append(values, value)
		return err
	})
	return values, err
}

// sendExec hands a statement to the driver, and returns the driver's error unclassified.
func (s *Session) sendExec(query string, args []any) (sql.Result, error) {
	target, ctx := s.startStatement()
	stmt := s.prepared[query]
	if stmt != nil {
		return stmt.ExecContext(ctx, args...)
	}

	var result sql.Result
	err := s.db.send(ctx, s.db, query, args, func(query string, args []any) (err error) {
		result, err = target.ExecContext(ctx, query, args...)
		return err
	})
	return result, err
}

// sendQuery hands a query to the driver, and returns the driver's error unclassified.
func (s *Session) sendQuery(query string, args []any) (*sql.Rows, error) {
	target, ctx := s.startStatement()
	stmt := s.prepared[query]
	if stmt != nil {
		return stmt.QueryContext(ctx, args...)
	}

	var rows *sql.Rows
	err := s.db.send(ctx, s.db, query, args, func(query string, args []any) (err error) {
		rows, err = target.QueryContext(ctx, query, args...) //nolint:rowserrcheck // the caller reads the rows, and checks them
		return err
	})
	return rows, err
}

// Affected returns the number of rows that a statement changed, or the statement's error.
func Affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// RequireTransaction is for a session whose transaction a user's function may have ended with a statement, such as DDL
// on MySQL. If it returns nil, the session's next statements commit together rather than one by one.
//
// It cannot tell behind a wrapper that prepares every statement on MySQL, and then returns nil.
func (s *Session) RequireTransaction() error {
	_, err := s.Exec(`SAVEPOINT dblock_probe`)
	switch {
	case mysqlErrorNumber(err) == mysqlCannotPrepare:
		return nil
	case err != nil || s.db.Engine == SQLite: // SQLite has begun a transaction if there was none, and Postgres has failed
		return err
	}
	// Outside a transaction, MySQL forgets a savepoint at once.
	_, err = s.Exec(`RELEASE SAVEPOINT dblock_probe`)
	return err
}

// SessionIn returns a session in a transaction that somebody else will end.
func (db *DB) SessionIn(ctx context.Context, tx *sql.Tx) *Session {
	return &Session{db: db, ctx: ctx, tx: tx}
}
