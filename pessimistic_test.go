package dblock_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestAcquireAndRelease(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		first := env.MustAcquire(env.A, "x", dblock.Note("busy"), dblock.TTL(time.Minute))
		env.Equal("x", first.Name())
		env.MustRefuse(env.A, "x")
		env.MustRefuse(env.B, "x")

		holders, err := env.B.Holders(env.Ctx, "x")
		env.NoError(err)
		env.Len(holders, 1)
		since := holders[0].Since
		env.WithinDuration(time.Now(), since, time.Minute)
		env.Equal(dblock.Claim{
			Name:    "x",
			Owner:   "a",
			Note:    "busy",
			Fence:   first.Fence(),
			Weight:  1,
			Limit:   1,
			Since:   since,
			Expires: since.Add(time.Minute),
		}, holders[0])

		env.MustRelease(first, first)
		env.Equal(context.Canceled, context.Cause(first.Context()))
		env.ErrorIs(first.Renew(env.Ctx), dblock.ErrLost)
		env.Empty(env.Claims(""))

		second := env.MustAcquire(env.B, "x")
		env.Greater(second.Fence(), first.Fence())
		env.Less(second.Fence(), int64(1)<<53)
		env.NotEqual(first.Token(), second.Token())
	})
}

// A fence is normally the time. Here the row's counter is an hour ahead, as after the database's clock was set back.
func TestFencesRiseWhenTheCounterIsAheadOfTheClock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustRelease(env.MustAcquire(env.A, "x"))
		env.Exec(`UPDATE dblock_locks SET counter = counter + 3600000000`)
		last := env.Number(`SELECT counter FROM dblock_locks`)
		for range 3 {
			lock := env.MustAcquire(env.A, "x")
			env.Greater(lock.Fence(), last)
			waiter := env.StartWaiter(env.Ctx, env.B, "x")
			env.MustRelease(lock)
			next := env.AwaitGrant(waiter)
			env.Greater(next.Fence(), lock.Fence())
			last = next.Fence()
			env.MustRelease(next)
		}
	})
}

// The first holder does not know that its lease has ended, and tries to renew, or to release, after another has the lock.
func TestAnExpiredOwnerCannotTouchItsSuccessor(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for _, touch := range []func(*dblock.Lock, context.Context) error{(*dblock.Lock).Renew, (*dblock.Lock).Release} {
			old := env.MustAcquire(env.A, "x", dblock.TTL(time.Hour))
			expireClaim(env, old)
			successor := env.MustAcquire(env.B, "x", dblock.TTL(time.Minute))
			before := env.Claims("x")

			env.ErrorIs(touch(old, env.Ctx), dblock.ErrLost)
			env.Error(old.Context().Err())
			env.Equal(before, env.Claims("x"))
			env.MustRelease(successor)
		}
	})
}

func TestLossIsFinal(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x", dblock.TTL(time.Hour))
		expireClaim(env, lock)
		env.ErrorIs(lock.Renew(env.Ctx), dblock.ErrLost)
		env.ErrorIs(context.Cause(lock.Context()), dblock.ErrLost)
		env.ErrorIs(lock.Renew(env.Ctx), dblock.ErrLost)
		env.ErrorIs(lock.Release(env.Ctx), dblock.ErrLost)
		env.NoError(lock.Release(env.Ctx))
	})
}

// countWinners makes n calls of TryAcquire at once, and returns how many got the lock.
func countWinners(env *harness.Env, stores []*dblock.Store, n int, name string, opts ...dblock.LockOption) int {
	env.T.Helper()
	var winners atomic.Int64
	env.NoError(harness.Concurrently(n, func(i int) error {
		_, err := stores[i%len(stores)].TryAcquire(env.Ctx, name, opts...)
		if err == nil {
			winners.Add(1)
		} else if !errors.Is(err, dblock.ErrHeld) {
			return err
		}
		return nil
	}))
	return int(winners.Load())
}

func TestOneOfManyTriesWins(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Equal(1, countWinners(env, []*dblock.Store{env.A}, 100, "one store"))
		env.Equal(1, countWinners(env, env.Stores(8), 40, "many stores"))
	})
}

