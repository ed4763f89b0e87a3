// Command orderservice is the small service that docs/service.md explains.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// run opens the database and the store, and serves until a signal comes.
func run() error {
	ctx := context.Background()
	db, err := connect.Open(ctx, cmp.Or(os.Getenv("DBLOCK_URL"), "sqlite:orders.db"))
	if err != nil {
		return err
	}
	defer db.Close()

	store, err := dblock.New(ctx, db)
	if err != nil {
		return err
	}
	defer store.Close()

	s, err := newService(ctx, db, store)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("ADDRESS"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	return s.serve(listener)
}

// serve runs the HTTP server and the workers. At a signal the server stops first, because its requests still need the store.
func (s *service) serve(listener net.Listener) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server := &http.Server{Handler: http.TimeoutHandler(s.routes, 5*time.Second, ""), ReadTimeout: 5 * time.Second}
	go func() {
		log.Println(server.Serve(listener))
		stop()
	}()
	fmt.Println("listening on", listener.Addr())

	drained, markDrained := context.WithCancel(context.Background())
	context.AfterFunc(signalled, func() {
		_ = server.Shutdown(context.Background()) // The server's timeouts bound this wait.
		markDrained()
	})
	return s.store.Serve(drained, 20*time.Second,
		s.orders.Work,
		func(ctx context.Context) error { return s.changes.Consume(ctx, "history", s.recordChange) },
		func(ctx context.Context) error {
			return s.store.Schedule(ctx, "report", "30 2 * * *", s.writeReport, dblock.Retries(3), dblock.CatchUp(24*time.Hour))
		},
	)
}

// An order is the body of a request, and also the state of its saga.
type order struct {
	Amount int `json:"amount"`
}

// A change is the message that is published when an order gets a new status.
type change struct {
	Status string
}

type service struct {
	store   *dblock.Store
	changes *outbox.Topic[change]
	orders  *saga.Saga[order]
	routes  *http.ServeMux
}

// newService creates the tables, and sets up the outbox, the saga and the routes.
func newService(ctx context.Context, db *sql.DB, store *dblock.Store) (*service, error) {
	_, err := db.ExecContext(ctx, `
		CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT NOT NULL);
		CREATE TABLE IF NOT EXISTS history (order_id TEXT NOT NULL, status TEXT NOT NULL);
		CREATE TABLE IF NOT EXISTS reports (night TEXT PRIMARY KEY, paid INTEGER NOT NULL)`)
	if err != nil {
		return nil, err
	}

	box, err := outbox.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	s := &service{store: store, changes: outbox.NewTopic[change](box, "orders"), routes: http.NewServeMux()}

	s.orders, err = saga.Open(ctx, store, "order", []saga.Step[order]{
		{Name: "accept", Local: true, Do: s.setStatus("accepted"), Undo: s.setStatus("cancelled")},
		{Name: "charge", Do: charge, Undo: refund, Timeout: 5 * time.Second},
		{Name: "finish", Local: true, Do: s.setStatus("paid")},
	})
	if err != nil {
		return nil, err
	}

	idempotent, err := idempotency.Middleware(store, customerID)
	if err != nil {
		return nil, err
	}
	s.routes.Handle("POST /orders", idempotent(http.HandlerFunc(s.placeOrder)))
	return s, nil
}

// customerID keeps each customer's idempotency keys apart. A real service would check the password first.
func customerID(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
}

// placeOrder commits the order, the start of its saga and the response together.
func (s *service) placeOrder(w http.ResponseWriter, r *http.Request) {
	var placed order
	err := json.NewDecoder(r.Body).Decode(&placed)
	if err != nil || placed.Amount < 1 {
		http.Error(w, "give an amount of 1 or more", http.StatusBadRequest)
		return
	}

	ctx := r.Context()
	id := rand.Text()
	response := idempotency.Response{Status: http.StatusAccepted, Body: []byte(id + "\n")}
	err = s.store.Transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id, status) VALUES (?, 'placed')`, id); err != nil {
			return err
		}
		if err := s.orders.Start(ctx, tx, id, placed); err != nil {
			return err
		}
		return idempotency.Complete(ctx, tx, response)
	})
	if err != nil {
		log.Println("placing an order:", err)
		http.Error(w, "try again, with the same key", http.StatusInternalServerError)
		return
	}
	response.Write(w)
}

// setStatus returns a step's function, which changes the order's status and publishes the change.
func (s *service) setStatus(status string) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, call *saga.Call[order]) error {
		if _, err := call.Tx.ExecContext(ctx, `UPDATE orders SET status = ? WHERE id = ?`, status, call.ID); err != nil {
			return err
		}
		return s.changes.Publish(ctx, call.Tx, call.ID, change{Status: status})
	}
}

// charge and refund stand in for calls to a payment provider, which would get call.Key as an idempotency key.
func charge(_ context.Context, call *saga.Call[order]) error {
	if call.State.Amount > 100 {
		return saga.Refuse(errors.New("the card was declined"))
	}
	fmt.Printf("order %s: charged %d\n", call.ID, call.State.Amount)
	return nil
}

func refund(_ context.Context, call *saga.Call[order]) error {
	fmt.Printf("order %s: refunded %d\n", call.ID, call.State.Amount)
	return nil
}

// recordChange handles the messages of the topic "orders". It adds each change to the history exactly once.
func (s *service) recordChange(ctx context.Context, changed change, delivery *outbox.Delivery) error {
	return s.store.Transact(ctx, func(tx *sql.Tx) error {
		const insert = `INSERT INTO history (order_id, status) VALUES (?, ?)`
		if _, err := tx.ExecContext(ctx, insert, delivery.Key, changed.Status); err != nil {
			return err
		}
		return delivery.Complete(ctx, tx)
	})
}

// writeReport is the nightly job. It records how many orders have been paid so far.
func (s *service) writeReport(ctx context.Context, attempt *dblock.Attempt) error {
	return s.store.Transact(ctx, func(tx *sql.Tx) error {
		const insert = `INSERT INTO reports (night, paid) SELECT ?, COUNT(*) FROM orders WHERE status = 'paid'`
		if _, err := tx.ExecContext(ctx, insert, attempt.Run); err != nil {
			return err
		}
		return attempt.Complete(ctx, tx, nil)
	})
}
