package dblock_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
)

// countKeyRowWrites counts the commits that try for a key row or draw tickets, all of which lock the key row.
func countKeyRowWrites(tap *faults.Tap) *atomic.Int64 {
	var writes atomic.Int64
	tap.Intercept(func(statement faults.Statement) error {
		if statement.Commits && strings.Contains(statement.SQL, " INTO ") {
			writes.Add(1)
		}
		return statement.Run()
	})
	return &writes
}

func TestLoadACrowdJoinsAWaitQueueInFewStatements(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		const callers = 400
		env.OpenStores()
		env.MustAcquire(env.B, "x")
		store, tap := env.TappedStore()
		writes := countKeyRowWrites(tap)

		env.Start(func(ctx context.Context) error {
			return harness.Concurrently(callers, func(int) error {
				_, err := store.Acquire(ctx, "x")
				return err
			})
		})
		env.Until("all have joined", func() bool { return len(env.Claims("x")) == 1+callers })
		env.Less(writes.Load(), int64(callers/5))
	})
}

func TestACallerThatHasJustWaitedJoinsTheWaitQueueAtOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()

		// The store remembers a wait only for a moment, so a slow machine gets another try.
		env.Until("a second wait has begun with a draw", func() bool {
			var writes *atomic.Int64
			for range 2 {
				holder := env.MustAcquire(env.B, "x")
				writes = countKeyRowWrites(tap)
				waiter := env.StartWaiter(env.Ctx, store, "x")
				polled := tap.Rows.Load()
				env.Until("the waiter has read", func() bool { return tap.Rows.Load() > polled })
				env.MustRelease(holder)
				lock := env.AwaitGrant(waiter)
				tap.Intercept(nil)
				env.MustRelease(lock)
			}
			return writes.Load() == 1
		})
	})
}
