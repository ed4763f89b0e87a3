package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/dblock/dblock"
)

// Three processes start with a new release, and one of them fills the cache for it. The others wait until it has.
func ExampleStore_Once() {
	fleet := exampleNewFleet()
	defer fleet.Close()

	fillCache := func(ctx context.Context, store *dblock.Store, release string) error {
		_, err := store.Once(ctx, "fill-cache", release, func(_ context.Context, attempt *dblock.Attempt) error {
			fmt.Println("filling the cache for", attempt.Run)
			return nil
		})
		return err
	}

	fleet.concurrently(3, func(_ int, store *dblock.Store) error {
		return fillCache(context.Background(), store, "v1.4.0")
	})
	// Output: filling the cache for v1.4.0
}

// Every process schedules the report, and each night's report is written once.
func ExampleStore_Schedule() {
	fleet := exampleNewFleet(`CREATE TABLE reports (night TEXT)`)
	defer fleet.Close()
	ctx := context.Background()

	scheduleReport := func(ctx context.Context, store *dblock.Store, spec string) error {
		writeReport := func(ctx context.Context, attempt *dblock.Attempt) error {
			return store.Transact(ctx, func(tx *sql.Tx) error {
				if _, err := tx.ExecContext(ctx, `INSERT INTO reports (night) VALUES (?)`, attempt.Run); err != nil {
					return err
				}
				return attempt.Complete(ctx, tx, nil)
			})
		}
		return store.Schedule(ctx, "report", spec, writeReport, dblock.Retries(3), dblock.CatchUp(48*time.Hour))
	}

	// Here a night lasts a second. A real spec would be "CRON_TZ=Europe/Berlin 30 2 * * *".
	ended := make(chan error)
	for _, store := range fleet.stores {
		go func() { ended <- scheduleReport(ctx, store, "@every 1s") }()
	}
	for fleet.queryInt(`SELECT COUNT(DISTINCT night) FROM reports`) < 2 {
		time.Sleep(50 * time.Millisecond)
	}

	// Schedule blocks until its store shuts down.
	for _, store := range fleet.stores {
		exampleCheck(store.Shutdown(ctx))
		fmt.Println(<-ended)
	}
	fmt.Println("reports for each night:", fleet.queryInt(`SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM reports GROUP BY night)`))
	// Output:
	// dblock: store is closed
	// dblock: store is closed
	// dblock: store is closed
	// reports for each night: 1
}

// An HTTP handler charges once for each Idempotency-Key, however often the client tries.
// Package idempotency does the same as middleware.
func ExampleStore_Idempotent() {
	fleet := exampleNewFleet(`CREATE TABLE payments (id INTEGER PRIMARY KEY, details BLOB)`)
	defer fleet.Close()

	// charge commits the payment and its response together.
	charge := func(ctx context.Context, store *dblock.Store, attempt *dblock.Attempt, details []byte) ([]byte, error) {
		var response []byte
		err := store.Transact(ctx, func(tx *sql.Tx) error {
			var id int
			row := tx.QueryRowContext(ctx, `INSERT INTO payments (details) VALUES (?) RETURNING id`, details)
			if err := row.Scan(&id); err != nil {
				return err
			}
			response = fmt.Appendf(nil, "payment %d\n", id)
			return attempt.Complete(ctx, tx, response)
		})
		return response, err
	}

	handle := func(store *dblock.Store, w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil || key == "" {
			http.Error(w, "a body and an Idempotency-Key are needed", http.StatusBadRequest)
			return
		}

		// Clients choose their own keys, so each key gets its client's name in front. A real handler would check the password.
		client, _, ok := r.BasicAuth()
		if !ok {
			http.Error(w, "sign in first", http.StatusUnauthorized)
			return
		}
		key = client + ":" + key

		// A client that times out will try again, so the work must not stop halfway when the client disconnects.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Minute)
		defer cancel()

		request := fmt.Appendf(nil, "%s %s\n%s", r.Method, r.RequestURI, body)
		response, _, err := store.Idempotent(ctx, key, request, func(ctx context.Context, attempt *dblock.Attempt) ([]byte, error) {
			return charge(ctx, store, attempt, body)
		}, dblock.KeepFor(24*time.Hour))

		switch {
		case errors.Is(err, dblock.ErrKeyReused):
			http.Error(w, "the key was used for another request", http.StatusUnprocessableEntity)
		case errors.Is(err, dblock.ErrInvalid):
			http.Error(w, "the key is too long, or is not UTF-8", http.StatusBadRequest)
		case err != nil:
			http.Error(w, "try again, with the same key", http.StatusServiceUnavailable)
		default:
			_, _ = w.Write(response)
		}
	}

	post := func(store *dblock.Store, key, body string) {
		request := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body))
		request.Header.Set("Idempotency-Key", key)
		request.SetBasicAuth("ada", "secret")

		response := httptest.NewRecorder()
		handle(store, response, request)
		fmt.Print(response.Code, " ", response.Body)
	}
	post(fleet.stores[0], "k1", "10 EUR")
	post(fleet.stores[1], "k1", "10 EUR")
	post(fleet.stores[2], "k1", "99 EUR")
	post(fleet.stores[0], "k2", "10 EUR")
	// Output:
	// 200 payment 1
	// 200 payment 1
	// 422 the key was used for another request
	// 200 payment 2
}
