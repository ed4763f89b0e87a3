package ratelimit

import (
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// sweepOfFullBuckets deletes the buckets that have been full for a minute, since a missing row is a full bucket too.
// The minute is longer than any transaction, so none can find a row missing that was not full at the time which it has read.
var sweepOfFullBuckets = sqldb.Sweep{
	Table:          "{rate_buckets}",
	Key:            []string{"bucket"},
	VersionColumns: []string{"full_at"},
	ByteColumns:    []string{"bucket"},
	Dead:           `t.full_at < ({time} - 60000000) * 1000`,
}

// settle decides demands, and returns their results once those have been committed.
func settle(ctx context.Context, db *sqldb.DB, demands []demand) ([]Result, error) {
	if db.Engine == sqldb.Postgres {
		return settleOnPostgres(ctx, db, demands)
	}
	return settleInTransaction(ctx, db, demands)
}

func settleInTransaction(ctx context.Context, db *sqldb.DB, demands []demand) ([]Result, error) {
	distinct := map[bucket]gcra.Time{}
	for _, d := range demands {
		distinct[d.bucket] = 0
	}

	var results []Result
	err := optin.WriteOnce(ctx, func(ctx context.Context) error {
		return db.ReadCommitted(sqldb.Brief(ctx), func(session *sqldb.Session) error {
			fullAt, now, err := lockBuckets(db, session, distinct)
			if err != nil {
				return err
			}
			var changed map[bucket]gcra.Time
			results, changed = decide(demands, fullAt, now)
			return session.Insert(upsert(changed))
		})
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// upsert returns the insertion that stores buckets. Every transaction takes its rows in the same order, so none deadlocks.
func upsert(times map[bucket]gcra.Time) sqldb.Insertion {
	ordered := slices.SortedFunc(maps.Keys(times), compareBuckets)
	return sqldb.Insertion{
		Table:  "{rate_buckets}",
		Rows:   sqldb.ListOf(ordered, "bucket, full_at", func(b bucket) []any { return []any{b[:], int64(times[b])} }),
		Key:    []string{"bucket"},
		Update: []string{"full_at"},
	}
}

// lockBuckets adds the rows that are missing, locks all of them, and then reads them with the database's time.
func lockBuckets(db *sqldb.DB, session *sqldb.Session, unused map[bucket]gcra.Time) (map[bucket]gcra.Time, gcra.Time, error) {
	locking := upsert(unused)
	locking.Update = nil
	locking.LockExisting = true
	if err := session.Insert(locking); err != nil {
		return nil, 0, err
	}

	query, args := db.Lookup(sqldb.Lookup{
		Select: "t.bucket, t.full_at, (SELECT {time})",
		Table:  "{rate_buckets}",
		Keys:   sqldb.ListOf(locking.Rows.Rows, "bucket", func(row []any) []any { return row[:1] }),
	})
	fullAt := make(map[bucket]gcra.Time, len(unused))
	var now int64
	err := session.Each(query, args, func(rows *sql.Rows) error {
		var key sql.RawBytes
		var stored int64
		if err := rows.Scan(&key, &stored, &now); err != nil {
			return err
		}
		fullAt[bucket(key)] = gcra.Time(stored)
		return nil
	})
	return fullAt, gcra.TimeOf(now), err
}
