package testdb

import (
	"fmt"
	"strings"
)

// Numbers returns a table, with the alias "numbers", whose column i goes from 0 up to but not including 10^digits.
func Numbers(digits int) string {
	const digit = `(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4` +
		` UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)`
	number := "0"
	from := "(SELECT 1) one"
	for i := range digits {
		number = fmt.Sprintf("(%s) * 10 + t%d.d", number, i)
		from = fmt.Sprintf("%s, %s t%d", from, digit, i)
	}
	return "(SELECT " + number + " AS i FROM " + from + ") numbers"
}

// Bytes returns SQL for an expression's text, as bytes.
func (e Engine) Bytes(expression string) string {
	switch e {
	case SQLite:
		return "CAST(" + expression + " AS BLOB)"
	case Postgres:
		return "convert_to(CAST(" + expression + " AS text), 'UTF8')"
	default:
		return "CAST(" + expression + " AS BINARY)"
	}
}

// Analyze returns a statement that refreshes the planner's statistics, for at least the given tables.
func (e Engine) Analyze(tables ...string) string {
	if e == SQLite || e == Postgres {
		return "ANALYZE"
	}
	return "ANALYZE TABLE " + strings.Join(tables, ", ")
}

// InsertRuns returns a statement that adds 10^digits runs which succeeded long ago, and are to be kept.
// If job is empty, the rows are idempotency keys.
func (e Engine) InsertRuns(prefix, job string, digits int) string {
	run := e.Bytes("i")
	space := "0"
	name := e.Bytes("'" + job + "'")
	if job == "" {
		space = "1"
		name = run
	}
	return fmt.Sprintf(`INSERT INTO %[1]sruns (space, name, run, state, fence, attempts, failures, crashes, at_most_once,
			scheduled, started, finished, expires, owner, failure, request, result)
		SELECT %[2]s, %[3]s, %[4]s, 4, i + 1, 1, 0, 0, 0,
			i + 1, i + 1, i + 1, 7000000000000000 + i, %[5]s, %[5]s, %[5]s, %[5]s
		FROM %[6]s`, prefix, space, name, run, e.Bytes("'-'"), Numbers(digits))
}
