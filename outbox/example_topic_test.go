package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/outbox"
)

// A typed topic needs no JSON of your own. Here a reminder is published for a time, and another is cancelled.
func ExampleTopic() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	defer db.Close()
	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)

	type reminder struct{ Email string }
	reminders := outbox.NewTopic[reminder](box, "reminders")

	remindAt := func(ctx context.Context, tx *sql.Tx, booking string, at time.Time) error {
		return reminders.Publish(ctx, tx, booking, reminder{Email: "ada@example.com"}, outbox.ID("remind-"+booking), outbox.At(at))
	}
	sendReminders := func(ctx context.Context) error {
		return reminders.Consume(ctx, "mailer", func(_ context.Context, r reminder, delivery *outbox.Delivery) error {
			fmt.Println("reminding", r.Email, "of booking", delivery.Key)
			return nil
		}, outbox.Rate(100, time.Minute))
	}

	for _, booking := range []string{"7", "8"} {
		exampleCheck(store.Transact(ctx, func(tx *sql.Tx) error { return remindAt(ctx, tx, booking, time.Now()) }))
	}
	fmt.Println(box.Cancel(ctx, "reminders", "7", "remind-7"))

	stopWhenDone := func(ctx context.Context) error {
		defer stop()
		for {
			stats, err := box.Stats(ctx)
			if err != nil || (len(stats) == 1 && stats[0].Pending == 0) {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	exampleCheck(store.Serve(ctx, time.Second, sendReminders, stopWhenDone))
	// Output:
	// true <nil>
	// reminding ada@example.com of booking 8
}
