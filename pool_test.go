package dblock_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

// shortTTL is about the least that a busy test machine can keep renewed.
const shortTTL = 2 * time.Second

// occupy takes one of the pool's connections until ctx ends, as a long query would.
func occupy(ctx context.Context, pool *sql.DB) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return
	}
	<-ctx.Done()
	_ = conn.Close()
}

// fill has the application want more connections than the pool has, until the test ends.
func fill(e *harness.Env, pool *sql.DB) {
	size := pool.Stats().MaxOpenConnections
	for range size + 4 {
		e.Go(func() error {
			occupy(e.Ctx, pool)
			return nil
		})
	}
	e.Until("the pool is full", func() bool { return pool.Stats().InUse == size && pool.Stats().WaitCount >= 4 })
}

func TestHoldersThatFillThePoolKeepTheirLocks(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		const holders = 6
		pool := e.Pool(holders)
		store := e.StoreOn(pool, dblock.WithDefaultTTL(shortTTL))
		var allHold sync.WaitGroup
		allHold.Add(holders)
		var results []<-chan error
		for i := range holders {
			results = append(results, e.Go(func() error {
				return store.Do(e.Ctx, fmt.Sprint(i), func(ctx context.Context, _ *dblock.Lock) error {
					allHold.Done()
					allHold.Wait()
					query, cancel := context.WithTimeout(ctx, shortTTL*3/2)
					defer cancel()
					occupy(query, pool)
					return nil
				})
			}))
		}
		for _, result := range results {
			e.NoError(harness.Await(e, result))
		}
		e.Until("no connection is kept", func() bool { return pool.Stats().InUse == 0 })
	})
}

func TestAHolderCanFinishItsWorkInAFullPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		pool := e.Pool(4)
		store, other := e.StoreOn(pool), e.Store()
		ran, err := store.Once(e.Ctx, "job", "1", func(ctx context.Context, _ *dblock.Attempt) error {
			fill(e, pool)
			return store.Do(ctx, "inner", func(context.Context, *dblock.Lock) error { return nil })
		})
		e.NoError(err)
		e.True(ran)
		claims, err := other.List(e.Ctx, "")
		e.NoError(err)
		e.Empty(claims, "both locks were released")
	})
}

func TestStoresOnOnePoolKeepOneConnectionAndOnlyWhileTheyRenew(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		pool := e.Pool(8)
		inUse := func(n int) func() bool { return func() bool { return pool.Stats().InUse == n } }
		first, second := e.StoreOn(pool), e.StoreOn(pool)
		_, err := first.Acquire(e.Ctx, "manual", dblock.NoRenew())
		e.NoError(err)
		e.Until("a lock that nothing renews keeps none", inUse(0))

		_, err = first.Acquire(e.Ctx, "a")
		e.NoError(err)
		b, err := second.Acquire(e.Ctx, "b")
		e.NoError(err)
		e.Until("both stores keep the same one", inUse(1))
		e.NoError(first.Close())
		e.Equal(1, pool.Stats().InUse, "the second store still needs it")
		e.NoError(b.Release(e.Ctx))
		e.Until("the last release gives it back", inUse(0))

		lost, err := second.Acquire(e.Ctx, "lost", dblock.MaxHold(50*time.Millisecond))
		e.NoError(err)
		harness.Await(e, lost.Context().Done())
		e.Until("a lock that was lost keeps none", inUse(0))
	})
}

func TestNoConnectionIsKeptInASmallOrUnboundedPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		for _, size := range []int{0, 1, 2, 3} {
			pool := e.Pool(size)
			_, err := e.StoreOn(pool).Acquire(e.Ctx, fmt.Sprint(size))
			e.NoError(err)
			e.Zero(pool.Stats().InUse, "in a pool of %d", size)
		}
	})
}

func TestAClosedPoolRenewsNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		pool := e.Pool(4)
		lock, err := e.StoreOn(pool).Acquire(e.Ctx, "x")
		e.NoError(err)
		e.NoError(pool.Close())
		e.ErrorContains(lock.Renew(e.Ctx), "database is closed")
	})
}

func TestTheReservedConnectionCanBeDeclined(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		pool := e.Pool(4)
		lock, err := e.StoreOn(pool, dblock.WithoutReservedConnection()).Acquire(e.Ctx, "x", dblock.TTL(shortTTL))
		e.NoError(err)
		e.Zero(pool.Stats().InUse)
		fill(e, pool)
		harness.Await(e, lock.Context().Done())
		e.ErrorContains(context.Cause(lock.Context()), "pool is exhausted")
	})
}

func TestAHolderCanUseRecordsInAFullPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		pool := e.Pool(4)
		store := e.StoreOn(pool)
		_, err := store.Acquire(e.Ctx, "x")
		e.NoError(err)
		fill(e, pool)
		_, err = store.Update(e.Ctx, "key", func(dblock.Record) ([]byte, error) { return []byte("value"), nil })
		e.NoError(err)
		holders, err := store.Holders(e.Ctx, "x")
		e.NoError(err)
		e.Len(holders, 1)
	})
}

func TestAWriteThatWaitsForARowDoesNotTakeTheReservedConnection(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(e *harness.Env) {
		pool := e.Pool(4)
		store := e.StoreOn(pool, dblock.WithDefaultTTL(shortTTL))
		unrelated, err := store.Acquire(e.Ctx, "unrelated")
		e.NoError(err)
		_, err = store.Once(e.Ctx, "job", "1", func(ctx context.Context, attempt *dblock.Attempt) error {
			err := attempt.Complete(ctx, e.Begin(), nil) // the transaction stays open, with the run's row locked
			fill(e, pool)
			return err
		})
		e.ErrorIs(err, dblock.ErrUnknownOutcome)
		e.NoError(unrelated.Renew(e.Ctx))
	})
}
