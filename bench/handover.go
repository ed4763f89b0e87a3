package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// measureHandover times the gap from the start of a release to the grant, for another store that has waited a second.
func measureHandover(ctx context.Context, l *lab) (table, error) {
	result := table{{"server", "median ms", "most ms", "uncontended acquire ms", "× acquire"}}
	for _, database := range l.databases {
		row, err := handoverRow(ctx, l, database)
		if err != nil {
			return nil, err
		}
		result = append(result, row)
	}
	return result, nil
}

func handoverRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	stores, err := l.openStores(ctx, database, 2)
	if err != nil {
		return nil, err
	}
	holder, waiter := stores[0], stores[1]

	uncontended := newStoreSample(holder, 1)
	if err := uncontended.run(ctx, lockRound{length: *roundLength, nextName: nameOfWorker}); err != nil {
		return nil, err
	}
	acquireTime := median(uncontended.waits)

	var gaps []time.Duration
	for range 9 {
		gap, err := handOverOnce(ctx, holder, waiter)
		if err != nil {
			return nil, err
		}
		gaps = append(gaps, gap)
	}

	return []string{
		string(database.Engine),
		millis(median(gaps)),
		millis(slices.Max(gaps)),
		millis(acquireTime),
		ratio(median(gaps), acquireTime),
	}, nil
}

func handOverOnce(ctx context.Context, holder, waiter *dblock.Store) (time.Duration, error) {
	const name = "baton"
	held, err := holder.Acquire(ctx, name)
	if err != nil {
		return 0, err
	}

	// The jitter keeps the release from always falling at the same point between two of the waiter's polls.
	releaseBegan := make(chan time.Time, 1)
	time.AfterFunc(time.Second+rand.N(100*time.Millisecond), func() {
		releaseBegan <- time.Now()
		_ = held.Release(ctx) // a failure shows as a gap of a whole TTL
	})

	next, err := waiter.Acquire(ctx, name)
	if err != nil {
		return 0, err
	}
	gap := time.Since(<-releaseBegan)
	return gap, next.Release(ctx)
}
