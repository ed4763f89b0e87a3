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
	"sync"
	"syscall"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, cmp.Or(os.Getenv("DBLOCK_URL"), "sqlite:orders.db"), listener)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run opens the database and the store, and serves until ctx ends.
func run(ctx context.Context, url string, listener net.Listener) error {
	db, err := connect.Open(ctx, url)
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
	return s.serve(ctx, listener)
}

// An order is the body of a request, and also the state of its saga.
type order struct {
	Amount int `json:"amount"`
}

type service struct {
	db      *sql.DB
	store   *dblock.Store
	box     *outbox.Box
	orders  *saga.Saga[order]
	handler http.Handler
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

	s := &service{db: db, store: store}
	s.box, err = outbox.Open(ctx, store)
	if err != nil {
		return nil, err
	}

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
	mux := http.NewServeMux()
	mux.Handle("POST /orders", idempotent(http.HandlerFunc(s.placeOrder)))
	s.handler = mux
	return s, nil
}

// inTransaction calls fn in a transaction, and commits unless fn fails.
func (s *service) inTransaction(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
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
	err = s.inTransaction(ctx, func(tx *sql.Tx) error {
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
		return s.box.Publish(ctx, call.Tx, outbox.Message{Topic: "orders", Key: call.ID, Payload: []byte(status)})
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
func (s *service) recordChange(ctx context.Context, delivery *outbox.Delivery) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		const insert = `INSERT INTO history (order_id, status) VALUES (?, ?)`
		if _, err := tx.ExecContext(ctx, insert, delivery.Key, string(delivery.Payload)); err != nil {
			return err
		}
		return delivery.Complete(ctx, tx)
	})
}

// writeReport is the nightly job. It records how many orders have been paid so far.
func (s *service) writeReport(ctx context.Context, attempt *dblock.Attempt) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		const insert = `INSERT INTO reports (night, paid) SELECT ?, COUNT(*) FROM orders WHERE status = 'paid'`
		if _, err := tx.ExecContext(ctx, insert, attempt.Run); err != nil {
			return err
		}
		return attempt.Complete(ctx, tx, nil)
	})
}

// serve runs the HTTP server and the workers until ctx ends or one of them fails, and then stops them all.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	// The workers' context does not end with ctx, so that a signal does not cut their handlers short.
	workCtx := context.WithoutCancel(ctx)
	server := &http.Server{Handler: s.handler, ReadHeaderTimeout: 5 * time.Second}
	tasks := []func() error{
		func() error { return server.Serve(listener) },
		func() error { return s.orders.Work(workCtx) },
		func() error { return s.box.Consume(workCtx, "orders", "history", s.recordChange) },
		func() error {
			return s.store.Schedule(workCtx, "report", "30 2 * * *", s.writeReport, dblock.Retries(3), dblock.CatchUp(24*time.Hour))
		},
	}

	ended := make(chan error, len(tasks))
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() { ended <- task() })
	}

	// Each task blocks until it is stopped, so a task that returns before then has failed.
	var taskErr error
	select {
	case <-ctx.Done():
	case taskErr = <-ended:
	}

	// The HTTP server stops first, because the requests that are under way still need the store.
	stopCtx, cancel := context.WithTimeout(workCtx, 20*time.Second)
	defer cancel()
	serverErr := server.Shutdown(stopCtx)
	storeErr := s.store.Shutdown(stopCtx)
	running.Wait()
	return errors.Join(taskErr, serverErr, storeErr)
}
