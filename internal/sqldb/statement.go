package sqldb

import (
	"context"
	"database/sql"
)

// Exec runs one statement, which commits by itself, and returns the number of rows that it changed.
func (db *DB) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if err := db.CheckMayWrite(ctx); err != nil {
		return 0, err
	}

	var changed int64
	exec := func(s *Session) (err error) {
		changed, err = s.Exec(query, args...)
		return err
	}

	var err error
	if db.sqliteFile != nil {
		err = db.sqliteFile.transact(ctx, exec, nil)
	} else {
		err = db.withSession(ctx, exec)
	}
	return changed, err
}

// RunStatements runs fn on one connection to a server. There is no transaction: each statement commits by itself.
//
// If one statement has written and a later one does not reach the database, fn as a whole has partly applied.
// The error's kind is then [Unknown].
func (db *DB) RunStatements(ctx context.Context, fn func(*Session) error) error {
	return db.withSession(ctx, func(s *Session) error {
		err := fn(s)
		if s.wrote && KindOf(err) == Unreached {
			return WithKind(Unknown, err)
		}
		return err
	})
}

// Query runs one query, and returns what scan makes of each row.
func Query[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	var values []T
	read := func(s *Session) (err error) {
		values, err = All(s, scan, query, args...)
		return err
	}

	var err error
	if db.sqliteFile != nil {
		err = db.sqliteFile.withSession(ctx, read)
	} else {
		err = db.withSession(ctx, read)
	}
	return values, err
}

// First is [Query] for at most one row. If there is no row, it returns the zero value.
func First[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), query string, args ...any) (T, error) {
	values, err := Query(ctx, db, scan, query, args...)
	if err != nil || len(values) == 0 {
		var zero T
		return zero, err
	}
	return values[0], nil
}

// Scalar scans a row of one column.
func Scalar[T any](rows *sql.Rows) (T, error) {
	var value T
	err := rows.Scan(&value)
	return value, err
}
