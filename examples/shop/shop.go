package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/webhook"
)

const shopSchema = `CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT NOT NULL)`

// A shop takes orders, and runs a saga for each.
type shop struct {
	// urls has the address of each service.
	urls map[string]string

	store   *dblock.Store
	changes *outbox.Topic[change]
	sender  *webhook.Sender
	orders  *saga.Saga[order]
}

// A change is an order's new status.
type change struct {
	Order  string `json:"order"`
	Status string `json:"status"`
}

// An order is a customer's request, and the state of its saga.
type order struct {
	Item   string `json:"item"`
	Amount int    `json:"amount"`
}

// open sets up the outbox, the webhook sender, the saga and the routes.
func (s *shop) open(ctx context.Context, store *dblock.Store, mux *http.ServeMux) ([]worker, error) {
	s.store = store
	box, err := outbox.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	s.changes = outbox.NewTopic[change](box, "orders")
	s.sender, err = webhook.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	s.orders, err = saga.Open(ctx, store, "order", s.steps())
	if err != nil {
		return nil, err
	}

	once, err := idempotency.Middleware(store, customerID)
	if err != nil {
		return nil, err
	}
	mux.Handle("POST /orders", once(http.HandlerFunc(s.place)))
	mux.Handle("POST /paid", receiver(s.paid))

	return []worker{
		s.orders.Work,
		func(ctx context.Context) error { return s.changes.Consume(ctx, "notifier", s.notify) },
		func(ctx context.Context) error {
			return s.sender.Deliver(ctx, always(s.urls["merchant"]), webhook.AllowPrivate())
		},
	}, nil
}

func (s *shop) steps() []saga.Step[order] {
	itemOf := func(c *saga.Call[order]) string { return c.State.Item }
	chargeOf := func(c *saga.Call[order]) charge { return charge{Order: c.ID, Amount: c.State.Amount} }
	return []saga.Step[order]{
		{Name: "accept", Local: true, Do: s.becomes("accepted"), Undo: s.becomes("cancelled")},
		sagahttp.Step[struct{}]("reserve", s.urls["inventory"]+"/reserve", itemOf, nil, sagahttp.Secrets(secret)),
		sagahttp.Step[struct{}]("charge", s.urls["payments"]+"/charge", chargeOf, nil, sagahttp.Secrets(secret)),
		{Name: "paid", Local: true, Do: s.becomes("paid"), Await: true, AwaitTimeout: time.Hour},
	}
}

// customerID returns the id of the customer who makes a request, which stays the same when a password or a token changes.
// A real shop would check the password first.
func customerID(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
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
	err := s.store.Transact(ctx, func(tx *sql.Tx) error {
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
	return s.changes.Publish(ctx, tx, id, change{Order: id, Status: status})
}

// becomes returns a saga's call that records a status. The step is Local, so the call has the saga's own transaction.
func (s *shop) becomes(status string) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, c *saga.Call[order]) error { return s.record(ctx, c.Tx, c.ID, status) }
}

// paid is the payment service's confirmation, which may come more than once.
func (s *shop) paid(ctx context.Context, orderID string, _ []byte) error {
	err := s.orders.Signal(ctx, orderID, "paid", nil)
	if errors.Is(err, dblock.ErrConflict) { // the saga has rolled back, and has refunded the payment
		return nil
	}
	return err
}

// notify turns a change into a notice, exactly once.
func (s *shop) notify(ctx context.Context, _ change, d *outbox.Delivery) error {
	return s.store.Transact(ctx, func(tx *sql.Tx) error {
		if err := s.sender.Send(ctx, tx, webhook.Notice{Endpoint: "merchant", ID: d.ID, Body: d.Payload}); err != nil {
			return err
		}
		return d.Complete(ctx, tx)
	})
}
