package examples_test

import (
	"context"
	"fmt"
	"os"

	"github.com/dblock/dblock"
)

// Readers share the lock, and never see the two files half rebuilt.
func Example_cacheUnderAReadWriteLock() {
	f := newFleet("")
	defer f.close()
	ctx := context.Background()
	rebuild := func(store *dblock.Store, edition int) error {
		return store.Do(ctx, "cache", func(context.Context, *dblock.Lock) error {
			check(os.WriteFile(f.dir+"/index", fmt.Append(nil, edition), 0o600))
			return os.WriteFile(f.dir+"/pages", fmt.Append(nil, edition), 0o600)
		})
	}
	check(rebuild(f.nodes[0], 0))

	whole := make([]bool, 6)
	f.together(9, func(i int, store *dblock.Store) error {
		if i >= len(whole) {
			return rebuild(store, i)
		}
		return store.Do(ctx, "cache", func(context.Context, *dblock.Lock) error {
			whole[i] = string(must(os.ReadFile(f.dir+"/index"))) == string(must(os.ReadFile(f.dir+"/pages")))
			return nil
		}, dblock.Shared())
	})
	fmt.Println(whole)
	// Output: [true true true true true true]
}
