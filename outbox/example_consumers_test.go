package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/outbox"
)

// A handler's writes to the store's database happen exactly once, however often the message is delivered.
func ExampleDelivery_Complete() {
	ctx := context.Background()
	db, store := exampleOpen(`CREATE TABLE invoices (order_id TEXT)`)
	defer db.Close()
	defer store.Close()
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)

	writeInvoices := func(ctx context.Context, box *outbox.Box, store *dblock.Store) error {
		return box.Consume(ctx, "orders", "billing", func(ctx context.Context, delivery *outbox.Delivery) error {
			return store.Transact(ctx, func(tx *sql.Tx) error {
				if _, err := tx.ExecContext(ctx, `INSERT INTO invoices (order_id) VALUES (?)`, delivery.Key); err != nil {
					return err
				}
				return delivery.Complete(ctx, tx)
			})
		})
	}

	exampleCheck(box.PublishNow(ctx, outbox.Message{Topic: "orders", Key: "1042"}))
	ended := make(chan error, 1)
	go func() { ended <- writeInvoices(ctx, box, store) }()

	var invoices int
	for invoices == 0 {
		time.Sleep(10 * time.Millisecond)
		exampleCheck(db.QueryRowContext(ctx, `SELECT COUNT(*) FROM invoices`).Scan(&invoices))
	}
	fmt.Println("invoices:", invoices)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output: invoices: 1
}

// A handler fails twice, and the message is delivered again after each retry delay.
func ExampleBackoff() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)
	exampleCheck(box.PublishNow(ctx, outbox.Message{Topic: "orders"}))

	sent := make(chan struct{}, 1)
	sendMail := func(_ context.Context, delivery *outbox.Delivery) error {
		fmt.Println("attempt", delivery.Attempt)
		if delivery.Attempt < 3 {
			return errors.New("the mail server is down")
		}
		sent <- struct{}{}
		return nil
	}

	retryDelays := outbox.Backoff(10*time.Millisecond, 20*time.Millisecond)
	ended := make(chan error, 1)
	go func() { ended <- box.Consume(ctx, "orders", "mailer", sendMail, retryDelays) }()
	<-sent

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
}

// A message fails for good and becomes a dead letter. Once the cause is fixed, Redrive has it delivered again.
func ExampleBox_Redrive() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)
	exampleCheck(box.Subscribe(ctx, "orders", "mailer"))
	exampleCheck(box.PublishNow(ctx, outbox.Message{Topic: "orders", ID: "order-1042"}))

	var fixed atomic.Bool
	sent := make(chan string, 1)
	ended := make(chan error, 1)
	go func() {
		ended <- box.Consume(ctx, "orders", "mailer", func(_ context.Context, delivery *outbox.Delivery) error {
			if !fixed.Load() {
				return dblock.Permanent(errors.New("the template is missing"))
			}
			sent <- delivery.ID
			return nil
		})
	}()

	var dead []outbox.Failure
	for len(dead) == 0 {
		time.Sleep(10 * time.Millisecond)
		dead, err = box.Dead(ctx, "orders", "mailer", 10)
		exampleCheck(err)
	}
	fmt.Printf("%s is dead: %s\n", dead[0].ID, dead[0].Error)

	fixed.Store(true)
	_, err = box.Redrive(ctx, "orders", "mailer", dead[0].ID)
	exampleCheck(err)
	fmt.Println(<-sent, "is sent")

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output:
	// order-1042 is dead: the template is missing
	// order-1042 is sent
}

// A relay passes a topic's messages on to a broker. Here a channel stands in for the broker.
func ExampleBox_Relay() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)

	// send returns nil once the broker has acknowledged the message.
	relayOrders := func(ctx context.Context, box *outbox.Box, send func(context.Context, outbox.Message) error) error {
		return box.Relay(ctx, "orders", "broker", func(ctx context.Context, batch []outbox.Message) error {
			for _, message := range batch {
				if err := send(ctx, message); err != nil {
					return err
				}
			}
			return nil
		})
	}

	err = box.PublishNow(ctx,
		outbox.Message{Topic: "orders", Key: "1042", Payload: []byte("placed")},
		outbox.Message{Topic: "orders", Key: "1042", Payload: []byte("paid")},
	)
	exampleCheck(err)

	broker := make(chan string, 2)
	ended := make(chan error, 1)
	go func() {
		ended <- relayOrders(ctx, box, func(_ context.Context, message outbox.Message) error {
			broker <- string(message.Payload)
			return nil
		})
	}()
	fmt.Println(<-broker)
	fmt.Println(<-broker)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output:
	// placed
	// paid
}

// exampleOpen returns a store on a new database in memory, after it has run the given statements there.
func exampleOpen(statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
