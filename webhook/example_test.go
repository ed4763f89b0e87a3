package webhook_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/webhook"
)

// A notice is stored in the application's transaction, and is then posted to a merchant's server.
func Example() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()

	store, err := dblock.New(ctx, db)
	if err != nil {
		panic(err)
	}
	defer store.Close()

	sender, err := webhook.Open(ctx, store) // creates the tables for webhooks
	if err != nil {
		panic(err)
	}

	// This server stands in for the merchant's.
	received := make(chan string, 1)
	merchant := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("webhook-id")
	}))
	defer merchant.Close()

	// Store the notice in the transaction that marks the order as paid.
	markPaid := func(id string) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			// Your own UPDATE of the order goes here.

			notice := webhook.Notice{Endpoint: "merchant-7", ID: "paid-" + id, Body: []byte(`{"status": "paid"}`)}
			return sender.Send(ctx, tx, notice)
		})
	}
	if err := markPaid("1042"); err != nil {
		panic(err)
	}

	// A real lookup reads the named endpoint's URL and secrets from your own tables.
	lookup := func(_ context.Context, name string) (webhook.Endpoint, error) {
		if name != "merchant-7" {
			return webhook.Endpoint{}, dblock.Permanent(fmt.Errorf("there is no endpoint %q", name))
		}
		return webhook.Endpoint{URL: merchant.URL, Secrets: []string{"whsec_YW4gZXhhbXBsZSdzIG9ubHkgc2VjcmV0"}}, nil
	}

	// Deliver blocks, so it gets a goroutine of its own. It needs AllowPrivate only because this merchant is on loopback.
	ended := make(chan error, 1)
	go func() { ended <- sender.Deliver(ctx, lookup, webhook.AllowPrivate()) }()
	fmt.Println("the merchant got", <-received)

	if err := store.Shutdown(ctx); err != nil {
		panic(err)
	}
	fmt.Println(<-ended)
	// Output:
	// the merchant got paid-1042
	// dblock: store is closed
}
