package saga_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

// BenchmarkRun runs sagas of three steps, 50 at a time, on a pool of 10.
func BenchmarkRun(b *testing.B) {
	for _, engine := range testdb.Engines() {
		for _, kind := range []string{"plain", "local", "locking"} {
			if kind == "locking" && engine == testdb.SQLite {
				continue // a Local step is the file's one writer
			}
			b.Run(fmt.Sprint(engine, "/", kind), func(b *testing.B) { benchmarkRun(b, engine, kind) })
		}
	}
}

func benchmarkRun(b *testing.B, engine testdb.Engine, kind string) {
	const callers, poolSize = 50, 10
	pool := engine.New(b).Open(b)
	pool.SetMaxOpenConns(poolSize)
	store, err := dblock.New(b.Context(), pool)
	require.NoError(b, err)
	defer func() { require.NoError(b, store.Close()) }()

	do := succeed[int]
	if kind == "locking" {
		do = func(ctx context.Context, c *call) error { return store.Do(ctx, c.Key, doNothing) }
	}
	var steps []step
	for _, name := range []string{"a", "b", "c"} {
		steps = append(steps, step{Name: name, Local: kind != "plain", Do: do})
	}
	orders, err := saga.Open(b.Context(), store, "order", steps)
	require.NoError(b, err)

	b.ResetTimer()
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for id := caller; id < b.N; id += callers {
				if _, err := orders.Run(b.Context(), fmt.Sprint(id), 0); err != nil {
					b.Error(err)
				}
			}
		})
	}
	wg.Wait()
	b.StopTimer()
}
