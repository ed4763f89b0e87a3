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
	"os"
	"os/signal"

	"github.com/dblock/dblock/examples/internal/service"
)

// anyPort has a service listen on a free port of loopback.
const anyPort = "127.0.0.1:0"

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

// run starts the four services with their files in dir, and stops them when ctx ends.
func run(ctx context.Context, dir, address string, out io.Writer) (err error) {
	// The services are stopped in the order of their starts, so the shop's work ends while the others still answer.
	var started []*service.Service
	defer func() {
		for _, s := range started {
			err = errors.Join(err, s.Stop())
		}
	}()

	own, err := service.Start(ctx, dir, "shop", address, shopSchema)
	if err != nil {
		return err
	}
	started = append(started, own)

	inventory, err := startInventory(ctx, dir)
	if err != nil {
		return err
	}
	started = append(started, inventory)

	payments, err := startPayments(ctx, dir, own.URL)
	if err != nil {
		return err
	}
	started = append(started, payments)

	merchant, err := startMerchant(ctx, dir, out)
	if err != nil {
		return err
	}
	started = append(started, merchant)

	s := &shop{
		Service:   own,
		inventory: inventory.URL,
		payments:  payments.URL,
		merchant:  merchant.URL,
	}
	if err := s.open(ctx); err != nil {
		return err
	}
	const exampleOrder = `-u ada:secret -H 'Idempotency-Key: 1' -d '{"item": "tea", "amount": 5}'`
	fmt.Fprintf(out, "Order with: curl %s/orders %s\n", s.URL, exampleOrder)
	fmt.Fprintln(out, "Only tea is in stock, and a card is declined above 100. Ctrl-C stops the shop.")
	return s.work(ctx)
}
