package webhook_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/webhook"
)

const exampleSecret = "whsec_YW4gZXhhbXBsZSdzIG9ubHkgc2VjcmV0"

// A receiver checks each request's signature with the library of Standard Webhooks.
func Example_receiver() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	sender, err := webhook.Open(ctx, store)
	exampleCheck(err)

	newReceiver := func(verifier *standardwebhooks.Webhook) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
			if err != nil {
				http.Error(w, "the body could not be read", http.StatusBadRequest)
				return
			}
			if err := verifier.Verify(body, r.Header); err != nil {
				http.Error(w, "the signature is wrong", http.StatusUnauthorized)
				return
			}
			fmt.Printf("verified %s: %s\n", r.Header.Get("webhook-id"), body)
		}
	}

	verifier, err := standardwebhooks.NewWebhook(exampleSecret)
	exampleCheck(err)
	merchant := httptest.NewServer(newReceiver(verifier))
	defer merchant.Close()

	exampleSend(store, sender, "paid-1042")
	ended := make(chan error, 1)
	go func() { ended <- sender.Deliver(ctx, exampleLookup(merchant), webhook.AllowPrivate()) }()
	fmt.Println("delivered:", exampleAwaitOutcome(sender, "paid-1042").Delivered)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output:
	// verified paid-1042: {"status": "paid"}
	// delivered: true
}

// A receiver fails until the attempts run out, so the notice becomes a dead letter. Redrive has it sent again.
func ExampleSender_Redrive() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	sender, err := webhook.Open(ctx, store)
	exampleCheck(err)

	var healthy atomic.Bool
	merchant := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !healthy.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer merchant.Close()

	exampleSend(store, sender, "paid-1042")
	oneRetry := webhook.Backoff(10 * time.Millisecond)
	ended := make(chan error, 1)
	go func() { ended <- sender.Deliver(ctx, exampleLookup(merchant), oneRetry, webhook.AllowPrivate()) }()

	status := exampleAwaitOutcome(sender, "paid-1042")
	fmt.Printf("dead: %t, after %d attempts, with status %d\n", status.Dead, status.Attempts, status.Code)

	healthy.Store(true)
	_, err = sender.Redrive(ctx, "merchant-7", "paid-1042")
	exampleCheck(err)
	fmt.Println("delivered:", exampleAwaitOutcome(sender, "paid-1042").Delivered)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output:
	// dead: true, after 2 attempts, with status 500
	// delivered: true
}

// exampleSend commits a notice for the endpoint "merchant-7".
func exampleSend(store *dblock.Store, sender *webhook.Sender, id string) {
	ctx := context.Background()
	notice := webhook.Notice{Endpoint: "merchant-7", ID: id, Body: []byte(`{"status": "paid"}`)}
	exampleCheck(store.Transact(ctx, func(tx *sql.Tx) error { return sender.Send(ctx, tx, notice) }))
}

// exampleLookup returns a lookup that leads every endpoint to the given server.
func exampleLookup(server *httptest.Server) func(context.Context, string) (webhook.Endpoint, error) {
	return func(context.Context, string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: server.URL, Secrets: []string{exampleSecret}}, nil
	}
}

// exampleAwaitOutcome waits until a notice for "merchant-7" is delivered or dead.
func exampleAwaitOutcome(sender *webhook.Sender, id string) webhook.Status {
	for {
		status, err := sender.Status(context.Background(), "merchant-7", id)
		exampleCheck(err)
		if status.Delivered || status.Dead {
			return status
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// exampleOpen returns a store on a new database in memory, after it has run the given statements there.
func exampleOpen(statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
