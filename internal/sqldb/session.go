package sqldb

import (
	"context"
	"database/sql"
)

// A Session runs statements on one connection, or in one transaction.
type Session struct {
	db   *DB
	ctx  context.Context
	conn *sql.Conn
	// reserved is set if conn is the reserved connection.
	reserved bool
	tx       *sql.Tx
	// level is that of a transaction that it is to begin.
	level sql.IsolationLevel
	// prepared has the statements to use for some queries. With no conn, it has them for all.
	prepared map[string]*sql.Stmt
	wrote    bool
}

type runner interface {
	Execer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// next returns where the next statement runs, and its context.
func (s *Session) next() (runner, context.Context) {
	if s.tx == nil {
		return s.conn, s.ctx
	}
	ctx := s.ctx
	if s.db.file != nil && ctx.Done() != nil {
		// Only a transaction's first statement can wait for the file, and watching a context is costly.
		s.ctx = context.WithoutCancel(ctx)
	}
	return s.tx, ctx
}

// Tx returns the session's transaction, for a user's function to write in.
func (s *Session) Tx() *sql.Tx { return s.tx }

// Result runs a statement.
func (s *Session) Result(query string, args ...any) (result sql.Result, err error) {
	if on, ctx := s.next(); s.prepared[query] != nil {
		result, err = s.prepared[query].ExecContext(ctx, args...)
	} else {
		err = s.db.send(ctx, s.db, query, args, func(query string, args []any) (err error) {
			result, err = on.ExecContext(ctx, query, args...)
			return err
		})
	}
	s.wrote = s.wrote || err == nil
	return result, s.outcome(err)
}

// outcome classifies the end of a statement that may have committed. A driver cancels one whose context has ended.
// If Postgres was then waiting for a standby, it stops waiting and reports success, though a failover would undo it.
func (s *Session) outcome(err error) error {
	if err == nil && s.db.Engine == Postgres {
		err = s.ctx.Err()
	}
	return s.db.Classify(err)
}

// Exec runs a statement, and returns the number of rows that it changed.
func (s *Session) Exec(query string, args ...any) (int64, error) {
	return Affected(s.Result(query, args...))
}

// Insert carries out an insertion.
func (s *Session) Insert(in Insertion) error {
	for query, args := range s.db.Insert(in) {
		if _, err := s.Exec(query, args...); err != nil {
			return err
		}
	}
	return nil
}

// All runs a query, and returns its rows as scan makes them.
func All[T any](s *Session, scan func(*sql.Rows) (T, error), query string, args ...any) (out []T, err error) {
	err = s.Each(query, args, func(rows *sql.Rows) error {
		value, err := scan(rows)
		out = append(out, value)
		return err
	})
	return out, err
}

// Each runs a query, and calls scan for every row.
func (s *Session) Each(query string, args []any, scan func(*sql.Rows) error) (err error) {
	var rows *sql.Rows
	if on, ctx := s.next(); s.prepared[query] != nil {
		rows, err = s.prepared[query].QueryContext(ctx, args...)
	} else {
		err = s.db.send(ctx, s.db, query, args, func(query string, args []any) (err error) {
			rows, err = on.QueryContext(ctx, query, args...) //nolint:rowserrcheck // it is checked below
			return err
		})
	}
	if err != nil {
		return s.db.Classify(err)
	}
	defer func() { _ = rows.Close() }()
	// The rows are read to their end, which is where a commit's error arrives.
	for rows.Next() {
		if err := scan(rows); err != nil {
			return s.db.Classify(err)
		}
	}
	return s.outcome(rows.Err())
}

// Row runs a query that returns at most one row, and reports whether it did.
func (s *Session) Row(query string, args []any, into ...any) (found bool, err error) {
	err = s.Each(query, args, func(rows *sql.Rows) error {
		found = true
		return rows.Scan(into...)
	})
	return found, err
}

// Affected returns the number of rows that a statement changed.
func Affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
