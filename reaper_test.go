package dblock_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestReapTakesOnlyTheDead(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		long := dblock.TTL(24 * time.Hour)
		released := env.MustAcquire(env.A, "released")
		env.NoError(commitGuarded(env, released))
		env.MustRelease(released)
		env.NoError(commitGuarded(env, env.MustAcquire(env.A, "held", long)))
		// Its key row is long dead, but has a ticket behind it.
		first := env.MustAcquire(env.A, "queued")
		waiter := env.StartWaiter(env.Ctx, env.B, "queued", long)
		env.MustRelease(first)
		env.AwaitGrant(waiter)
		contend(env, []*dblock.Store{env.A, env.B}, 4, 2)

		env.Zero(env.Reap(), "within the grace")
		ageRows(env, time.Hour)
		env.Equal(3, env.Reap())
		env.Equal(3, env.CountRows("dblock_locks"))
		env.Equal(1, env.CountRows("dblock_guards"))
		env.MustRefuse(env.A, "queued")
		env.MustRefuse(env.B, "held")
		env.Greater(env.MustAcquire(env.B, "released").Fence(), released.Fence())
	})
}

func TestTheReaperRunsByItself(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.A, "x", dblock.NoRenew(), dblock.Shared())
		env.MustAcquire(env.A, "x", dblock.NoRenew(), dblock.Shared())
		ageRows(env, time.Hour)
		env.Store(dblock.WithReapInterval(10 * time.Millisecond))
		env.Until("the table is empty", func() bool { return env.CountRows("dblock_locks") == 0 })
	})
}

// A dead row is acquired again between the reaper's read and its delete.
func TestARowRetakenMidSweepSurvives(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustRelease(env.MustAcquire(env.A, "taken"), env.MustAcquire(env.A, "dead"))
		ageRows(env, time.Hour)
		store, tap := env.TappedStore()
		var retaken atomic.Bool
		tap.Intercept(func(statement faults.Statement) error {
			err := statement.Run()
			if !retaken.Swap(true) { // the page has been read
				_, again := env.A.TryAcquire(env.Ctx, "taken")
				return errors.Join(err, again)
			}
			return err
		})

		n, err := store.Reap(env.Ctx)
		env.NoError(err)
		env.Equal(1, n)
		env.MustRefuse(env.B, "taken")
	})
}

// Three reapers delete a large table of dead rows while 32 workers acquire some of those names. No new claim may be deleted.
func TestLoadReapersAndWorkersTogether(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		total := env.Scaled(100_000)
		env.Exec(`INSERT INTO dblock_locks (space, name, slot, state, counter, fence, expires) SELECT 0, ` +
			env.Engine.Bytes("i") + `, 0, 1, 1, 1, 1 FROM ` + testdb.Numbers(5) + ` WHERE i < ` + fmt.Sprint(total))

		var reaped, reaping, taken atomic.Int64
		reaping.Store(3)
		stores := env.Stores(4, dblock.WithDefaultTTL(time.Hour))
		env.NoError(harness.Concurrently(35, func(i int) error {
			if i >= 32 {
				defer reaping.Add(-1)
				n, err := stores[i%4].Reap(env.Ctx)
				reaped.Add(int64(n))
				return err
			}
			for n := 0; n < 60 && reaping.Load() > 0; n++ {
				if _, err := stores[i%4].TryAcquire(env.Ctx, fmt.Sprint((n*32+i)*7919%total), dblock.NoRenew()); err != nil {
					return err
				}
				taken.Add(1)
				time.Sleep(10 * time.Millisecond)
			}
			return nil
		}))

		reaped.Add(int64(env.Reap())) // rows that were locked at the time
		env.EqualValues(taken.Load(), env.CountRows("dblock_locks"))
		env.Len(env.Claims(""), int(taken.Load()))
		env.InDelta(total, reaped.Load(), float64(taken.Load()))
		env.Empty(strings.TrimSpace(env.Log()))
	})
}

func TestOneTablesFailureDoesNotStarveTheRest(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		expectOnce(env, env.A, "1", succeed, true, nil, dblock.KeepFor(time.Minute))
		ageRows(env, time.Hour)
		env.Exec(`ALTER TABLE dblock_guards RENAME TO moved`)
		_, err := env.A.Reap(env.Ctx)
		env.ErrorIs(err, dblock.ErrSchema)
		env.Zero(env.CountRows("dblock_runs"))
	})
}

func TestLoadRowsWithOneExpiryAreAllReaped(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(env.Engine.InsertRuns("dblock_", "job", 4))
		env.Exec(`UPDATE dblock_runs SET expires = 1 WHERE fence > 8000`)
		env.Equal(2000, env.Reap())
		env.Equal(8000, env.CountRows("dblock_runs"))
	})
}

// Ten stores reap at one interval. Between them they should sweep the tables about once in each interval.
func TestStoresTakeTurnsToReap(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		const stores, interval = 10, 200 * time.Millisecond
		var passes, sweeps atomic.Int64
		began := time.Now()
		for range stores {
			_, tap := env.TappedStore(dblock.WithReapInterval(interval), dblock.WithObserver(func(event dblock.Event) {
				if event.Kind == dblock.EventReaped {
					passes.Add(1)
				}
			}))
			tap.Intercept(func(statement faults.Statement) error {
				if strings.Contains(statement.SQL, "dblock_records") {
					sweeps.Add(1)
				}
				return statement.Run()
			})
		}
		env.Until("there have been many passes", func() bool { return passes.Load() >= 8*stores && sweeps.Load() >= 3 })
		env.LessOrEqual(sweeps.Load(), 1+int64(time.Since(began)/(interval*3/4)))
	})
}
