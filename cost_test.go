package dblock_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// These tests count statements and rows, so that a cost which should be flat stays so.

// insertTickets adds 10^digits ticket rows that stay for good, behind whatever has the name's key row.
// They are all in one state and of one kind.
func insertTickets(env *harness.Env, name string, digits, state, capacity int) {
	counter := env.Number(`SELECT counter FROM dblock_locks WHERE name = ? AND slot = 0`, []byte(name))
	env.Exec(fmt.Sprintf(`INSERT INTO dblock_locks (space, name, slot, token, state, fence, expires, weight, capacity)
		SELECT 0, %s, %d + i, %s, %d, %[2]d + i, 7000000000000000, 1, %[5]d FROM %s`,
		env.Engine.Bytes("'"+name+"'"), counter+1, env.Engine.Bytes("i"), state, capacity, testdb.Numbers(digits)))
	env.Exec(`UPDATE dblock_locks SET queued = 1, counter = counter + 100000 WHERE name = ? AND slot = 0`, []byte(name))
}

// A waiter stands behind a thousand tickets, and each of its polls must read few of them.
func TestLoadAWaiterInALongLineReadsOnlyTheRowsNearIt(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		first := env.MustAcquire(env.A, "x")
		insertTickets(env, "x", 3, 2, 1)
		store, tap := env.TappedStore()
		waiter := env.StartWaiter(env.Ctx, store, "x")
		polls := func(n int64) {
			from := tap.Statements.Load()
			env.Until("it has polled", func() bool { return tap.Statements.Load() >= from+n })
		}
		polls(3)
		rows := tap.Rows.Load()
		statements := tap.Statements.Load()
		polls(5)
		env.Less((tap.Rows.Load()-rows)/(tap.Statements.Load()-statements), int64(100))

		// Those near it leave, which must not let it pass the ones that it has stopped reading.
		env.MustRelease(first)
		env.Exec(`DELETE FROM dblock_locks WHERE expires = 7000000000000000 AND fence > ?`, first.Fence()+10)
		polls(6)
		env.Empty(waiter)
		env.Exec(`UPDATE dblock_locks SET expires = 1 WHERE expires = 7000000000000000`)
		env.AwaitGrant(waiter)
	})
}

