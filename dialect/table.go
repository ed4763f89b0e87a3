package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A tableSyntax is how one engine writes a compare-and-swap on an application's own table.
type tableSyntax struct {
	engine sqldb.Engine
	// placeholder returns the placeholder of argument n, counting from 1. The statement is not written
	// with question marks and then rebound, since that would also rewrite a question mark in an identifier.
	placeholder func(n int) string
	// readNewest ends a query that must see the newest row, rather than the transaction's snapshot.
	readNewest string
}

func questionMark(int) string { return "?" }

// changeRow applies a change. If no row has the change's key and version, it gives ErrNotFound or ErrConflict.
func (s tableSyntax) changeRow(ctx context.Context, db storage.Querier, change storage.Change) error {
	statement, args := s.changeStatement(change)
	changed, err := sqldb.Affected(db.ExecContext(ctx, statement, args...))
	switch {
	case err != nil:
		return s.classify(err)
	case changed == 1:
		return nil
	case changed > 1:
		return errs.Invalid("column %q is not a unique key of %q: %d rows were changed", change.KeyColumn, change.Table, changed)
	}
	return s.explainRefusal(ctx, db, change)
}

// changeStatement returns the UPDATE or the DELETE for a change.
func (s tableSyntax) changeStatement(change storage.Change) (statement string, args []any) {
	bind := func(value any) string {
		args = append(args, value)
		return s.placeholder(len(args))
	}
	quote := s.engine.Quote

	if change.Delete {
		statement = "DELETE FROM " + s.table(change)
	} else {
		statement = "UPDATE " + s.table(change) + " SET "
		for _, column := range slices.Sorted(maps.Keys(change.Set)) {
			statement += quote(column) + " = " + bind(change.Set[column]) + ", "
		}
		statement += quote(change.VersionColumn) + " = " + s.version(change) + " + 1"
	}
	statement += " WHERE " + quote(change.KeyColumn) + " = " + bind(change.Key)
	statement += " AND " + s.version(change) + " = " + bind(change.Version)
	return statement, args
}

// explainRefusal reads the row that a change did not match, and returns the error that says why.
func (s tableSyntax) explainRefusal(ctx context.Context, db storage.Querier, change storage.Change) error {
	query := "SELECT " + s.version(change) + " FROM " + s.table(change) +
		" WHERE " + s.engine.Quote(change.KeyColumn) + " = " + s.placeholder(1) + s.readNewest
	var version int64
	err := db.QueryRowContext(ctx, query, change.Key).Scan(&version)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return fmt.Errorf("%w: no such row in %q", errs.ErrNotFound, change.Table)
	case err != nil:
		return sqldb.NothingWritten(s.classify(err))
	}
	return fmt.Errorf("%w: the row in %q is at version %d, not %d", errs.ErrConflict, change.Table, version, change.Version)
}

// table returns the quoted name of the change's table, with its schema if it has one.
func (s tableSyntax) table(change storage.Change) string {
	parts := strings.Split(change.Table, ".")
	for i, part := range parts {
		parts[i] = s.engine.Quote(part)
	}
	return strings.Join(parts, ".")
}

// version returns the expression for a row's version. A column that was added to a table is NULL in the old rows.
func (s tableSyntax) version(change storage.Change) string {
	return "COALESCE(" + s.engine.Quote(change.VersionColumn) + ", 0)"
}

// classify gives an error its kind, but keeps an application's missing table from being taken for one of dblock's.
func (s tableSyntax) classify(err error) error {
	classified := s.engine.Classify(err)
	if errors.Is(classified, errs.ErrSchema) {
		return err
	}
	return classified
}
