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

func main() {
	address := flag.String("address", "127.0.0.1:8080", "where the shop listens")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	dir, err := os.MkdirTemp("", "shop-")
	if err == nil {
		err = errors.Join(run(ctx, dir, *address, os.Stdout), os.RemoveAll(dir))
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir, address string, out io.Writer) (err error) {
	var s shop
	if s.Service, err = service.Start(ctx, dir, "shop", address, shopSchema); err != nil {
		return err
	}
	for url, start := range map[*string]func() (*service.Service, error){
		&s.inventory: func() (*service.Service, error) { return startInventory(ctx, dir) },
		&s.payments:  func() (*service.Service, error) { return startPayments(ctx, dir, s.URL) },
		&s.merchant:  func() (*service.Service, error) { return startMerchant(ctx, dir, out) },
	} {
		other, failure := start()
		if failure != nil {
			return errors.Join(failure, s.Stop())
		}
		*url = other.URL
		defer func() { err = errors.Join(err, other.Stop()) }()
	}
	defer func() { err = errors.Join(err, s.Stop()) }()
	if err := s.open(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Order with: curl %s/orders -u ada:secret -H 'Idempotency-Key: 1' -d '{\"item\": \"tea\", \"amount\": 5}'\n", s.URL)
	fmt.Fprintln(out, "Only tea is in stock, and a card is declined above 100. Ctrl-C stops the shop.")
	return s.work(ctx)
}