func TestLoadATurnInALongLineReadsFewRows(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const stores, waiters = 4, 400
		first := env.MustAcquire(env.A, "x")
		var taps []*faults.Tap
		var all []*dblock.Store
		for range stores {
			store, tap := env.TappedStore()
			all = append(all, store)
			taps = append(taps, tap)
		}

		var section criticalSection
		done := env.Go(func() error {
			return harness.Concurrently(waiters, func(i int) error {
				return all[i%stores].Do(env.Ctx, "x", func(context.Context, *dblock.Lock) error { return section.enter(0) })
			})
		})
		env.Until("all are in the wait queue", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_locks WHERE fence > 0`) > waiters
		})
		for _, tap := range taps {
			tap.Rows.Store(0)
			tap.Statements.Store(0)
		}
		env.MustRelease(first)
		env.NoError(harness.Await(env, done))

		var rows, statements int64
		for _, tap := range taps {
			rows += tap.Rows.Load()
			statements += tap.Statements.Load()
		}
		env.Less(rows/statements, int64(50), "a read of the whole wait queue has 200 on average")
	})
}

func TestLoadOneMoreReaderDoesNotReadTheOthers(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.A, "x", dblock.Shared())
		insertTickets(env, "x", 3, 1, 1<<31-1)
		store, tap := env.TappedStore()
		tap.Rows.Store(0)
		env.MustRelease(env.MustAcquire(store, "x", dblock.Shared()), env.MustAcquire(store, "x", dblock.Limit(1003)))
		env.Less(tap.Rows.Load(), int64(100))

		env.MustRefuse(store, "x", dblock.Limit(1001))
		env.StartWaiter(env.Ctx, env.B, "x")
		env.MustRefuse(store, "x", dblock.Shared())
	})
}

// Five hundred repeats of one request wait in one store. They must share a claim, rather than each take the lock.
func TestLoadDuplicatesLeaveTogether(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const duplicates = 500
		store, tap := env.TappedStore()
		started := make(chan struct{})
		finish := make(chan struct{})
		first := env.Go(func() error {
			_, _, err := env.A.Idempotent(env.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
				close(started)
				<-finish
				return []byte("response"), nil
			})
			return err
		})

		harness.Await(env, started)
		var arrived atomic.Int64
		rest := env.Go(func() error {
			return harness.Concurrently(duplicates, func(int) error {
				arrived.Add(1)
				response, _, err := store.Idempotent(env.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
					return nil, errBoom
				})
				if string(response) != "response" {
					return fmt.Errorf("the response is %q: %w", response, err)
				}
				clear(response) // each has its own
				return err
			})
		})

		env.Until("one stands by", func() bool { return arrived.Load() == duplicates && env.CountRows("dblock_locks") > 1 })
		close(finish)
		env.NoError(harness.Await(env, first))
		env.NoError(harness.Await(env, rest))
		env.Less(tap.Writes.Load(), int64(duplicates/10))
	})
}

func TestACallerDoesNotWaitOutTheLineForARunThatHasFinished(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var behind <-chan harness.AcquireResult
		var duplicate <-chan error
		expectOnce(env, env.A, "1", func(context.Context, *dblock.Attempt) error {
			behind = env.StartWaiter(env.Ctx, env.A, "job")
			duplicate = env.Go(func() error {
				_, err := env.B.Once(env.Ctx, "job", "1", fail)
				return err
			})
			env.Until("the duplicate is in the wait queue", func() bool { return len(env.Claims("job")) == 3 })
			return nil
		}, true, nil)
		env.AwaitGrant(behind)
		env.NoError(harness.Await(env, duplicate))
	})
}

// Callers of one run share a claim in their store, but each keeps its own MaxWait and context.
func TestDuplicatesKeepTheirOwnLimits(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		held := env.MustAcquire(env.B, "job")
		leaving, leave := context.WithCancel(env.Ctx)
		once := func(ctx context.Context) <-chan error {
			return env.Go(func() error {
				_, err := env.A.Once(ctx, "job", "1", succeed)
				return err
			})
		}

		first := once(leaving)
		env.Until("one is in the wait queue", func() bool { return len(env.Claims("job")) == 2 })
		second := once(env.Ctx)
		expectOnce(env, env.A, "1", fail, false, dblock.ErrHeld, dblock.MaxWait(0))
		expectOnce(env, env.A, "1", fail, false, dblock.ErrHeld, dblock.MaxWait(20*time.Millisecond))
		brief, cancel := context.WithTimeout(env.Ctx, 20*time.Millisecond)
		defer cancel()
		env.ErrorIs(harness.Await(env, once(brief)), context.DeadlineExceeded)

		leave()
		env.ErrorIs(harness.Await(env, first), context.Canceled)
		env.MustRelease(held)
		env.NoError(harness.Await(env, second))
		requireLastRun(env, dblock.RunSucceeded, 1)
	})
}

func TestLoadALongHistoryIsNotRead(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		meter := env.Database.Meter(env.T)
		env.DB = meter.DB // Postgres would count another connection's reads late
		env.Exec(env.Engine.InsertRuns("dblock_", "job", 4))
		env.Exec(env.Engine.InsertRuns("dblock_", "", 4))
		env.Exec(`INSERT INTO dblock_records (name, version, expires, writer, value)
			SELECT name, 1, expires, name, name FROM dblock_runs WHERE space = 1`)
		store := env.StoreOn(meter.DB)
		for _, analyzed := range []bool{false, true} {
			// Postgres needs statistics to choose among the indexes, and gathers them by itself within a minute.
			if analyzed || env.Engine == testdb.Postgres {
				env.Exec(env.Engine.Analyze("dblock_runs", "dblock_records"))
			}
			env.Less(meter.Cost(func() {
				for range 10 { // Postgres may change its plan at the sixth
					_, err := store.Reap(env.Ctx)
					env.NoError(err)
					runs, err := store.Runs(env.Ctx, "job", 3)
					env.NoError(err)
					env.Len(runs, 3)
				}
			}), int64(1000), "the reaper and Runs")
			env.Less(meter.Cost(func() {
				ticks := make(chan time.Time, 100)
				stop := startScheduler(env, store, "@every 1s", ticksTo(ticks))
				harness.Await(env, ticks)
				harness.Await(env, ticks)
				stop()
			}), int64(1500), "ticks")
		}
		env.Greater(meter.Cost(func() {
			env.NoError(meter.QueryRowContext(env.Ctx, `SELECT SUM(attempts) FROM dblock_runs`).Scan(new(int)))
		}), int64(200), "the meter counts")
	})
}

func TestLoadManyJobsShareTheirReads(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const jobs = 200
		var taps []*faults.Tap
		var ticks atomic.Int64
		ctx, stop := context.WithCancel(env.Ctx)
		var schedulers sync.WaitGroup
		defer schedulers.Wait()
		defer stop()
		for range 3 {
			store, tap := env.TappedStore()
			taps = append(taps, tap)
			for i := range env.Scaled(jobs) {
				schedulers.Go(func() {
					_ = store.Schedule(ctx, fmt.Sprint(i), "@every 4s", func(context.Context, *dblock.Attempt) error { // it ends with ctx
						ticks.Add(1)
						return nil
					})
				})
			}
		}

		var reads atomic.Int64
		from := int64(env.Scaled(jobs))
		env.Until("each has ticked", func() bool { return ticks.Load() >= from })
		for _, tap := range taps {
			tap.Intercept(func(statement faults.Statement) error {
				if strings.HasPrefix(statement.SQL, "SELECT") && !strings.Contains(statement.SQL, "dblock_l") {
					reads.Add(1)
					time.Sleep(10 * time.Millisecond) // only reads that overlap are shared, and SQLite's are over too soon
				}
				return statement.Run()
			})
		}

		from = ticks.Load()
		env.Until("each has ticked again", func() bool { return ticks.Load() >= from+int64(env.Scaled(jobs)) })
		env.Less(reads.Load()/(ticks.Load()-from), int64(12), "with no sharing, a tick takes over 20 reads")
	})
}

// Two waiters of one store share their reads. The tap orders things so that a read has the second's row before that waiter asks
// for it.
func TestAWaiterWhoseRowWasReadBeforeItJoinedKeepsItsPlace(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.A, "x")
		insertTickets(env, "x", 2, 2, 1)
		store, tap := env.TappedStore()
		// Between its draw and its first read, a claim that can share the name asks whether it fits.
		asking := make(chan chan struct{}, 8)
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "SUM(weight)") {
				answer := make(chan struct{})
				asking <- answer
				select {
				case <-answer:
				case <-time.After(500 * time.Millisecond):
				}
			}
			return statement.Run()
		})

		polls := func(n int64) {
			from := tap.Statements.Load()
			env.Until("it has polled", func() bool { return tap.Statements.Load() >= from+n })
		}
		leaving, leave := context.WithCancel(env.Ctx)
		defer leave()
		env.StartWaiter(leaving, store, "x", dblock.Limit(2))
		first := harness.Await(env, asking)
		env.StartWaiter(env.Ctx, store, "x", dblock.Limit(2))
		second := harness.Await(env, asking)
		close(first)
		polls(3)
		close(second)
		tap.Intercept(nil)
		last := func() int64 { return env.Number(`SELECT MAX(fence) FROM dblock_locks`) }
		ticket := last()
		leave()
		polls(8)
		env.Equal(ticket, last(), "it drew again")
	})
}

func TestLoadAStoreWaitsInManyLongLines(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const lines = 200
		name := "'x' || n.i"
		if env.Engine.Dialect() == dialect.MySQL {
			name = "CONCAT('x', n.i)"
		}
		var held []*dblock.Lock
		for i := range lines {
			held = append(held, env.MustAcquire(env.A, fmt.Sprint("x", i)))
		}
		env.Exec(fmt.Sprintf(`INSERT INTO dblock_locks (space, name, slot, token, state, fence, expires, weight, capacity)
		SELECT 0, %s, 1 + k.i, %s, 2, 1 + k.i, 7000000000000000, 1, 1 FROM (SELECT i FROM %s WHERE i < %d) n, (SELECT i FROM %s WHERE i < 70) k`,
			env.Engine.Bytes(name), env.Engine.Bytes("k.i"), testdb.Numbers(3), lines, testdb.Numbers(2)))
		env.Exec(`UPDATE dblock_locks SET queued = 1 WHERE slot = 0`)
		store, tap := env.TappedStore()
		done := env.Go(func() error {
			return harness.Concurrently(lines, func(i int) error {
				return store.Do(env.Ctx, fmt.Sprint("x", i), func(context.Context, *dblock.Lock) error { return nil })
			})
		})

		env.Until("all are in the wait queue", func() bool { return env.CountRows("dblock_locks") == lines*72 })
		from := tap.Rows.Load()
		env.Until("each has been polled", func() bool { return tap.Rows.Load() > from+3*lines*66 || len(done) > 0 })
		env.Exec(`DELETE FROM dblock_locks WHERE expires = 7000000000000000`)
		env.MustRelease(held...)
		env.NoError(harness.Await(env, done))
	})
}

// The reserve takes the one connection that a lone caller has opened. That must not push every write into a transaction on that connection.
func TestALoneCallerOnABoundedPoolWritesWithoutTransactions(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		pool, tap := env.TappedPool()
		pool.SetMaxOpenConns(16)
		store := env.StoreOn(pool)
		cycle := func() { env.MustRelease(env.MustAcquire(store, "x")) }
		for range 3 {
			cycle()
		}

		var transactions atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.HasPrefix(statement.SQL, "COMMIT") {
				transactions.Add(1)
			}
			return statement.Run()
		})
		for range 10 {
			cycle()
		}
		env.Zero(transactions.Load())
	}, testdb.SQLite)
}
