package store

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// postgres has no index hints. Its migrations steer the planner instead: only the primary key has the bare column seq,
// and the other indexes have an expression, so that the planner cannot take one index for another.
type postgres struct{}

// These lock a queue's row without writing it, since under an old snapshot every version of the row would stay.
//
// Postgres lets a new sharer of a row pass those who wait for it, so a busy fleet would keep an exclusive
// transaction out for ever. An advisory lock is taken first, only because its waiters go in order.
const (
	pgShareQueue = `SELECT turns FROM {queues} WHERE id = ? AND (SELECT pg_advisory_xact_lock_shared(?)) IS NOT NULL FOR SHARE`
	pgOwnQueue   = `SELECT turns FROM {queues} WHERE id = ? AND (SELECT pg_advisory_xact_lock(?)) IS NOT NULL FOR NO KEY UPDATE`
)

// sharersPerGap is about how many shared transactions come between two that take the lock exclusively. An older release
// waits for the row with no advisory lock, and gets it in the gap that such a transaction makes. When it stops, it waits
// only two seconds. Sharers leave no gap of their own only if there are hundreds a second, and that makes several.
const sharersPerGap = 32

func (postgres) lockQueue(t Tx) (queueRow, error) {
	template := pgOwnQueue
	if t.mode == Shared && rand.IntN(sharersPerGap) != 0 {
		template = pgShareQueue
	}
	// The key is a hash, so that it is none of the application's, and none of another store's.
	advisoryKey := QueueID(t.store.SQL(`{queues}`), strconv.FormatInt(t.queue, 10))
	return t.lockByReading(template, t.queue, advisoryKey)
}

func (postgres) keepsDeadEntries() bool { return true }

const (
	pgServer = `CAST(date_part('epoch', pg_postmaster_start_time()) * 1e6 AS bigint)`

	// pgWriters goes by the lock that a statement takes on a table before it writes, and that lasts until its transaction ends.
	// Transaction ids would not do, since an insert draws its seq before it has one. A prepared transaction has no pid.
	pgWriters = `SELECT ` + pgServer + ` AS server, COALESCE(string_agg(virtualtransaction, ' '), '') AS ids,
			COUNT(*) > COUNT(pid) AS any_prepared
		FROM pg_locks WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = convert_from(?, 'UTF8')::regclass
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
)

func (postgres) inflowWriters(ctx context.Context, s *Store) (*writers, error) {
	scan := func(rows *sql.Rows) (*writers, error) {
		var found writers
		var ids string
		err := rows.Scan(&found.server, &ids, &found.anyPrepared)
		found.ids = strings.Fields(ids)
		return &found, err
	}
	return sqldb.First(ctx, s.db, scan, s.SQL(pgWriters), []byte(s.SQL(`{inflow}`)))
}

func (postgres) floorOnServer() string {
	return `(SELECT CASE WHEN ` + pgServer + ` = ? THEN ?::bigint ELSE 0 END)`
}

func (postgres) wantedKey() string { return "c.wanted" }

func (postgres) noReadAhead() string { return "" }

func (postgres) indexedSeq() string { return "seq + 0" }

func (postgres) updateTarget(table, _ string) string { return table + " t" }

func (postgres) deleteTarget(table, _ string) string { return "FROM " + table }
