package dialect

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// MySQL's lock statements carry their values as literals, because arguments
// cost a second round trip. A literal is a decimal number or hexadecimal bytes,
// so no text of a user's is ever part of the SQL.

func appendLiteral(sql []byte, value any) []byte {
	if n, ok := value.(int64); ok {
		return strconv.AppendInt(sql, n, 10)
	}
	return append(hex.AppendEncode(append(sql, "x'"...), value.([]byte)), '\'')
}

// fill replaces each ? in query with the next value.
func fill(query string, values ...any) string {
	sql := make([]byte, 0, len(query)+32*len(values))
	for _, value := range values {
		before, after, _ := strings.Cut(query, "?")
		sql, query = appendLiteral(append(sql, before...), value), after
	}
	return string(append(sql, query...))
}

// tuples returns "(1, 2), (3, 4)".
func (l list) tuples() string {
	row := tuple(len(l.rows[0]))
	out := make([]string, len(l.rows))
	for i, values := range l.rows {
		out[i] = fill(row, values...)
	}
	return strings.Join(out, ", ")
}

// derived returns l as a derived table.
func (l list) derived() string {
	sql := []byte("(SELECT ")
	for i, row := range l.rows {
		if i > 0 {
			sql = append(sql, " UNION ALL SELECT "...)
		}
		for column, value := range row {
			if column > 0 {
				sql = append(sql, ',')
			}
			if sql = appendLiteral(sql, value); i == 0 {
				sql = append(append(sql, ' '), l.columns[column]...)
			}
		}
	}
	return string(append(sql, ')'))
}

// unlocked joins k, the listed rows that no other transaction has locked, to
// their rows t in table. Those must match in the columns named.
//
// A statement that waits for one row keeps the rows it has already locked, and
// goes on waiting after its client has gone. So a group must never wait. And it
// joins to the primary key, because IN and OR lists lock rows they do not name.
func (s *session) unlocked(table string, l list, columns ...string) string {
	join := s.sql(` k STRAIGHT_JOIN ` + table + ` t FORCE INDEX (PRIMARY) ON ` + matching("t", "k", columns))
	// The LIMIT keeps the inner query from being merged into the outer one.
	return "(SELECT k.* FROM " + l.derived() + join + " LIMIT " + strconv.Itoa(len(l.rows)) + " FOR UPDATE SKIP LOCKED)" + join
}

func mysqlPurge(s *session, table string, rows list) (int64, error) {
	return s.exec("DELETE t FROM " + s.unlocked(table, rows, rows.columns...))
}
