package main

import (
	"context"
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
	callers := &crowd{stores: stores, name: fmt.Sprint("line of ", waiters), size: waiters}
	firstHolder, err := stores[0].Acquire(ctx, callers.name)
	if err != nil {
		return 0, err
	}

	var rate float64
	err = whileRunning(ctx, callers.run, func(ctx context.Context) error {
		awaitClaims(ctx, stores[0], callers.name, waiters+1)
		if err := firstHolder.Release(ctx); err != nil {
			return err
		}
		rate = callers.rateDuring(ctx, *roundLength*time.Duration(*rounds))
		return nil
	})
	return rate, err
}

// A crowd is callers who each take one name again and again.
type crowd struct {
	stores []*dblock.Store
	name   string
	size   int
	grants atomic.Int64
}

// run goes on until ctx ends.
func (c *crowd) run(ctx context.Context) error {
	var holders atomic.Int64
	countGrant := func(context.Context, *dblock.Lock) error {
		c.grants.Add(1)
		return holdAlone(&holders)
	}

	group, ctx := errgroup.WithContext(ctx)
	for i := range c.size {
		store := c.stores[i%len(c.stores)]
		group.Go(func() error {
			for {
				if err := store.Do(ctx, c.name, countGrant); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// rateDuring waits, and returns the grants a second meanwhile.
func (c *crowd) rateDuring(ctx context.Context, length time.Duration) float64 {
	before := c.grants.Load()
	async.Sleep(ctx, length)
	return float64(c.grants.Load()-before) / length.Seconds()
}

// measureCrowd compares the first two seconds after 2,000 callers in ten stores have arrived at once, and after 200 have.
func measureCrowd(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "200 arrive, grants/s", "2,000 arrive, ×"}
	return l.rowPerDatabase(ctx, header, crowdRow)
}

func crowdRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	stores, err := l.openStores(ctx, database, 10)
	if err != nil {
		return nil, err
	}
	ratesBySize := map[int][]float64{}
	for round := range *rounds {
		for _, size := range []int{200, 2000} {
			callers := &crowd{stores: stores, name: fmt.Sprint("crowd ", round, " of ", size), size: size}
			err := whileRunning(ctx, callers.run, func(ctx context.Context) error {
				ratesBySize[size] = append(ratesBySize[size], callers.rateDuring(ctx, 2*time.Second))
				return nil
			})
			if err != nil {
				return nil, err
			}
			awaitNoClaims(ctx, stores[0], callers.name)
		}
	}
	few := median(ratesBySize[200])
	return []string{rounded(few), ratio(median(ratesBySize[2000]), few)}, nil
}

// awaitNoClaims returns once the callers that have given up have left the wait queue, or ctx has ended.
func awaitNoClaims(ctx context.Context, store *dblock.Store, name string) {
	for async.Sleep(ctx, 200*time.Millisecond) {
		claims, err := store.List(ctx, name)
		if err == nil && len(claims) == 0 {
			return
		}
	}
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
