package ratelimit

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// takeAllOrNone is [gcra.Limit.Take] for each bucket that has room for all of its demands. It leaves the others as they are.
//
// Its arguments are three arrays: the buckets, the time that their demands cost, and the time that their bursts take to refill.
// It returns the place of each bucket that it has written, with the bucket's new time and the present time.
const takeAllOrNone = `WITH batch AS (SELECT ?::bytea[] AS buckets, ?::bigint[] AS costs, ?::bigint[] AS refills, {time} * 1000 AS now, {pin})
	INSERT INTO {rate_buckets} AS t (bucket, full_at)
	SELECT c.bucket, now + c.cost FROM batch, unnest(buckets, costs, refills) c(bucket, cost, refill) WHERE c.cost <= c.refill
	ON CONFLICT (bucket) DO UPDATE SET full_at = excluded.full_at + greatest(t.full_at - (SELECT now FROM batch), 0)
	WHERE (SELECT greatest(t.full_at - now, 0) + (excluded.full_at - now) <= refills[array_position(buckets, t.bucket)] FROM batch)
	RETURNING (SELECT array_position(buckets, t.bucket) FROM batch), t.full_at, (SELECT now FROM batch)`

// A bucketTotal is all of a batch's demands on one bucket.
type bucketTotal struct {
	limit gcra.Limit
	// events stops at one more than the burst, so that its cost cannot overflow.
	events int64
}

func (b bucketTotal) cost() time.Duration { return time.Duration(b.events) * b.limit.Interval }

// settleOnPostgres allows most demands in one statement, which takes half the time of a transaction.
// Only the demands on buckets that are nearly empty are left to the transaction, which can allow some and not others.
func settleOnPostgres(ctx context.Context, db *sqldb.DB, demands []demand) ([]Result, error) {
	totals := map[bucket]bucketTotal{}
	for _, d := range demands {
		totals[d.bucket] = bucketTotal{limit: d.limit, events: min(totals[d.bucket].events+d.events, d.limit.Burst+1)}
	}
	before, now, err := takeWhereAllFit(ctx, db, totals)
	if err != nil {
		return nil, err
	}

	// The results for the buckets that were written follow from the times that those had before.
	results, _ := decide(demands, before, now)
	var left []demand
	var places []int
	for i, d := range demands {
		if _, taken := before[d.bucket]; !taken {
			left = append(left, d)
			places = append(places, i)
		}
	}
	if len(left) == 0 {
		return results, nil
	}

	settled, err := settleInTransaction(ctx, db, left)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		results[place] = settled[i]
	}
	return results, nil
}

// takeWhereAllFit returns the earlier time of each bucket from which it has taken.
func takeWhereAllFit(ctx context.Context, db *sqldb.DB, totals map[bucket]bucketTotal) (map[bucket]gcra.Time, gcra.Time, error) {
	ordered := slices.SortedFunc(maps.Keys(totals), compareBuckets)
	list := sqldb.ListOf(ordered, "bucket, cost, refill", func(b bucket) []any {
		total := totals[b]
		return []any{b[:], int64(total.cost()), total.limit.Burst * int64(total.limit.Interval)}
	})

	type written struct{ place, fullAt, now int64 }
	scan := func(rows *sql.Rows) (row written, err error) {
		err = rows.Scan(&row.place, &row.fullAt, &row.now)
		return row, err
	}
	var rows []written
	err := optin.WriteOnce(ctx, func(ctx context.Context) (err error) {
		rows, err = sqldb.Query(sqldb.Brief(ctx), db, scan, db.SQL(takeAllOrNone), list.Arrays()...)
		return err
	})
	if err != nil {
		return nil, 0, err
	}

	before := make(map[bucket]gcra.Time, len(rows))
	var now gcra.Time
	for _, row := range rows {
		b := ordered[row.place-1]
		before[b] = gcra.Time(row.fullAt) - gcra.Time(totals[b].cost())
		now = gcra.Time(row.now)
	}
	return before, now, nil
}
