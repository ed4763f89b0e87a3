package testdb

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"
)

// Numbers returns a table, with the alias "numbers", whose column i goes from 0 up to but not including 10^digits.
func Numbers(digits int) string {
	const digit = `(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)`
	number, from := "0", "(SELECT 1) one"
	for i := range digits {
		number, from = fmt.Sprintf("(%s) * 10 + t%d.d", number, i), fmt.Sprintf("%s, %s t%d", from, digit, i)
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

// InsertRuns returns a statement that adds 10^digits runs which succeeded long ago, and are to be kept. With no job, they are idempotency keys.
func (e Engine) InsertRuns(prefix, job string, digits int) string {
	space, name, run, none := "0", e.Bytes("'"+job+"'"), e.Bytes("i"), e.Bytes("'-'")
	if job == "" {
		space, name = "1", run
	}
	return `INSERT INTO ` + prefix + `runs (space, name, run, state, fence, attempts, failures, crashes, at_most_once, scheduled, started, finished, expires,
		owner, failure, request, result) SELECT ` + strings.Join([]string{space, name, run, "4, i + 1, 1, 0, 0, 0, i + 1, i + 1, i + 1, 7000000000000000 + i", none, none, none, none}, ", ") +
		` FROM ` + Numbers(digits)
}

// A Meter is a pool of one connection, and counts what the database reads for it.
type Meter struct {
	*sql.DB
	t      testing.TB
	engine Engine
}

// Meter returns one. It skips the test on a Postgres that cannot say at once.
func (d Database) Meter(t testing.TB) Meter {
	m := Meter{d.Open(t), t, d.Engine}
	m.SetMaxOpenConns(1)
	m.SetConnMaxIdleTime(0)
	if d.Engine == Postgres && m.number(`SELECT current_setting('server_version_num')::int`) < 150000 {
		t.Skip("this Postgres reports its statistics late")
	}
	return m
}

func (m Meter) number(query string) (n int64) {
	require.NoError(m.t, m.QueryRowContext(context.Background(), query).Scan(&n))
	return n
}

// Cost returns how much was read while do ran: rows, or on SQLite pages. On Postgres that includes other connections to the database.
func (m Meter) Cost(do func()) int64 {
	before := m.total()
	do()
	return m.total() - before
}

func (m Meter) total() (n int64) {
	ctx := context.Background()
	switch m.engine {
	case SQLite:
		conn, err := m.Conn(ctx)
		require.NoError(m.t, err)
		defer func() { _ = conn.Close() }()
		for _, counter := range []sqlite.DBStatusOp{sqlite.DBStatusCacheHit, sqlite.DBStatusCacheMiss} {
			require.NoError(m.t, conn.Raw(func(c any) error {
				pages, _, err := c.(sqlite.DBStatus).Status(counter, false)
				n += int64(pages)
				return err
			}))
		}
	case Postgres:
		m.number(`SELECT 1 FROM pg_stat_force_next_flush()`)
		n = m.number(`SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)`)
	default:
		rows, err := m.QueryContext(ctx, `SHOW SESSION STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name = 'Handler_icp_attempts'`)
		require.NoError(m.t, err)
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			var count int64
			require.NoError(m.t, rows.Scan(new(string), &count))
			n += count
		}
		require.NoError(m.t, rows.Err())
	}
	return n
}