// Three stores try sixty names at once, so that each store sends its requests in groups.
func TestLoadGroupsOfTriesHaveOneWinnerForEachName(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		stores := []*dblock.Store{env.A, env.B, env.Store()}
		for range 3 { // the rows are absent at first, and then released
			var winners [60]atomic.Pointer[dblock.Lock]
			env.NoError(harness.Concurrently(3*len(winners), func(i int) error {
				lock, err := stores[i%3].TryAcquire(env.Ctx, fmt.Sprint("n", i/3))
				if errors.Is(err, dblock.ErrHeld) {
					return nil
				}
				if err == nil && winners[i/3].Swap(lock) != nil {
					return fmt.Errorf("two hold %s", lock.Name())
				}
				return err
			}))
			env.Len(env.Claims(""), len(winners))
			env.NoError(harness.Concurrently(len(winners), func(i int) error { return winners[i].Load().Release(env.Ctx) }))
			env.Empty(env.Claims(""))
		}
	})
}

func TestDriverAndSessionSettings(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for i, database := range env.Database.Variants() {
			name := fmt.Sprint(`jöb\'`, i)
			stores := []*dblock.Store{env.StoreOn(database.Open(env.T)), env.StoreOn(database.Open(env.T))}
			env.Equal(1, countWinners(env, stores, 10, name), database.URL)
			env.MustRefuse(env.A, name)

			lock := env.MustAcquire(stores[0], "renewed")
			env.NoError(harness.Concurrently(20, func(int) error { return lock.Renew(env.Ctx) }), database.URL)
			env.NoError(commitGuarded(env, lock))
			env.MustRelease(lock)
			contend(env, append(stores, env.A), 6, 5)
			env.NoError(harness.Concurrently(4, func(i int) error { return increment(env.Ctx, stores[i%2], name) }))
			env.Equal("4", recordValue(env, name))
		}
	})
}

// Two stores have sessions far apart in time zone. Each must wait out the whole lease of the other.
func TestTimeZonesChangeNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		inZone := func(postgres, mysql string) *dblock.Store {
			switch env.Engine.Dialect() {
			case dialect.Postgres:
				return env.StoreOn(env.Database.With("timezone", postgres).Open(env.T))
			case dialect.MySQL:
				return env.StoreOn(env.Database.With("time_zone", mysql).With("loc", postgres).Open(env.T))
			}
			return env.StoreOn(env.Database.With("_timezone", postgres).Open(env.T))
		}

		// MariaDB goes no further east than +13:00.
		east := inZone("Pacific/Kiritimati", "'+13:00'")
		west := inZone("Etc/GMT+8", "'-08:00'")
		for i, pair := range [][2]*dblock.Store{{east, west}, {west, east}} {
			name := fmt.Sprint(i)
			began := time.Now()
			first := env.MustAcquire(pair[0], name, dblock.TTL(time.Second), dblock.NoRenew())
			_, err := pair[1].Acquire(env.Ctx, name)
			env.NoError(err)
			env.GreaterOrEqual(time.Since(began), 998*time.Millisecond)
			env.ErrorIs(context.Cause(first.Context()), dblock.ErrLost)
		}
	})
}

func TestTheAcquireContextBoundsOnlyTheWait(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ctx, cancel := context.WithTimeout(context.WithValue(env.Ctx, contextKey{}, "kept"), time.Second)
		defer cancel()
		lock, err := env.A.Acquire(ctx, "x", dblock.TTL(1500*time.Millisecond))
		env.NoError(err)
		_, err = env.B.Acquire(env.Ctx, "x", dblock.MaxWait(4*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)

		env.NoError(lock.Context().Err())
		env.Equal("kept", lock.Context().Value(contextKey{}))
		_, hasDeadline := lock.Context().Deadline()
		env.False(hasDeadline)

		env.Error(ctx.Err())
		env.NoError(lock.Release(ctx))
		env.MustAcquire(env.B, "x")
	})
}

