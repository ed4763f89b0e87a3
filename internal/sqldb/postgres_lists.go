package sqldb

import (
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// Arrays returns one argument for each of the list's columns. Each is the literal
// of a Postgres array, as in "{1,2,3}", which every driver can send. The list must not be empty.
func (l List) Arrays() []any {
	args := make([]any, len(l.Rows[0]))
	var buffer []byte
	for column := range args {
		buffer = l.appendArray(buffer[:0], column)
		args[column] = string(buffer)
	}
	return args
}

// appendArray appends one of the list's columns to text, as the literal of a Postgres array.
func (l List) appendArray(text []byte, column int) []byte {
	text = append(text, '{')
	for i, row := range l.Rows {
		if i > 0 {
			text = append(text, ',')
		}
		switch value := row[column].(type) {
		case int64:
			text = strconv.AppendInt(text, value, 10)
		case []byte:
			text = append(text, `\\x`...)
			text = hex.AppendEncode(text, value)
		}
	}
	return append(text, '}')
}

// Unnest returns a template for Postgres that has the list as a table called c, and the template's arguments.
func (l List) Unnest() (source string, args []any) {
	placeholders := make([]string, len(l.Columns))
	for i, value := range l.Rows[0] {
		if _, ok := value.(int64); ok {
			placeholders[i] = "?::bigint[]"
		} else {
			placeholders[i] = "?::bytea[]"
		}
	}
	source = "unnest(" + strings.Join(placeholders, ", ") + ") c(" + strings.Join(l.Columns, ", ") + ")"
	return source, l.Arrays()
}

// deleteRows first finds and locks each row by its key, and then deletes the rows by their physical addresses.
func (postgres) deleteRows(ctx context.Context, db *DB, table string, rows List) (int64, error) {
	source, args := rows.Unnest()
	query := db.SQL(`DELETE FROM ` + table + ` WHERE ctid = ANY (ARRAY (SELECT found.ctid FROM ` + source + `,
		LATERAL (SELECT ctid FROM ` + table + ` t WHERE ` + Matching("t", "c", rows.Columns) + ` FOR UPDATE SKIP LOCKED) found))`)
	return db.Exec(ctx, query, args...)
}

// lookup uses a plain join. A plan that was cached while the table was tiny then
// scans the table once, whereas with a lateral join it would scan the table for each key.
func (postgres) lookup(db *DB, lookup Lookup) (string, []any) {
	source, args := lookup.Keys.Unnest()
	query := db.SQL(`SELECT ` + lookup.Select + ` FROM ` + source +
		` JOIN ` + lookup.Table + ` t ON ` + Matching("t", "c", lookup.Keys.Columns) + ` WHERE ` + lookup.Where)
	return query, args
}

func (postgres) selectFromList(db *DB, head string, headArgs []any, list List) (string, []any) {
	source, arrays := list.Unnest()
	return db.SQL(head + source), slices.Concat(headArgs, arrays)
}

func (postgres) keyAfter(columns []string, key []any) (string, []any) {
	return keyAfterByRowComparison(columns, key)
}
