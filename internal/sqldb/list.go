package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"strconv"
	"strings"
)

// A List is a small table of int64 and []byte values, to be sent with a statement.
// Each engine has its own way to send one, in the file that is named for the engine and ends in _lists.go.
type List struct {
	Columns []string
	Rows    [][]any
}

// ListOf returns a list that has a row for each item. columns is as in "a, b, c".
func ListOf[T any](items []T, columns string, row func(T) []any) List {
	list := List{
		Columns: strings.Split(columns, ", "),
		Rows:    make([][]any, len(items)),
	}
	for i, item := range items {
		list.Rows[i] = row(item)
	}
	return list
}

// BoolToInt returns a bool as it is stored.
func BoolToInt(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// NonNilBytes returns b, or an empty slice in place of nil, which would be sent as NULL.
func NonNilBytes(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

// DeleteRows deletes those rows of a table that match one of the list's rows in every column, and returns how many it deleted.
// It skips rows that another transaction has locked.
//
// The table is named as in a template. The list's columns must start with the table's primary key.
func (db *DB) DeleteRows(ctx context.Context, table string, rows List) (int64, error) {
	if len(rows.Rows) == 0 {
		return 0, nil
	}
	return db.deleteRows(ctx, db, table, rows)
}

// A Lookup reads those rows of a table that match one of a list's rows in every column.
// Its SQL is written as in a template, has no arguments, and calls the table t.
type Lookup struct {
	// Select is what stands between SELECT and FROM.
	Select string
	Table  string
	// Where, if set, is one more condition.
	Where string
	// Index is MySQL's name for the index that starts with the list's columns. The default is the primary key.
	Index string
	// Keys must not be empty, and must not repeat a row.
	Keys List
}

// Lookup returns the query for a lookup.
func (db *DB) Lookup(lookup Lookup) (query string, args []any) {
	lookup.Where = cmp.Or(lookup.Where, "true")
	lookup.Index = cmp.Or(lookup.Index, "PRIMARY")
	return db.lookup(db, lookup)
}

// LockingLookup is [DB.Lookup] for a transaction. The query locks the rows, and skips those that another transaction has locked.
func (db *DB) LockingLookup(lookup Lookup) (query string, args []any) {
	query, args = db.Lookup(lookup)
	if db.Engine == Postgres {
		return query + " FOR UPDATE OF t SKIP LOCKED", args
	}
	return query + " LIMIT " + strconv.Itoa(len(lookup.Keys.Rows)) + db.SkipLocked(), args
}

// Find runs a lookup, and returns what scan makes of each row.
func Find[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), lookup Lookup) ([]T, error) {
	query, args := db.Lookup(lookup)
	return Query(ctx, db, scan, query, args...)
}

// SelectFromList returns a query that selects from a list, which it calls c.
// selection is a template for what stands between SELECT and FROM, and args are that template's arguments.
func (db *DB) SelectFromList(list List, selection string, args ...any) (string, []any) {
	return db.selectFromList(db, "SELECT "+selection+" FROM ", args, list)
}

// KeyAfter returns a template for the condition that some columns come after a key in their order, and the template's arguments.
func (db *DB) KeyAfter(columns []string, key ...any) (string, []any) {
	return db.keyAfter(columns, key)
}

// SkipLocked returns the clause with which a query in a transaction locks its rows, and skips those that another
// transaction has locked. SQLite has one writer at a time, and needs no such clause.
func (db *DB) SkipLocked() string {
	if db.Engine == SQLite {
		return ""
	}
	return " FOR UPDATE SKIP LOCKED"
}

// UseIndex returns a hint that follows a table's name. Without the hint,
// MySQL may read all the rows that share a shorter prefix of another index. The other engines need none.
func (db *DB) UseIndex(name string) string {
	if db.Engine != MySQL {
		return ""
	}
	return " FORCE INDEX (" + name + ")"
}

// Matching returns the condition that two tables agree in some columns, as in "a.x = b.x AND a.y = b.y".
func Matching(left, right string, columns []string) string {
	terms := make([]string, len(columns))
	for i, column := range columns {
		terms[i] = left + "." + column + " = " + right + "." + column
	}
	return strings.Join(terms, " AND ")
}

// keyAfterByRowComparison implements keyAfter for the engines on which a comparison of two rows can use an index.
func keyAfterByRowComparison(columns []string, key []any) (string, []any) {
	return "(" + strings.Join(columns, ", ") + ") > " + placeholderTuple(len(key)), key
}

// placeholderTuple returns a row of count placeholders, as in "(?, ?, ?)".
func placeholderTuple(count int) string { return "(" + repeatJoined("?", count) + ")" }

// repeatJoined returns count copies of item, with commas between them. count must be at least 1.
func repeatJoined(item string, count int) string { return strings.Repeat(item+", ", count-1) + item }
