package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// The parts in this file each compare a few callers on one name with very many.

// measureLongWaitQueue compares the grants a second with 2,000 waiters in ten stores, and with 200.
func measureLongWaitQueue(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "200 waiters, grants/s", "2,000 waiters, ×"}
	return l.rowPerDatabase(ctx, header, longWaitQueueRow)
}

func longWaitQueueRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	stores, err := l.openStores(ctx, database, 10)
	if err != nil {
		return nil, err
	}
	short, err := grantRate(ctx, stores, 200)
	if err != nil {
		return nil, err
	}
	long, err := grantRate(ctx, stores, 2000)
	if err != nil {
		return nil, err
	}
	return []string{rounded(short), ratio(long, short)}, nil
}

// grantRate fills a wait queue behind a holder, and then counts the grants while each waiter that is served joins again.
func grantRate(ctx context.Context, stores []*dblock.Store, waiters int) (float64, error) {
	name := fmt.Sprint("line of ", waiters)
	firstHolder, err := stores[0].Acquire(ctx, name)
	if err != nil {
		return 0, err
	}

	var grants, holders atomic.Int64
	countGrant := func(context.Context, *dblock.Lock) error {
		grants.Add(1)
		return holdAlone(&holders)
	}

	during, stop := context.WithCancel(ctx)
	defer stop()
	group, during := errgroup.WithContext(during)
	for i := range waiters {
		store := stores[i%len(stores)]
		group.Go(func() error {
			for {
				err := store.Do(during, name, countGrant)
				if during.Err() != nil {
					return nil
				}
				if err != nil {
					return err
				}
			}
		})
	}
	awaitClaims(during, stores[0], name, waiters+1)

	releaseErr := firstHolder.Release(ctx)
	length := *roundLength * time.Duration(*rounds)
	async.Sleep(during, length)
	rate := float64(grants.Load()) / length.Seconds()

	stop()
	return rate, errors.Join(releaseErr, group.Wait())
}

// awaitClaims returns once a name has so many claims, or ctx has ended.
func awaitClaims(ctx context.Context, store *dblock.Store, name string, count int) {
	for async.Sleep(ctx, 200*time.Millisecond) {
		claims, _ := store.List(ctx, name) // after an error it is asked again
		if len(claims) >= count {
			return
		}
	}
}

// measureManyReaders times one more shared lock and unlock, from another store, with 200 holders and with 2,000.
func measureManyReaders(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "200 inside, ms", "2,000 inside, ×"}
	return l.rowPerDatabase(ctx, header, manyReadersRow)
}

func manyReadersRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	stores, err := l.openStores(ctx, database, 2)
	if err != nil {
		return nil, err
	}
	holding, newcomer := stores[0], stores[1]
	doNothing := func(context.Context, *dblock.Lock) error { return nil }

	var lockAndUnlock []func() error
	for _, holders := range []int{200, 2000} {
		name := fmt.Sprint("room of ", holders)
		for range holders {
			if _, err := holding.Acquire(ctx, name, dblock.Shared()); err != nil {
				return nil, err
			}
		}
		lockAndUnlock = append(lockAndUnlock, func() error { return newcomer.Do(ctx, name, doNothing, dblock.Shared()) })
	}

	times, err := medianTimes(101, lockAndUnlock...)
	if err != nil {
		return nil, err
	}
	few, many := times[0], times[1]
	return []string{millis(few), ratio(many, few)}, nil
}

// measureDuplicateRequests times the answers to callers in ten stores who wait for the result of one idempotency key.
func measureDuplicateRequests(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "last of 10, ms after the result", "last of 1,000, ms", "×"}
	return l.rowPerDatabase(ctx, header, duplicateRequestsRow)
}

func duplicateRequestsRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	stores, err := l.openStores(ctx, database, 10)
	if err != nil {
		return nil, err
	}
	few, err := timeToLastAnswer(ctx, stores, 10)
	if err != nil {
		return nil, err
	}
	many, err := timeToLastAnswer(ctx, stores, 1000)
	if err != nil {
		return nil, err
	}
	return []string{millis(few), millis(many), ratio(many, few)}, nil
}

// timeToLastAnswer makes one request and its duplicates at once. It returns the time from the result to the last caller's answer.
func timeToLastAnswer(ctx context.Context, stores []*dblock.Store, duplicates int) (time.Duration, error) {
	key := fmt.Sprint("key ", duplicates)
	var resultTime time.Time
	slowWork := func(ctx context.Context, _ *dblock.Attempt) ([]byte, error) {
		if !async.Sleep(ctx, 2*time.Second) { // for the duplicates to arrive
			return nil, ctx.Err()
		}
		resultTime = time.Now()
		return []byte("done"), nil
	}

	var group errgroup.Group
	for caller := range duplicates + 1 {
		group.Go(func() error {
			_, _, err := stores[caller%len(stores)].Idempotent(ctx, key, nil, slowWork)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return time.Since(resultTime), nil
}
