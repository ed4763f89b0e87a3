package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// shortTTL is about the least that a busy test machine can keep renewed.
const shortTTL = 2 * time.Second

// holdConnection takes one of the pool's connections until ctx ends, as a long query would.
func holdConnection(ctx context.Context, pool *sql.DB) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return
	}
	<-ctx.Done()
	_ = conn.Close()
}

// fillPool has the application want more connections than the pool has, until the test ends.
func fillPool(env *harness.Env, pool *sql.DB) {
	size := pool.Stats().MaxOpenConnections
	for range size + 4 {
		env.Go(func() error {
			holdConnection(env.Ctx, pool)
			return nil
		})
	}
	env.Until("the pool is full", func() bool { return pool.Stats().InUse == size && pool.Stats().WaitCount >= 4 })
}

func TestHoldersThatFillThePoolKeepTheirLocks(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		const holders = 6
		pool := env.Pool(holders)
		store := env.StoreOn(pool, dblock.WithDefaultTTL(shortTTL))
		var allHold sync.WaitGroup
		allHold.Add(holders)
		var results []<-chan error
		for i := range holders {
			results = append(results, env.Go(func() error {
				return store.Do(env.Ctx, fmt.Sprint(i), func(ctx context.Context, _ *dblock.Lock) error {
					allHold.Done()
					allHold.Wait()
					query, cancel := context.WithTimeout(ctx, shortTTL*3/2)
					defer cancel()
					holdConnection(query, pool)
					return nil
				})
			}))
		}

		for _, result := range results {
			env.NoError(harness.Await(env, result))
		}
		env.Until("no connection is kept", func() bool { return pool.Stats().InUse == 0 })
	})
}

func TestAHolderCanFinishItsWorkInAFullPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(4)
		store := env.StoreOn(pool)
		other := env.Store()
		ran, err := store.Once(env.Ctx, "job", "1", func(ctx context.Context, _ *dblock.Attempt) error {
			fillPool(env, pool)
			return store.Do(ctx, "inner", func(context.Context, *dblock.Lock) error { return nil })
		})
		env.NoError(err)
		env.True(ran)

		claims, err := other.List(env.Ctx, "")
		env.NoError(err)
		env.Empty(claims, "both locks were released")
	})
}

func TestStoresOnOnePoolKeepOneConnectionAndOnlyWhileTheyRenew(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(8)
		inUse := func(n int) func() bool { return func() bool { return pool.Stats().InUse == n } }
		first := env.StoreOn(pool)
		second := env.StoreOn(pool)
		_, err := first.Acquire(env.Ctx, "manual", dblock.NoRenew())
		env.NoError(err)
		env.Until("a lock that nothing renews keeps none", inUse(0))

		_, err = first.Acquire(env.Ctx, "a")
		env.NoError(err)
		lockB, err := second.Acquire(env.Ctx, "b")
		env.NoError(err)
		env.Until("both stores keep the same one", inUse(1))
		env.NoError(first.Close())
		env.Equal(1, pool.Stats().InUse, "the second store still needs it")
		env.NoError(lockB.Release(env.Ctx))
		env.Until("the last release gives it back", inUse(0))

		lost, err := second.Acquire(env.Ctx, "lost", dblock.MaxHold(50*time.Millisecond))
		env.NoError(err)
		harness.Await(env, lost.Context().Done())
		env.Until("a lock that was lost keeps none", inUse(0))
	})
}

func TestNoConnectionIsKeptInASmallOrUnboundedPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		for _, size := range []int{0, 1, 2, 3} {
			pool := env.Pool(size)
			_, err := env.StoreOn(pool).Acquire(env.Ctx, fmt.Sprint(size))
			env.NoError(err)
			env.Zero(pool.Stats().InUse, "in a pool of %d", size)
		}
	})
}

func TestAClosedPoolRenewsNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(4)
		lock, err := env.StoreOn(pool).Acquire(env.Ctx, "x")
		env.NoError(err)
		env.NoError(pool.Close())
		env.ErrorContains(lock.Renew(env.Ctx), "database is closed")
	})
}

