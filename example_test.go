package dblock_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

func sendInvoices(ctx context.Context, db *sql.DB) error {
	store, err := dblock.New(ctx, db) // your *sql.DB; creates its tables
	if err != nil {
		return err
	}
	defer store.Close()

	return store.Do(ctx, "invoices", func(ctx context.Context, lock *dblock.Lock) error {
		// One process is here at a time. ctx ends if the lock is lost.
		fmt.Println("holding", lock.Name())
		return ctx.Err()
	})
}

func Example() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	fmt.Println(sendInvoices(ctx, db))
	// Output:
	// holding invoices
	// <nil>
}