func TestRunningOutOfWaitOrOfContext(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.A, "x")
		_, err := env.B.Acquire(env.Ctx, "x", dblock.MaxWait(0))
		env.ErrorIs(err, dblock.ErrHeld)

		ctx, cancel := context.WithTimeoutCause(env.Ctx, 100*time.Millisecond, errBoom)
		defer cancel()
		_, err = env.B.Acquire(ctx, "x")
		env.ErrorIs(err, context.DeadlineExceeded)
		env.NotErrorIs(err, dblock.ErrHeld)

		// However short the wait, a lock that can be had is granted.
		env.MustAcquire(env.A, "y", dblock.Shared())
		_, err = env.B.Acquire(env.Ctx, "y", dblock.Shared(), dblock.MaxWait(time.Nanosecond))
		env.NoError(err)
	})
}

// Callers give up at random moments of an acquire, on a free name and on one with a holder. No claim of theirs may remain.
func TestLoadACancelledAcquireLeavesNothing(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore(dblock.WithDefaultTTL(time.Hour))
		env.MustAcquire(env.A, "line", dblock.Shared(), dblock.TTL(time.Hour))
		// The delay hunts for the length of an acquire, so that cancels fall before, in and after it.
		for name, rounds := range map[string]int{"free": 1700, "line": 300} {
			delay := time.Millisecond
			failed := 0
			for range rounds {
				ctx, cancel := context.WithTimeout(env.Ctx, rand.N(2*delay))
				lock, err := store.Acquire(ctx, name, dblock.Shared())
				cancel()
				if err == nil {
					env.MustRelease(lock)
					delay = max(delay*9/10, time.Microsecond)
				} else {
					env.ErrorIs(err, context.DeadlineExceeded)
					delay = delay * 11 / 10
					failed++
				}
			}
			env.Greater(failed, rounds/10)
			env.Less(failed, rounds*9/10)
		}

		env.Until("only a's claim is left", func() bool { return len(env.Claims("")) == 1 })
		// A waiter's heartbeat would come within a third of its four seconds.
		before := tap.Statements.Load()
		time.Sleep(1500 * time.Millisecond)
		env.Equal(before, tap.Statements.Load())
	})
}

// The tap holds a renewal back until the release has finished. The late renewal must not revive the claim.
func TestReleaseWhileARenewalIsInFlight(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		lock := env.MustAcquire(store, "x", dblock.TTL(4*time.Second))
		inFlight := make(chan struct{})
		proceed := make(chan struct{})
		landed := tap.Once(func(statement faults.Statement) error {
			close(inFlight)
			if env.OnServer() { // on SQLite the renewal has the file, and so must go first
				<-proceed
			}
			return statement.Run()
		})

		harness.Await(env, inFlight)
		env.MustRelease(lock)
		close(proceed)
		harness.Await(env, landed)

		env.Empty(env.Claims(""))
		env.MustAcquire(env.B, "x")
		env.Equal(context.Canceled, context.Cause(lock.Context()))
		env.NoError(store.Close())
		env.NotContains(env.Log(), "lost")
	})
}

