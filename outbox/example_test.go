package outbox_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/outbox"
)

// An order and its message commit together, and a consumer then gets the message.
func Example() {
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

	box, err := outbox.Open(ctx, store) // creates the outbox's tables
	if err != nil {
		panic(err)
	}

	// Publish the message in the transaction that saves the order.
	placeOrder := func(id string) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			// Your own INSERT of the order goes here.

			message := outbox.Message{Topic: "orders", Key: id, Payload: []byte("placed")}
			return box.Publish(ctx, tx, message)
		})
	}
	if err := placeOrder("1042"); err != nil {
		panic(err)
	}

	// Consume blocks, so it gets a goroutine of its own.
	handled := make(chan struct{}, 1)
	ended := make(chan error, 1)
	go func() {
		ended <- box.Consume(ctx, "orders", "mailer", func(_ context.Context, delivery *outbox.Delivery) error {
			fmt.Printf("order %s was %s\n", delivery.Key, delivery.Payload)
			handled <- struct{}{}
			return nil
		})
	}()
	<-handled

	// Shutdown lets the handler finish, and then Consume returns.
	if err := store.Shutdown(ctx); err != nil {
		panic(err)
	}
	fmt.Println(<-ended)
	// Output:
	// order 1042 was placed
	// dblock: store is closed
}