func TestTheReservedConnectionCanBeDeclined(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(4)
		lock, err := env.StoreOn(pool, dblock.WithoutReservedConnection()).Acquire(env.Ctx, "x", dblock.TTL(shortTTL))
		env.NoError(err)
		env.Zero(pool.Stats().InUse)
		fillPool(env, pool)
		harness.Await(env, lock.Context().Done())
		env.ErrorContains(context.Cause(lock.Context()), "pool is exhausted")
	})
}

func TestAHolderCanUseRecordsInAFullPool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(4)
		store := env.StoreOn(pool)
		_, err := store.Acquire(env.Ctx, "x")
		env.NoError(err)
		fillPool(env, pool)
		_, err = store.Update(env.Ctx, "key", func(dblock.Record) ([]byte, error) { return []byte("value"), nil })
		env.NoError(err)
		holders, err := store.Holders(env.Ctx, "x")
		env.NoError(err)
		env.Len(holders, 1)
	})
}

func TestAWriteThatWaitsForARowDoesNotTakeTheReservedConnection(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		pool := env.Pool(4)
		store := env.StoreOn(pool, dblock.WithDefaultTTL(shortTTL))
		unrelated, err := store.Acquire(env.Ctx, "unrelated")
		env.NoError(err)
		_, err = store.Once(env.Ctx, "job", "1", func(ctx context.Context, attempt *dblock.Attempt) error {
			err := attempt.Complete(ctx, env.Begin(), nil) // the transaction stays open, with the run's row locked
			fillPool(env, pool)
			return err
		})
		env.ErrorIs(err, dblock.ErrUnknownOutcome)
		env.NoError(unrelated.Renew(env.Ctx))
	})
}

// takeConnections takes every connection that the pool has left, until the test ends.
func takeConnections(env *harness.Env, db *sql.DB, n int) {
	for range n {
		conn, err := db.Conn(env.Ctx)
		env.NoError(err)
		env.T.Cleanup(func() { _ = conn.Close() })
	}
}

func storeOnPoolOf(env *harness.Env, n int, opts ...dblock.Option) (*sql.DB, *dblock.Store) {
	db := env.Database.Open(env.T)
	db.SetMaxOpenConns(n)
	return db, env.StoreOn(db, opts...)
}

func TestAReservedConnectionKeepsLocksInAPoolThatIsUsedUp(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, store := storeOnPoolOf(env, 3, dblock.WithReservedConnection())
		locks := make([]*dblock.Lock, 20)
		env.NoError(harness.Concurrently(len(locks), func(i int) (err error) {
			locks[i], err = store.Acquire(env.Ctx, fmt.Sprint(i), dblock.TTL(time.Duration(2+i%2)*time.Second))
			return err
		}))
		takeConnections(env, db, 2)
		// On SQLite this one must not hold the gate while it waits for the pool.
		go func() { _ = store.Do(env.Ctx, "more", doNothing) }()
		_, err := env.B.Acquire(env.Ctx, "1", dblock.MaxWait(4*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)
		for _, lock := range locks {
			env.NoError(lock.Renew(env.Ctx))
		}
	})
}

func TestAReservedConnectionIsReplacedAndGivenBack(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, tap := env.TappedPool()
		store := env.StoreOn(db, dblock.WithReservedConnection())
		lock := env.MustAcquire(store, "x")
		for range 3 {
			cut := tap.Once(faults.DropReply)
			env.NoError(lock.Renew(env.Ctx))
			harness.Await(env, cut)
			env.Until("one is reserved again", func() bool { return db.Stats().InUse == 1 })
		}
		env.NoError(store.Close())
		env.Zero(db.Stats().InUse)

		db.SetMaxOpenConns(1)
		_, err := dblock.New(env.Ctx, db, dblock.WithReservedConnection())
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

func TestAPoolThatIsUsedUpHoldsNobodyPastTheirBounds(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, store := storeOnPoolOf(env, 1)
		short := env.MustAcquire(store, "short", dblock.TTL(1500*time.Millisecond))
		env.MustAcquire(store, "long", dblock.TTL(time.Hour))
		takeConnections(env, db, 1)

		// This is well past a second, and well short of the 15 that are allowed for a busy database.
		ctx, cancel := context.WithTimeout(env.Ctx, 9*time.Second)
		defer cancel()
		env.NoError(harness.Concurrently(3, func(i int) (err error) {
			switch i {
			case 0:
				_, err = store.Acquire(ctx, "x", dblock.MaxWait(100*time.Millisecond))
			case 1:
				_, err = store.Once(ctx, "job", "1", succeed, dblock.MaxWait(100*time.Millisecond))
			case 2:
				soon, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				_, err = store.Acquire(soon, "y")
			}
			env.Assert().ErrorContains(err, "pool is exhausted (1 of 1 in use)")
			env.Assert().NotErrorIs(err, dblock.ErrHeld)
			env.Assert().NotErrorIs(err, context.Canceled)
			env.Assert().Equal(i == 2, errors.Is(err, context.DeadlineExceeded))
			return ctx.Err()
		}))
		env.ErrorContains(awaitCause(short.Context(), env), "WithReservedConnection")

		ctx, cancel = context.WithTimeout(env.Ctx, 9*time.Second)
		defer cancel()
		soon, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		err := store.Shutdown(soon)
		env.ErrorIs(err, context.DeadlineExceeded)
		env.ErrorContains(err, "pool is exhausted")
		env.NoError(store.Close())
		env.NoError(ctx.Err())
	})
}

