package dblock_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/recipe"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// These need nothing but the databases. The bench module has the full comparison.

func eachEngine(b *testing.B, run func(*testing.B, testdb.Database)) {
	for _, engine := range testdb.Engines() {
		b.Run(string(engine), func(b *testing.B) { run(b, engine.New(b)) })
	}
}

func sharedStore(b testing.TB, database testdb.Database) *dblock.Store {
	store, err := dblock.New(context.Background(), database.Open(b))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, store.Close()) })
	return store
}

// BenchmarkUncontended locks and unlocks alternately with dblock and with the textbook recipe.
// As with a real caller, the context can end and the name is new each time.
func BenchmarkUncontended(b *testing.B) {
	eachEngine(b, func(b *testing.B, database testdb.Database) {
		ctx := b.Context()
		store := sharedStore(b, database)
		textbook, err := recipe.New(ctx, database.Open(b), database.Engine)
		require.NoError(b, err)
		var ours, theirs time.Duration
		for i := 0; b.Loop(); i++ {
			name := strconv.Itoa(i)
			began := time.Now()
			lock, err := store.Acquire(ctx, name)
			require.NoError(b, err)
			require.NoError(b, lock.Release(ctx))
			between := time.Now()
			unlock, err := textbook.Lock(ctx, name)
			require.NoError(b, err)
			require.NoError(b, unlock())
			ours += between.Sub(began)
			theirs += time.Since(between)
		}
		b.ReportMetric(float64(b.N)/ours.Seconds(), "pairs/s")
		b.ReportMetric(float64(theirs)/float64(ours), "x-recipe")
	})
}

// BenchmarkDistinctNames has 100 goroutines on one store, each with a name of its own.
func BenchmarkDistinctNames(b *testing.B) {
	eachEngine(b, func(b *testing.B, database testdb.Database) {
		store := sharedStore(b, database)
		var done atomic.Int64
		b.ResetTimer()
		require.NoError(b, harness.Concurrently(100, func(i int) error {
			name := fmt.Sprint(i)
			for done.Add(1) <= int64(b.N) {
				if err := store.Do(context.Background(), name, doNothing); err != nil {
					return err
				}
			}
			return nil
		}))
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pairs/s")
	})
}

// BenchmarkOneName has 64 clients contend for one lock, which each holds for 1 ms.
func BenchmarkOneName(b *testing.B) {
	for _, stores := range []int{64, 1} {
		b.Run(fmt.Sprint(stores, "-stores"), func(b *testing.B) {
			eachEngine(b, func(b *testing.B, database testdb.Database) {
				var section criticalSection
				hold := func(context.Context, *dblock.Lock) error { return section.enter(time.Millisecond) }
				var done atomic.Int64
				grants := make([]float64, 64)
				one := sharedStore(b, database)
				clients := make([]*dblock.Store, len(grants))
				for i := range clients {
					clients[i] = one
					if stores > 1 {
						clients[i] = sharedStore(b, database)
					}
				}

				b.ResetTimer()
				require.NoError(b, harness.Concurrently(len(clients), func(i int) error {
					for done.Add(1) <= int64(b.N) {
						if err := clients[i].Do(context.Background(), "x", hold); err != nil {
							return err
						}
						grants[i]++
					}
					return nil
				}))
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "grants/s")
				b.ReportMetric(recipe.Jain(grants), "jain")
			})
		})
	}
}