func TestNamesAreExact(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		names := []string{
			"job", "Job", "job ", "jöb", "jo\u0308b", "job%", "job_", `a"b'c\`, "{x,y}", "NULL", "?", "$1", "{now}", "🔒", "\n",
			strings.Repeat("n", 512), strings.Repeat("n", 511),
		}
		env.NoError(harness.Concurrently(len(names), func(i int) error {
			_, err := env.A.TryAcquire(env.Ctx, names[i], dblock.Note(names[i]))
			return err
		}))
		for _, name := range names {
			env.MustRefuse(env.B, name)
			holders, err := env.B.Holders(env.Ctx, name)
			env.NoError(err)
			env.Len(holders, 1)
			env.Equal([]string{name, name}, []string{holders[0].Name, holders[0].Note})
		}
		env.Len(env.Claims(""), len(names))
		env.Len(env.Claims("job"), 4)
		env.Len(env.Claims("job%"), 1)
	})
}

func TestBadInputIsRefusedAndWritesNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		for name, says := range map[string]string{"": "empty", strings.Repeat("n", 513): "512", "a\x00b": "NUL", "\xff": "UTF-8"} {
			_, err := store.Acquire(env.Ctx, name)
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, says)
			_, err = store.CompareAndSwap(env.Ctx, name, 0, nil)
			env.ErrorIs(err, dblock.ErrInvalid)
			_, err = store.AcquireAll(env.Ctx, []string{"fine", name})
			env.ErrorIs(err, dblock.ErrInvalid)
			_, err = store.Once(env.Ctx, "job", name, succeed)
			env.ErrorIs(err, dblock.ErrInvalid)
		}

		for says, opts := range map[string][]dblock.LockOption{
			"-1s":                  {dblock.TTL(-time.Second)},
			"100ms":                {dblock.TTL(30)},
			"366 days":             {dblock.TTL(1 << 62)},
			"1024":                 {dblock.Note(strings.Repeat("n", 1025))},
			"MaxWait":              {dblock.MaxWait(-1)},
			"MaxHold":              {dblock.MaxHold(0)},
			"HoldAtLeast":          {dblock.HoldAtLeast(-1)},
			"nil":                  {nil},
			"Limit is 0":           {dblock.Limit(0)},
			"Weight is -1":         {dblock.Weight(-1)},
			"above the limit of 2": {dblock.Limit(2), dblock.Weight(3)},
			"Shared":               {dblock.Shared(), dblock.Limit(2)},
			"does not wait":        {dblock.MaxWait(time.Second)},
		} {
			_, err := store.TryAcquire(env.Ctx, "x", opts...)
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, says)
		}

		_, err := store.CompareAndSwap(env.Ctx, "k", 0, make([]byte, 1<<20+1))
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorContains(err, "1 MiB")
		env.ErrorIs(store.Do(env.Ctx, "x", nil), dblock.ErrInvalid)
		env.Zero(tap.Statements.Load())
	})
}

func TestAPoolOfOneConnectionRenewsEverything(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		db := env.Database.Open(env.T)
		db.SetMaxOpenConns(1)
		store := env.StoreOn(db, dblock.WithTablePrefix("one_"), dblock.WithDefaultTTL(3*time.Second))
		locks := make([]*dblock.Lock, 100)
		env.NoError(harness.Concurrently(len(locks), func(i int) (err error) {
			locks[i], err = store.Acquire(env.Ctx, fmt.Sprint(i))
			return err
		}))
		_, err := store.Acquire(env.Ctx, "0", dblock.MaxWait(4*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)

		env.MustRelease(locks...)
		env.NoError(store.Close())
		env.NoError(db.PingContext(env.Ctx), "the pool is only borrowed")
		env.Zero(db.Stats().InUse)
	})
}

// If two writers each had what the other needs, the pool would stand still for longer than the lease.
func TestLoadWritersDoNotDeadlockOverOneConnection(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		db := env.Database.Open(env.T)
		db.SetMaxOpenConns(1)
		store := env.StoreOn(db)
		held := env.MustAcquire(store, "held", dblock.TTL(4*time.Second))
		env.NoError(harness.Concurrently(3, func(i int) error {
			return repeat(300, func() error {
				time.Sleep(rand.N(time.Millisecond))
				if i == 0 {
					return increment(env.Ctx, store, "n")
				}
				return store.Do(env.Ctx, fmt.Sprint(i), doNothing)
			})
		}))
		env.MustRelease(held)
	})
}

func TestUncontendedLockingIsOneStatementEachWay(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		cycle := func() {
			tap.Statements.Store(0)
			tap.Writes.Store(0)
			lock := env.MustAcquire(store, "x")
			env.EqualValues(1, tap.Writes.Load())
			env.MustRelease(lock)
			env.EqualValues(2, tap.Writes.Load())
			env.EqualValues(2, tap.Statements.Load())
		}
		cycle()
		cycle()

		contend(env, []*dblock.Store{env.A, env.B, store}, 6, 3)
		env.MustRelease(env.MustAcquire(store, "contended"))
		tap.Statements.Store(0)
		env.MustAcquire(store, "contended")
		env.EqualValues(1, tap.Statements.Load(), "the second acquire after a wait queue has drained")
	})
}

// Alone, 400 callers would need 800 commits. The tap makes each commit as slow as on a real disk.
func TestLoadRequestsThatArriveTogetherShareCommits(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		var commits atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if statement.Commits {
				commits.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
			return statement.Run()
		})
		env.NoError(harness.Concurrently(400, func(i int) error { return store.Do(env.Ctx, fmt.Sprint(i), doNothing) }))
		env.Less(commits.Load(), int64(200))
	})
}

func TestLoadIsolationLevels(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		for _, level := range []string{"serializable", "repeatable read", "read committed"} {
			database := env.Database
			mysqlLevel := "'" + strings.ReplaceAll(level, " ", "-") + "'"
			switch env.Engine {
			case testdb.Postgres:
				database = database.With("default_transaction_isolation", level)
			case testdb.MySQL:
				database = database.With("transaction_isolation", mysqlLevel)
			case testdb.MariaDB:
				database = database.With("tx_isolation", mysqlLevel)
			case testdb.SQLite:
				if level != "serializable" { // it has no other
					continue
				}
			}

			stores := make([]*dblock.Store, 5)
			for i := range stores {
				stores[i] = env.StoreOn(database.Open(env.T), dblock.WithReapInterval(50*time.Millisecond))
			}
			contend(env, stores, 50, 2)
			env.NoError(harness.Concurrently(50, func(i int) error {
				store := stores[i%len(stores)]
				_, onceErr := store.Once(env.Ctx, fmt.Sprint("job", i%7), level, succeed)
				_, listErr := store.List(env.Ctx, "")
				return errors.Join(onceErr, listErr, store.Do(env.Ctx, fmt.Sprint(i), doNothing), increment(env.Ctx, store, level))
			}))
			env.Equal("50", recordValue(env, level))
			for _, store := range stores {
				env.NoError(store.Close())
			}
		}
		env.Empty(env.Log())
	})
}

func TestDo(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Equal(errBoom, env.A.Do(env.Ctx, "x", func(context.Context, *dblock.Lock) error { return errBoom }))
		env.PanicsWithValue("ouch", func() {
			_ = env.A.Do(env.Ctx, "x", func(context.Context, *dblock.Lock) error { panic("ouch") })
		})
		env.Empty(env.Claims(""))

		env.ErrorIs(env.A.Do(env.Ctx, "x", func(ctx context.Context, lock *dblock.Lock) error {
			expireClaim(env, lock)
			env.ErrorIs(awaitCause(ctx, env), dblock.ErrLost)
			return nil
		}, dblock.TTL(time.Second)), dblock.ErrLost)

		env.ErrorIs(env.A.Do(env.Ctx, "x", func(_ context.Context, lock *dblock.Lock) error {
			return env.B.ForceRelease(env.Ctx, "x", lock.Fence())
		}), dblock.ErrLost, "a loss that only the release notices")
	})
}

func TestDoRenewsUntilItsFunctionReturns(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		ctx, cancel := context.WithCancel(env.Ctx)
		defer cancel()
		env.NoError(env.A.Do(ctx, "x", func(ctx context.Context, lock *dblock.Lock) error {
			cancel()
			env.Error(ctx.Err())
			_, err := env.B.Acquire(env.Ctx, "x", dblock.MaxWait(2*time.Second))
			env.ErrorIs(err, dblock.ErrHeld)
			return lock.Context().Err()
		}, dblock.TTL(1500*time.Millisecond)))
	})
}

func TestMaxHold(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x", dblock.TTL(time.Second), dblock.MaxHold(200*time.Millisecond))
		_, err := env.B.Acquire(env.Ctx, "x")
		env.NoError(err)
		env.ErrorIs(context.Cause(lock.Context()), dblock.ErrLost)
		env.ErrorIs(context.Cause(lock.Context()), context.DeadlineExceeded)
	})
}

func TestHoldAtLeast(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustRelease(env.MustAcquire(env.A, "key row", dblock.HoldAtLeast(time.Hour)))
		first := env.MustAcquire(env.A, "ticket")
		waiter := env.StartWaiter(env.Ctx, env.B, "ticket", dblock.HoldAtLeast(time.Hour))
		env.MustRelease(first)
		env.MustRelease(env.AwaitGrant(waiter))
		env.MustAcquire(env.A, "crashed", dblock.HoldAtLeast(time.Hour), dblock.NoRenew(), dblock.TTL(time.Second))

		claims := env.Claims("")
		env.Len(claims, 3)
		for _, claim := range claims {
			env.WithinDuration(claim.Since.Add(time.Hour), claim.Expires, time.Millisecond)
			env.MustRefuse(env.B, claim.Name)
			env.NoError(env.B.ForceRelease(env.Ctx, claim.Name, claim.Fence))
			env.MustAcquire(env.B, claim.Name)
		}

		began := time.Now()
		env.MustRelease(env.MustAcquire(env.A, "brief", dblock.HoldAtLeast(300*time.Millisecond), dblock.TTL(time.Hour)))
		_, err := env.A.Acquire(env.Ctx, "brief")
		env.NoError(err)
		env.GreaterOrEqual(time.Since(began), 298*time.Millisecond)
	})
}

func TestResume(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		original := env.MustAcquire(env.A, "x", dblock.NoRenew(), dblock.TTL(time.Hour))
		env.NoError(env.A.Close())

		_, err := env.B.Resume(env.Ctx, "x", "guess")
		env.ErrorIs(err, dblock.ErrLost)
		ageRows(env, time.Minute)
		resumed, err := env.B.Resume(env.Ctx, "x", original.Token())
		env.NoError(err)
		env.Equal(original.Fence(), resumed.Fence())
		before := env.Claims("x")[0].Expires
		env.NoError(resumed.Renew(env.Ctx))
		env.GreaterOrEqual(env.Claims("x")[0].Expires.Sub(before), time.Minute)

		env.MustRelease(resumed)
		env.ErrorIs(original.Renew(env.Ctx), dblock.ErrLost)
		_, err = env.B.Resume(env.Ctx, "x", original.Token())
		env.ErrorIs(err, dblock.ErrLost)

		_, err = env.B.Resume(env.Ctx, "x", env.MustAcquire(env.B, "x").Token())
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

// The lock is resumed with four seconds of its lease left, and must not count a whole TTL from then.
func TestAResumedLockEndsWithItsRow(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		original := env.MustAcquire(env.A, "x", dblock.NoRenew(), dblock.TTL(20*time.Second))
		ageRows(env, 16*time.Second)
		resumed, err := env.B.Resume(env.Ctx, "x", original.Token())
		env.NoError(err)
		_, err = env.B.Acquire(env.Ctx, "x")
		env.NoError(err)
		env.ErrorIs(context.Cause(resumed.Context()), dblock.ErrLost)
	})
}

func TestForceRelease(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x", dblock.TTL(time.Second))
		env.ErrorIs(env.B.ForceRelease(env.Ctx, "x", lock.Fence()-1), dblock.ErrNotFound)
		env.MustRefuse(env.B, "x")
		env.NoError(env.B.ForceRelease(env.Ctx, "x", lock.Fence()))
		env.Greater(env.MustAcquire(env.B, "x").Fence(), lock.Fence())
		env.ErrorIs(awaitCause(lock.Context(), env), dblock.ErrLost)
		env.ErrorIs(env.B.ForceRelease(env.Ctx, "x", lock.Fence()), dblock.ErrNotFound)
	})
}

// The next tests are of callers whose contexts cannot end, and of the statements for a request that is sent alone.

func TestLoadCallersThatCannotCancelTakeTurns(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		env.Ctx = context.WithoutCancel(env.Ctx)
		contend(env, []*dblock.Store{env.A, env.B}, 8, 10)
		env.NoError(harness.Concurrently(20, func(i int) error {
			return repeat(20, func() error { return env.A.Do(env.Ctx, fmt.Sprint(i), doNothing, dblock.MaxWait(0)) })
		}))
		env.NoError(env.A.Close())
		env.Empty(env.Claims(""))
	})
}

// blockableStore returns a store, and a function that blocks its statements until restore is called.
func blockableStore(env *harness.Env) (store *dblock.Store, block func() (restore func())) {
	if env.OnServer() {
		return disconnectableStore(env)
	}
	store = env.StoreOn(env.Database.With("_pragma", "busy_timeout(3600000)").Open(env.T))
	return store, func() func() {
		tx := env.Begin()
		return func() { env.NoError(tx.Rollback()) }
	}
}

// The database hangs, and the callers' contexts never end. The store's own time limits must free them.
func TestACallerThatCannotCancelIsNotLeftWaiting(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, block := blockableStore(env)
		lock := env.MustAcquire(store, "x", dblock.TTL(10*time.Second))
		defer block()()
		acquired := env.Go(func() error {
			_, err := store.Acquire(context.Background(), "y", dblock.TTL(time.Second))
			return err
		})
		env.Error(harness.Await(env, env.Go(func() error { return lock.Release(context.Background()) })))
		env.NoError(harness.Await(env, env.Go(store.Close)))
		env.Error(harness.Await(env, acquired))
	})
}

func TestShutdownFailsACallerThatCannotCancel(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, block := blockableStore(env)
		restore := block()
		done := env.Go(func() error { return store.Do(context.Background(), "x", doNothing, dblock.TTL(time.Hour)) })
		time.Sleep(100 * time.Millisecond)
		ctx, cancel := context.WithTimeout(env.Ctx, 4*time.Second) // the statement's own timeout is longer
		defer cancel()
		stopped := env.Go(func() error { return store.Shutdown(ctx) })
		env.ErrorIs(harness.Await(env, done), dblock.ErrClosed)
		restore()
		env.NoError(harness.Await(env, stopped))
	})
}

func TestANameIsTakenAgainAfterItsRowWasDeleted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		first := env.MustAcquire(env.A, "x")
		env.MustRelease(first)
		env.Exec(`DELETE FROM dblock_locks`)
		env.Greater(env.MustAcquire(env.A, "x").Fence(), first.Fence())
	})
}

// A new row's fence must be above that of any row that was reaped while the request was on its way.
func TestADelayedRequestTakesItsFenceFromTheDatabasesClock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		tap.Intercept(func(statement faults.Statement) error {
			tap.Intercept(nil)
			time.Sleep(1100 * time.Millisecond)
			return statement.Run()
		})
		lock := env.MustAcquire(store, "x")
		env.InDelta(env.Claims("x")[0].Since.UnixMicro(), lock.Fence(), float64(time.Second.Microseconds()))
	})
}

func TestReentrant(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		outer := env.MustAcquire(store, "x")
		derived := context.WithValue(outer.Context(), contextKey{}, 1)
		inner, err := store.Acquire(derived, "x", dblock.Reentrant())
		env.NoError(err)
		env.Equal(outer.Fence(), inner.Fence())
		env.NoError(store.Do(inner.Context(), "x", doNothing, dblock.Reentrant(), dblock.Shared()))
		env.MustRelease(outer, outer)
		env.EqualValues(1, tap.Statements.Load())

		env.Error(outer.Context().Err())
		env.NoError(inner.Context().Err())
		env.MustRefuse(store, "x", dblock.Reentrant())
		_, err = env.B.TryAcquire(inner.Context(), "x", dblock.Reentrant())
		env.ErrorIs(err, dblock.ErrHeld, "another store")
		_, err = store.TryAcquire(inner.Context(), "x")
		env.ErrorIs(err, dblock.ErrHeld, "not asked for")
		env.Logged("without Reentrant")
		env.MustRelease(inner)
		_, err = store.TryAcquire(context.WithoutCancel(env.MustAcquire(env.B, "x").Context()), "x", dblock.Reentrant())
		env.ErrorIs(err, dblock.ErrHeld)

		env.ErrorIs(env.A.Do(env.Ctx, "y", func(ctx context.Context, _ *dblock.Lock) error {
			return env.A.Do(ctx, "z", func(ctx context.Context, _ *dblock.Lock) error {
				env.NoError(env.A.Do(ctx, "y", doNothing, dblock.Reentrant(), dblock.Shared()))
				return env.A.Do(ctx, "y", doNothing, dblock.Reentrant())
			})
		}, dblock.Shared()), dblock.ErrInvalid)
	})
}

func TestAReleasedEntryDoesNotHideALiveOne(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		inner, err := env.A.Acquire(env.MustAcquire(env.A, "x").Context(), "x", dblock.Reentrant())
		env.NoError(err)
		other, err := env.A.Acquire(inner.Context(), "y")
		env.NoError(err)
		env.MustRelease(inner)
		_, err = env.A.TryAcquire(other.Context(), "x", dblock.Reentrant())
		env.NoError(err)
	})
}

func TestAcquireAll(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		blocker := env.MustAcquire(env.B, "c")
		_, err := env.A.AcquireAll(env.Ctx, []string{"c", "a", "b"}, dblock.MaxWait(50*time.Millisecond),
			dblock.HoldAtLeast(time.Hour))
		env.ErrorIs(err, dblock.ErrHeld)
		env.Until("none is kept", func() bool { return len(env.Claims("")) == 1 })
		env.MustRelease(blocker)

		group, err := env.A.AcquireAll(env.Ctx, []string{"c", "a", "b", "a"})
		env.NoError(err)
		env.Len(env.Claims(""), 3)
		env.Nil(group.Lock("d"))
		env.NoError(env.A.Do(group.Context(), "b", doNothing, dblock.Reentrant()))
		expireClaim(env, group.Lock("b"))
		env.ErrorIs(group.Lock("b").Renew(env.Ctx), dblock.ErrLost)
		env.ErrorIs(context.Cause(group.Context()), dblock.ErrLost)
		env.ErrorIs(group.Release(env.Ctx), dblock.ErrLost)
		env.Empty(env.Claims(""))

		env.MustAcquire(env.B, "c")
		waiting := env.Go(func() error {
			_, err := env.A.AcquireAll(env.Ctx, []string{"a", "c"}, dblock.TTL(1500*time.Millisecond))
			return err
		})
		env.Until("it waits for c", func() bool { return len(env.Claims("c")) == 2 })
		env.NoError(env.B.ForceRelease(env.Ctx, "a", env.Claims("a")[0].Fence))
		env.ErrorIs(harness.Await(env, waiting), dblock.ErrLost)
	})
}

func TestGroupsDoNotDeadlock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var sections [4]criticalSection
		env.NoError(harness.Concurrently(8, func(i int) error {
			for range 4 {
				order := rand.Perm(4)[:3]
				names := []string{fmt.Sprint(order[0]), fmt.Sprint(order[1]), fmt.Sprint(order[2])}
				group, err := eitherStore(env, i).AcquireAll(env.Ctx, names)
				if err != nil {
					return err
				}
				overlap := harness.Concurrently(3, func(j int) error { return sections[order[j]].enter(time.Millisecond) })
				if err := errors.Join(overlap, group.Release(env.Ctx)); err != nil {
					return err
				}
			}
			return nil
		}))
	})
}

func TestReleasesThatGoTogetherEachReportALoss(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		locks := make([]*dblock.Lock, 30)
		for i := range locks { // of each three, the first has the key row and the others have tickets
			locks[i] = env.MustAcquire(env.A, fmt.Sprint(i/3), dblock.Shared(), dblock.TTL(time.Hour))
		}
		for i := 0; i < len(locks); i += 2 {
			env.NoError(env.B.ForceRelease(env.Ctx, locks[i].Name(), locks[i].Fence()))
		}
		env.NoError(harness.Concurrently(len(locks), func(i int) error {
			var want error
			if i%2 == 0 {
				want = dblock.ErrLost
			}
			env.Assert().ErrorIs(locks[i].Release(env.Ctx), want, i)
			return nil
		}))
		env.Empty(env.Claims(""))
	})
}

// A trigger makes every insert fail with MySQL's error 1467. Acquire must report that, and not retry for ever.
func TestAnAutoIncrementThatHasRunOutIsAnError(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE audit (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 18446744073709551615`)
		env.Exec(`CREATE TRIGGER audited BEFORE INSERT ON dblock_locks FOR EACH ROW INSERT INTO audit VALUES ()`)
		_, err := env.A.Acquire(env.Ctx, "x")
		env.ErrorContains(err, "1467")
		env.NoError(env.Ctx.Err())
	}, testdb.MySQL, testdb.MariaDB)
}
