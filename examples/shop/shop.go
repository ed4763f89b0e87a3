package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

const shopSchema = `CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT NOT NULL)`

// A shop takes orders, and runs a saga for each.
type shop struct {
	*service.Service
	// These are the URLs of the other services.
	inventory string
	payments  string
	merchant  string

	box    *outbox.Box
	sender *webhook.Sender
	orders *saga.Saga[order]
}

// An order is a customer's request, and the state of its saga.
type order struct {
	Item   string `json:"item"`
	Amount int    `json:"amount"`
}

// open sets up the outbox, the webhook sender, the saga and the HTTP handlers.
func (s *shop) open(ctx context.Context) (err error) {
	s.box, err = outbox.Open(ctx, s.Store)
	if err != nil {
		return err
	}
	s.sender, err = webhook.Open(ctx, s.Store)
	if err != nil {
		return err
	}

	s.orders, err = saga.Open(ctx, s.Store, "order", []saga.Step[order]{
		{Name: "accept", Local: true, Do: s.becomes("accepted"), Undo: s.becomes("cancelled")},
		{Name: "reserve", Do: post(s.inventory + "/reserve"), Undo: post(s.inventory + "/release"), Timeout: 5 * time.Second},
		{Name: "charge", Do: post(s.payments + "/charge"), Undo: post(s.payments + "/refund"), Timeout: 5 * time.Second},
		{Name: "paid", Local: true, Do: s.becomes("paid"), Await: true, AwaitTimeout: time.Hour},
	})
	if err != nil {
		return err
	}

	once, err := idempotency.Middleware(s.Store, customerID)
	if err != nil {
		return err
	}
	s.Handle("POST /orders", once(http.HandlerFunc(s.place)))
	s.HandleFunc("POST /paid", s.paid)
	return nil
}

// customerID returns the id of the customer who makes a request, which stays the same when a password or a token changes.
// A real shop would check the password first.
func customerID(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
}

// post returns a saga's call that is a request to another service.
func post(url string) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, c *saga.Call[order]) error {
		return service.Post(ctx, url, service.Request{Key: c.Key, Order: c.ID, Item: c.State.Item, Amount: c.State.Amount})
	}
}

// place commits the order, its event, its saga and the response together.
func (s *shop) place(w http.ResponseWriter, r *http.Request) {
	var o order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil || o.Amount < 1 {
		http.Error(w, "give an item, and an amount of 1 or more", http.StatusBadRequest)
		return
	}

	ctx := r.Context()
	id := rand.Text()[:8]
	response := idempotency.Response{Status: http.StatusAccepted, Body: []byte(id + "\n")}
	err := s.Transact(ctx, func(tx *sql.Tx) error {
		if err := s.record(ctx, tx, id, "placed"); err != nil {
			return err
		}
		if err := s.orders.Start(ctx, tx, id, o); err != nil {
			return err
		}
		return idempotency.Complete(ctx, tx, response)
	})
	if err != nil {
		http.Error(w, "the order could not be placed", http.StatusInternalServerError)
		return
	}
	response.Write(w)
}

// record sets an order's status, and publishes that change in the same transaction.
func (s *shop) record(ctx context.Context, tx *sql.Tx, id, status string) error {
	if _, err := tx.ExecContext(ctx, `INSERT OR REPLACE INTO orders VALUES (?, ?)`, id, status); err != nil {
		return err
	}
	event := fmt.Appendf(nil, `{"order": %q, "status": %q}`, id, status)
	return s.box.Publish(ctx, tx, outbox.Message{Topic: "orders", Key: id, Payload: event})
}

// becomes returns a saga's call that records a status. The step is Local, so the call has the saga's own transaction.
func (s *shop) becomes(status string) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, c *saga.Call[order]) error { return s.record(ctx, c.Tx, c.ID, status) }
}

// paid is the payment service's confirmation, which may come more than once.
func (s *shop) paid(w http.ResponseWriter, r *http.Request) {
	var payment service.Request
	err := json.NewDecoder(r.Body).Decode(&payment)
	if err == nil {
		err = s.orders.Signal(r.Context(), payment.Order, "paid", nil)
	}
	// ErrConflict is no failure here, since a saga that has rolled back has refunded the payment.
	if err != nil && !errors.Is(err, dblock.ErrConflict) {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// notify turns an event into a notice, exactly once.
func (s *shop) notify(ctx context.Context, d *outbox.Delivery) error {
	return s.Transact(ctx, func(tx *sql.Tx) error {
		if err := s.sender.Send(ctx, tx, webhook.Notice{Endpoint: "merchant", ID: d.ID, Body: d.Payload}); err != nil {
			return err
		}
		return d.Complete(ctx, tx)
	})
}

// lookup tells the webhook sender where the merchant is, and how to sign its notices.
func (s *shop) lookup(context.Context, string) (webhook.Endpoint, error) {
	return webhook.Endpoint{URL: s.merchant, Secrets: []string{merchantSecret}}, nil
}

// work runs the shop's workers until ctx ends, or one of them fails.
func (s *shop) work(ctx context.Context) error {
	ended := make(chan error, 3)
	go func() { ended <- s.orders.Work(ctx) }()
	go func() { ended <- s.box.Consume(ctx, "orders", "notifier", s.notify) }()
	go func() { ended <- s.sender.Deliver(ctx, s.lookup, webhook.AllowPrivate()) }()

	err := <-ended
	if ctx.Err() != nil {
		return nil // The shop was asked to stop.
	}
	return err
}
