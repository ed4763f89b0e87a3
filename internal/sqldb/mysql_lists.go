package sqldb

import (
	"context"
	"encoding/hex"
	"strconv"
	"strings"
)

// appendMySQLLiteral appends an int64, an IDs or a []byte to a statement.
//
// MySQL's statements carry their values as literals, because arguments cost a second round trip.
// A literal is a decimal number or hexadecimal bytes, so no text of a user's is ever part of the SQL.
func appendMySQLLiteral(text []byte, value any) []byte {
	switch v := value.(type) {
	case int64:
		return strconv.AppendInt(text, v, 10)
	case IDs:
		return v.appendTo(text)
	default:
		text = append(text, "x'"...)
		text = hex.AppendEncode(text, value.([]byte))
		return append(text, '\'')
	}
}

// Tuples returns the list's rows as MySQL literals, as in "(1,2),(3,4)". The list must not be empty.
func (l List) Tuples() string {
	var text []byte
	for i, row := range l.Rows {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, '(')
		for column, value := range row {
			if column > 0 {
				text = append(text, ',')
			}
			text = appendMySQLLiteral(text, value)
		}
		text = append(text, ')')
	}
	return string(text)
}

// Derived returns the list as a derived table for MySQL, as in "(SELECT 1 a,2 b UNION ALL SELECT 3,4)".
func (l List) Derived() string {
	text := []byte("(SELECT ")
	for i, row := range l.Rows {
		if i > 0 {
			text = append(text, " UNION ALL SELECT "...)
		}
		for column, value := range row {
			if column > 0 {
				text = append(text, ',')
			}
			text = appendMySQLLiteral(text, value)
			if i == 0 { // the first row names the columns
				text = append(text, ' ')
				text = append(text, l.Columns[column]...)
			}
		}
	}
	return string(append(text, ')'))
}

// JoinUnlocked returns a join for MySQL between a list's rows, called k, and the rows of a table, called t, that match
// them in the given columns. The join locks the table's rows, and skips those that another transaction has locked.
//
// A statement for many rows must never wait. While it waited for one row it would keep the rows that it had already
// locked, and it would go on waiting after its client had gone. The join goes by the primary key, because lists with
// IN or OR lock rows that they do not name.
func (db *DB) JoinUnlocked(table string, list List, columns ...string) string {
	join := db.SQL(` k STRAIGHT_JOIN ` + table + ` t FORCE INDEX (PRIMARY) ON ` + Matching("t", "k", columns))
	// The LIMIT keeps the inner query from being merged into the outer one.
	limit := " LIMIT " + strconv.Itoa(len(list.Rows))
	unlocked := "(SELECT k.* FROM " + list.Derived() + join + limit + " FOR UPDATE SKIP LOCKED)"
	return unlocked + join
}

func (mysql) deleteRows(ctx context.Context, db *DB, table string, rows List) (int64, error) {
	return db.Exec(ctx, "DELETE t FROM "+db.JoinUnlocked(table, rows, rows.Columns...))
}

// lookup uses IN with a list of tuples, which needs no temporary table. That is safe here, because a plain read takes no locks.
func (mysql) lookup(db *DB, lookup Lookup) (string, []any) {
	keyColumns := `(t.` + strings.Join(lookup.Keys.Columns, ", t.") + `)`
	head := db.SQL(`SELECT ` + lookup.Select + ` FROM ` + lookup.Table + ` t` + db.UseIndex(lookup.Index) +
		` WHERE ` + lookup.Where + ` AND ` + keyColumns + ` IN (`)
	return head + lookup.Keys.Tuples() + ")", nil
}

func (mysql) selectFromList(db *DB, head string, headArgs []any, list List) (string, []any) {
	return db.SQL(head) + list.Derived() + " c", headArgs
}

// keyAfter compares column by column, as in "(a > ? OR a = ? AND b > ?)". MySQL uses no index for a comparison of two rows.
func (e mysql) keyAfter(columns []string, key []any) (string, []any) {
	first := columns[0]
	if len(columns) == 1 {
		return first + " > ?", key
	}

	restCondition, restArgs := e.keyAfter(columns[1:], key[1:])
	condition := "(" + first + " > ? OR " + first + " = ? AND " + restCondition + ")"
	return condition, append([]any{key[0], key[0]}, restArgs...)
}