// A driver closes its connection when a statement is cancelled. Callers cancel in mid-statement here, and few statements may be
// cut.
func TestCallersThatLeaveDoNotChurnThePool(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, tap := env.TappedPool()
		store := env.StoreOn(db)
		const calls = 20
		var cut atomic.Int64
		for i := range calls {
			ctx, cancel := context.WithCancel(env.Ctx)
			tap.Intercept(func(statement faults.Statement) error {
				if i%2 == 1 && !statement.Commits {
					return statement.Run()
				}
				cancel()
				err := statement.Run()
				if err != nil {
					cut.Add(1)
				}
				return err
			})

			if i%2 == 0 {
				_, _, err := store.Idempotent(ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
					return nil, nil
				})
				env.ErrorIs(err, context.Canceled)
			} else {
				_ = increment(ctx, store, "n") // a statement on a busy machine may still be too slow
			}
			cancel()
		}
		env.Less(cut.Load(), int64(calls/4))
	})
}

func TestCallersThatLeaveDoNotCostTheReservedConnection(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db, store := storeOnPoolOf(env, 2, dblock.WithReservedConnection())
		held := env.MustAcquire(store, "x")
		record, err := store.CompareAndSwap(env.Ctx, "n", 0, nil)
		env.NoError(err)
		takeConnections(env, db, 1)
		go func() { // the application would take any connection that came back
			if conn, err := db.Conn(env.Ctx); err == nil {
				<-env.Ctx.Done()
				_ = conn.Close()
			}
		}()

		env.NoError(harness.Concurrently(8, func(i int) error {
			ctx, cancel := context.WithTimeout(env.Ctx, time.Duration(i)*100*time.Microsecond)
			defer cancel()
			_, _ = store.CompareAndSwap(ctx, "n", record.Version, nil) // any outcome will do
			return held.Renew(env.Ctx)
		}))
		env.NoError(held.Renew(env.Ctx))
	})
}

// Statements are so slow that requests with a short TTL run out of time. The requests that share their statement must succeed.
func TestAShortTTLDoesNotFailItsGroup(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		tap.Intercept(func(statement faults.Statement) error {
			time.Sleep(350 * time.Millisecond)
			return statement.Run()
		})
		var left atomic.Int64
		left.Store(10)
		env.NoError(harness.Concurrently(20, func(i int) error {
			if i%2 == 0 {
				defer left.Add(-1)
				return store.Do(env.Ctx, fmt.Sprint(i), doNothing)
			}
			for left.Load() > 0 {
				_ = store.Do(env.Ctx, fmt.Sprint(i), doNothing, dblock.TTL(time.Second)) // these have too little time
			}
			return nil
		}))
	})
}

func TestAnOutsideTransactionOnALocksRowIsWaitedFor(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustRelease(env.MustAcquire(env.A, "x"))
		tx := env.Begin()
		_, err := tx.ExecContext(env.Ctx, `UPDATE dblock_locks SET ttl = ttl + 1`)
		env.NoError(err)
		store, tap := env.TappedStore()
		done := env.Go(func() error { return store.Do(env.Ctx, "x", doNothing, dblock.TTL(time.Second)) })
		env.Until("it has tried often", func() bool { return tap.Writes.Load() >= 10 || len(done) > 0 })
		env.Empty(done)

		if env.Engine != testdb.Postgres {
			env.Less(env.Number(`SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT%'`),
				int64(5))
		}
		env.NoError(tx.Rollback())
		env.NoError(harness.Await(env, done))
	})
}

