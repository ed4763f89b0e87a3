// Command shop takes orders over HTTP, with idempotency keys. A saga reserves the stock, charges a card and waits for
// the payment's confirmation. Each change to an order is published, and the merchant is told of it by a webhook.
//
// The shop, the inventory, the payment service and the merchant each have a SQLite file and a port on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

// anyPort has a service listen on a free port of loopback.
const anyPort = "127.0.0.1:0"

// secret signs every request between the services. Real services would have random secrets, one for each pair.
const secret = "whsec_dGhlIGV4YW1wbGUncyBvbmx5IHNlY3JldA=="

func main() {
	address := flag.String("address", "127.0.0.1:8080", "where the shop listens")
	flag.Parse()
	if err := runUntilInterrupted(*address); err != nil {
		log.Fatal(err)
	}
}

// runUntilInterrupted runs the services on temporary files, until Ctrl-C.
func runUntilInterrupted(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "shop-")
	if err != nil {
		return err
	}

	err = run(ctx, dir, address, os.Stdout)
	return errors.Join(err, os.RemoveAll(dir))
}

// A worker is a call that runs until its store is shut down.
type worker = func(context.Context) error

// A service is what would be a program of its own.
type service struct {
	name    string
	address string
	schema  string
	// open adds the service's routes, and returns its workers.
	open func(context.Context, *dblock.Store, *http.ServeMux) ([]worker, error)
}

// run starts the four services with their files in dir, and stops them when ctx ends.
func run(ctx context.Context, dir, address string, out io.Writer) error {
	urls := map[string]string{}
	services := []service{
		{name: "shop", address: address, schema: shopSchema, open: (&shop{urls: urls}).open},
		{name: "inventory", address: anyPort, schema: inventorySchema, open: openInventory},
		{name: "payments", address: anyPort, schema: paymentsSchema, open: payments{urls: urls}.open},
		{name: "merchant", address: anyPort, schema: "SELECT 1", open: merchant{out: out}.open},
	}

	// All of them listen before any starts, since they need each other's addresses.
	listeners := make([]net.Listener, len(services))
	for i, s := range services {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.address)
		if err != nil {
			return err
		}
		defer listener.Close()
		listeners[i] = listener
		urls[s.name] = "http://" + listener.Addr().String()
	}

	const exampleOrder = `-u ada:secret -H 'Idempotency-Key: 1' -d '{"item": "tea", "amount": 5}'`
	fmt.Fprintf(out, "Order with: curl %s/orders %s\n", urls["shop"], exampleOrder)
	fmt.Fprintln(out, "Only tea is in stock, and a card is declined above 100. Ctrl-C stops the shop.")

	running, ctx := errgroup.WithContext(ctx)
	for i, s := range services {
		running.Go(func() error { return s.serve(ctx, dir, listeners[i]) })
	}
	return running.Wait()
}

func (s service) serve(ctx context.Context, dir string, listener net.Listener) error {
	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, s.name+".db"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, s.schema); err != nil {
		return err
	}
	store, err := dblock.New(ctx, db)
	if err != nil {
		return err
	}
	defer store.Close()

	mux := http.NewServeMux()
	workers, err := s.open(ctx, store, mux)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // Close ends it.
	return store.Serve(ctx, 10*time.Second, workers...)
}
