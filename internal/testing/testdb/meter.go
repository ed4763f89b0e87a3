package testdb

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"
)

// A Meter is a pool of one connection, and counts what the database reads for it.
type Meter struct {
	*sql.DB
	t      testing.TB
	engine Engine
}

// Meter returns a new Meter. It skips the test on a Postgres that cannot flush its statistics on request.
func (d Database) Meter(t testing.TB) Meter {
	meter := Meter{DB: d.Open(t), t: t, engine: d.Engine}
	meter.SetMaxOpenConns(1)
	meter.SetConnMaxIdleTime(0)
	if d.Engine == Postgres && meter.number(`SELECT current_setting('server_version_num')::int`) < 150000 {
		t.Skip("this Postgres reports its statistics late")
	}
	return meter
}

// Cost returns how much was read while do ran: rows, or on SQLite pages.
// On Postgres that includes the reads of other connections to the database.
func (m Meter) Cost(do func()) int64 {
	before := m.readSoFar()
	do()
	return m.readSoFar() - before
}

func (m Meter) readSoFar() int64 {
	switch m.engine {
	case SQLite:
		return m.sqlitePages()
	case Postgres:
		return m.postgresRows()
	default:
		return m.mysqlRows()
	}
}

func (m Meter) sqlitePages() int64 {
	conn, err := m.Conn(context.Background())
	require.NoError(m.t, err)
	defer func() { _ = conn.Close() }()

	var total int64
	for _, counter := range []sqlite.DBStatusOp{sqlite.DBStatusCacheHit, sqlite.DBStatusCacheMiss} {
		require.NoError(m.t, conn.Raw(func(driverConn any) error {
			pages, _, err := driverConn.(sqlite.DBStatus).Status(counter, false)
			total += int64(pages)
			return err
		}))
	}
	return total
}

func (m Meter) postgresRows() int64 {
	m.number(`SELECT 1 FROM pg_stat_force_next_flush()`)
	return m.number(`SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
		+ (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)`)
}

func (m Meter) mysqlRows() int64 {
	const query = `SHOW SESSION STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name = 'Handler_icp_attempts'`
	rows, err := m.QueryContext(context.Background(), query)
	require.NoError(m.t, err)
	defer func() { _ = rows.Close() }()

	var total int64
	for rows.Next() {
		var count int64
		require.NoError(m.t, rows.Scan(new(string), &count))
		total += count
	}
	require.NoError(m.t, rows.Err())
	return total
}

func (m Meter) number(query string) int64 {
	var number int64
	require.NoError(m.t, m.QueryRowContext(context.Background(), query).Scan(&number))
	return number
}
