package dblock_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestEventsThatASlowObserverMissesAreOwnedUpTo(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		stuck := make(chan struct{})
		freed := make(chan struct{})
		block := sync.OnceFunc(func() {
			close(stuck)
			<-freed
		})
		store := env.Store(dblock.WithObserver(func(dblock.Event) { block() }))
		host.Of(store).Emit(dblock.Event{Kind: dblock.EventConflict})
		harness.Await(env, stuck)
		for range 4096 + 10 {
			host.Of(store).Emit(dblock.Event{Kind: dblock.EventConflict})
		}
		close(freed)
		env.Logged(`an observer is too slow, and has missed events" count=10`)
	}, testdb.SQLite)
}

func TestEvents(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		events := make(chan dblock.Event, 100)
		store, tap := env.TappedStore(dblock.WithObserver(func(e dblock.Event) { events <- e }))
		next := func(kind dblock.EventKind, name string, held int) dblock.Event {
			env.T.Helper()
			event := harness.Await(env, events)
			env.Equal([]any{kind, name, held}, []any{event.Kind, event.Name, event.Held})
			return event
		}

		lock := env.MustAcquire(store, "x", dblock.TTL(3*time.Second))
		env.Equal(lock.Fence(), next(dblock.EventGranted, "x", 1).Fence)
		tap.Once(faults.DropRequest)
		env.ErrorIs(next(dblock.EventRenewalFailed, "x", 1).Err, faults.ErrCut)
		_, err := store.Acquire(env.Ctx, "x", dblock.MaxWait(50*time.Millisecond))
		refusal := next(dblock.EventRefused, "x", 1)
		env.Equal(err, refusal.Err)
		env.GreaterOrEqual(refusal.Duration, 50*time.Millisecond)
		expireClaim(env, lock)
		env.ErrorIs(next(dblock.EventLost, "x", 0).Err, dblock.ErrLost)

		expectOnce(env, store, "1", fail, true, errBoom)
		next(dblock.EventGranted, "job", 1)
		run := next(dblock.EventRun, "job", 1)
		env.Equal([]any{"1", dblock.RunFailed}, []any{run.Run, run.State})
		env.Positive(next(dblock.EventReleased, "job", 0).Duration)

		env.ErrorIs(store.CompareAndDelete(env.Ctx, "k", 1), dblock.ErrConflict)
		next(dblock.EventConflict, "k", 0)
		ageRows(env, time.Hour)
		_, err = store.Reap(env.Ctx)
		env.NoError(err)
		env.Equal(2, next(dblock.EventReaped, "", 0).Count)

		_, _, err = store.Idempotent(env.Ctx, "secret", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
			return nil, nil
		})
		env.NoError(err)
		next(dblock.EventGranted, "", 1)
	})
}

func TestABadObserverCostsNoLease(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		stuck := make(chan struct{})
		defer close(stuck)
		store := env.Store(dblock.WithObserver(func(dblock.Event) { <-stuck }), dblock.WithObserver(func(dblock.Event) {
			panic("ouch")
		}))
		lock := env.MustAcquire(store, "x", dblock.TTL(1500*time.Millisecond))
		_, err := store.Acquire(env.Ctx, "x", dblock.MaxWait(2*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)
		env.MustRelease(lock)
		env.Logged("the observer panicked")
	})
}

func TestALongHoldLogsOneWarning(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x", dblock.TTL(time.Second))
		env.Logged("held unusually long")
		first := env.Claims("x")[0].Expires
		env.Until("it is renewed again", func() bool { return env.Claims("x")[0].Expires.Sub(first) > 500*time.Millisecond })
		env.MustRelease(lock)
		env.Equal(1, strings.Count(env.Log(), "held unusually long"))
	})
}
