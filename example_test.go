package dblock_test

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

func Example() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:") // or the *sql.DB that you already have
	if err != nil {
		panic(err)
	}
	defer db.Close()

	store, err := dblock.New(ctx, db) // creates dblock's tables
	if err != nil {
		panic(err)
	}
	defer store.Close()

	err = store.Do(ctx, "invoices", func(ctx context.Context, lock *dblock.Lock) error {
		// Only one process is here at a time. ctx ends if the lock is lost.
		fmt.Println("holding", lock.Name())
		return ctx.Err()
	})
	if err != nil {
		panic(err)
	}
	// Output: holding invoices
}
