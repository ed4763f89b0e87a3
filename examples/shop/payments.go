package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/outbox"
)

const paymentsSchema = `CREATE TABLE IF NOT EXISTS charges (id TEXT, amount INTEGER)`

// startPayments starts the payment service. It takes a charge at once,
// and confirms that to the shop a little later, through an outbox of its own.
func startPayments(ctx context.Context, dir, shopURL string) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "payments", anyPort, paymentsSchema)
	if err != nil {
		return nil, err
	}
	box, err := outbox.Open(ctx, s.Store)
	if err != nil {
		return nil, err
	}

	s.Guard("/charge", s.Barrier.Do, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		const chargeUpToLimit = `INSERT INTO charges SELECT ?1, ?2 WHERE ?2 <= 100`
		if err := service.Update(ctx, tx, "the card was declined", chargeUpToLimit, r.Order, r.Amount); err != nil {
			return err
		}
		return box.Publish(ctx, tx, outbox.Message{Topic: "cleared", Key: r.Order, Delay: 300 * time.Millisecond})
	})
	s.Settle("/refund", s.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?, ?)`, r.Order, -r.Amount)
		return err
	})

	confirm := func(ctx context.Context, cleared *outbox.Delivery) error {
		return service.Post(ctx, shopURL+"/paid", service.Request{Order: cleared.Key})
	}
	go func() { _ = box.Consume(ctx, "cleared", "shop", confirm) }() // The consumer ends with ctx.
	return s, nil
}
