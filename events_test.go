package dblock_test

import (
	"sync"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestEventsThatASlowObserverMissesAreOwnedUpTo(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		stuck, freed := make(chan struct{}), make(chan struct{})
		stick := sync.OnceFunc(func() {
			close(stuck)
			<-freed
		})
		store := env.Store(dblock.WithObserver(func(dblock.Event) { stick() }))
		host.Of(store).Emit(dblock.Event{Kind: dblock.EventConflict})
		harness.Await(env, stuck)
		for range 4096 + 10 {
			host.Of(store).Emit(dblock.Event{Kind: dblock.EventConflict})
		}
		close(freed)
		env.Logged(`an observer is too slow, and has missed events" count=10`)
	}, testdb.SQLite)
}
