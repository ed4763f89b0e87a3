package dblock_test

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

// Every list that can be long is read in pages in the same way.
func ExampleCursor() {
	printRuns := func(ctx context.Context, store *dblock.Store) error {
		var cursor string
		for {
			runs, err := store.Runs(ctx, "report", 100, dblock.Cursor(&cursor))
			for _, run := range runs {
				fmt.Println(run.Run, run.State)
			}
			if err != nil || cursor == "" {
				return err
			}
		}
	}

	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	store, err := dblock.New(ctx, db)
	if err != nil {
		panic(err)
	}
	defer store.Close()

	if _, err := store.Once(ctx, "report", "monday", func(context.Context, *dblock.Attempt) error { return nil }); err != nil {
		panic(err)
	}
	if err := printRuns(ctx, store); err != nil {
		panic(err)
	}
	// Output: monday succeeded
}