func TestLoadAServerAtItsLimitOfPreparedStatementsLosesNoLock(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		_, database := env.Engine.Private(env.T)
		env.Use(database.With("interpolateParams", "false"))
		db, store := storeOnPoolOf(env, 2)
		held := env.MustAcquire(store, "x")
		env.NoError(held.Renew(env.Ctx))
		env.Exec(`SET GLOBAL max_prepared_stmt_count = 0`)
		db.SetMaxIdleConns(0) // the next connection has nothing prepared
		db.SetMaxIdleConns(2)
		env.NoError(db.PingContext(env.Ctx))
		env.NoError(held.Renew(env.Ctx))
		useEveryTable(env, store)
		_, err := store.CompareAndSwap(env.Ctx, "large", 0, make([]byte, 1<<20))
		env.NoError(err)
	}, testdb.MySQL, testdb.MariaDB)
}

// Polling would hide a broken LISTEN from every other test.

func awaitListeners(env *harness.Env, n int64) {
	env.T.Helper()
	env.Until("the listeners are as many as expected", func() bool {
		return n == env.Number(`SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'`)
	})
}

func TestAStoreListensOnlyWhileItHasWaiters(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		db := env.Database.Open(env.T)
		store := env.StoreOn(db)
		for range 2 {
			holder := env.MustAcquire(env.A, "x")
			waiter := env.StartWaiter(env.Ctx, store, "x")
			awaitListeners(env, 1)
			env.MustRelease(holder)
			env.MustRelease(env.AwaitGrant(waiter))
			awaitListeners(env, 0)
			env.Until("the connection is back", func() bool { return db.Stats().InUse == 0 })
		}
	}, testdb.Postgres)
}

// Anybody who can connect can LISTEN. The test listens, and must hear neither an idempotency key nor another schema's locks.
func TestNoNotificationCarriesAKeyOrCrossesSchemas(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		listener, err := pgx.Connect(env.Ctx, env.Database.URL)
		env.NoError(err)
		defer listener.Close(env.Ctx)
		_, err = listener.Exec(env.Ctx, `LISTEN dblock_wake`)
		env.NoError(err)

		env.Exec(`CREATE SCHEMA tenant`)
		contend(env, []*dblock.Store{env.Store(dblock.WithTablePrefix("tenant.dblock_"))}, 4, 2)
		env.ErrorIs(harness.Concurrently(6, func(int) error {
			_, _, err := env.A.Idempotent(env.Ctx, "secret", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
				for env.Number(`SELECT MAX(queued) FROM dblock_locks`) == 0 && env.Ctx.Err() == nil {
					time.Sleep(time.Millisecond)
				}
				return nil, errBoom // so that each caller runs, and announces its release
			})
			return err
		}), errBoom)
		env.Exec(`NOTIFY dblock_wake, 'end'`)

		for heard := 0; ; heard++ {
			notification, err := listener.WaitForNotification(env.Ctx)
			env.NoError(err)
			if notification.Payload == "end" {
				env.NotZero(heard)
				return
			}
			env.Regexp(`^1 #\d+$`, notification.Payload)
		}
	}, testdb.Postgres)
}

func TestAListenerDoesNotStarveAPgxpool(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.B, "wanted")
		for _, idle := range []int{0, 1} { // pgx asks for 0
			pool, err := pgxpool.New(env.Ctx, env.Database.WithParameters("pool_max_conns=1").URL)
			env.NoError(err)
			db := stdlib.OpenDBFromPool(pool)
			db.SetMaxIdleConns(idle)
			store := env.StoreOn(db)
			held := env.MustAcquire(store, "held", dblock.TTL(3*time.Second))
			_, err = store.Acquire(env.Ctx, "wanted", dblock.MaxWait(3*time.Second))
			env.ErrorIs(err, dblock.ErrHeld)
			env.MustRelease(held)
			env.NoError(errors.Join(store.Close(), db.Close()))
			pool.Close()
		}
	}, testdb.Postgres)
}
