package dblock_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	// The command line can override these settings of the model test.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "10", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	testdb.Announce()
	harness.Main(m)
}

func doNothing(context.Context, *dblock.Lock) error { return nil }

// expireClaim ends a claim in the database unknown to its holder, as if that had been paused.
func expireClaim(env *harness.Env, lock *dblock.Lock) {
	env.Exec(`UPDATE dblock_locks SET expires = 1 WHERE token = ?`, []byte(lock.Token()))
}

// ageRows makes every row look d older.
func ageRows(env *harness.Env, d time.Duration) {
	n := d.Microseconds()
	env.Exec(fmt.Sprintf(`UPDATE dblock_locks SET counter = counter - %d, since = since - %[1]d, expires = expires - %[1]d`, n))
	env.Exec(fmt.Sprintf(`UPDATE dblock_records SET version = version - %d, expires = expires - %[1]d`, n))
	env.Exec(fmt.Sprintf(`UPDATE dblock_runs SET expires = expires - %d`, n))
}

// awaitCause waits for a context to end, and returns its cause.
func awaitCause(ctx context.Context, env *harness.Env) error {
	env.T.Helper()
	harness.Await(env, ctx.Done())
	return context.Cause(ctx)
}

// A criticalSection reports an error if two goroutines are ever inside at once.
type criticalSection struct{ inside atomic.Int64 }

// enter stays inside for d.
func (c *criticalSection) enter(d time.Duration) error {
	defer c.inside.Add(-1)
	inside := c.inside.Add(1)
	if inside > 1 {
		return fmt.Errorf("%d holders at once", inside)
	}
	time.Sleep(d)
	return nil
}

// contend has each of several workers take one lock a number of times, through the given stores.
// It checks that holders never overlap, and that fences rise.
func contend(env *harness.Env, stores []*dblock.Store, workers, times int) {
	env.T.Helper()
	var section criticalSection
	var lastFence atomic.Int64
	hold := func(_ context.Context, lock *dblock.Lock) error {
		previous := lastFence.Swap(lock.Fence())
		if previous >= lock.Fence() {
			return fmt.Errorf("fence %d came after %d", lock.Fence(), previous)
		}
		return section.enter(200 * time.Microsecond)
	}

	env.NoError(harness.Concurrently(workers, func(i int) error {
		return repeat(times, func() error { return stores[i%len(stores)].Do(env.Ctx, "contended", hold) })
	}))
}

// repeat calls fn so many times, or until it fails.
func repeat(times int, fn func() error) error {
	for range times {
		if err := fn(); err != nil {
			return err
		}
	}
	return nil
}

// eitherStore returns A for an even i, and B for an odd one.
func eitherStore(env *harness.Env, i int) *dblock.Store {
	if i%2 == 0 {
		return env.A
	}
	return env.B
}

var errBoom = errors.New("boom")

type contextKey struct{}

// useEveryTable uses every table and every kind of statement.
func useEveryTable(env *harness.Env, store *dblock.Store) {
	env.T.Helper()
	contend(env, []*dblock.Store{store}, 4, 2)
	env.NoError(harness.Concurrently(10, func(i int) error {
		return store.Do(env.Ctx, fmt.Sprint(i), func(ctx context.Context, l *dblock.Lock) error { return l.Renew(ctx) })
	}))
	env.NoError(increment(env.Ctx, store, "exercise"))
	expectOnce(env, store, rand.Text(), succeed, true, nil)
	_, err := store.Reap(env.Ctx)
	env.NoError(err)
}

func succeed(context.Context, *dblock.Attempt) error { return nil }
