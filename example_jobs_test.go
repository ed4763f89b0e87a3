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

// Three nodes start with a new release, and one of them fills the cache for it. The others wait until it has.
func ExampleStore_Once() {
	f := newFleet("")
	defer f.close()
	f.together(3, func(_ int, store *dblock.Store) error {
		_, err := store.Once(context.Background(), "fill-cache", "v1.4.0", func(_ context.Context, attempt *dblock.Attempt) error {
			fmt.Println("filling the cache for", attempt.Run)
			return nil
		})
		return err
	})
	// Output: filling the cache for v1.4.0
}

// Every node schedules the report, and each night's is written once.
func ExampleStore_Schedule() {
	f := newFleet(`CREATE TABLE reports (night TEXT)`)
	defer f.close()
	ctx, db := context.Background(), f.db
	// Here a night lasts a second. A real spec would be "CRON_TZ=Europe/Berlin 30 2 * * *".
	const spec = "@every 1s"
	schedule := func(store *dblock.Store) error {
		return store.Schedule(ctx, "report", spec, func(ctx context.Context, attempt *dblock.Attempt) error {
			return inTx(ctx, db, func(tx *sql.Tx) error {
				if _, err := tx.ExecContext(ctx, `INSERT INTO reports (night) VALUES (?)`, attempt.Run); err != nil {
					return err
				}
				return attempt.Complete(ctx, tx, nil)
			})
		}, dblock.Retries(3), dblock.CatchUp(48*time.Hour))
	}

	ended := make(chan error)
	for _, store := range f.nodes {
		go func() { ended <- schedule(store) }() // it blocks until the node shuts down
	}
	for f.number(`SELECT COUNT(DISTINCT night) FROM reports`) < 2 {
		time.Sleep(50 * time.Millisecond)
	}
	for _, store := range f.nodes {
		check(store.Shutdown(ctx))
		fmt.Println(<-ended)
	}
	fmt.Println("reports for each night:", f.number(`SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM reports GROUP BY night)`))
	// Output:
	// dblock: store is closed
	// dblock: store is closed
	// dblock: store is closed
	// reports for each night: 1
}

// An HTTP handler charges once for each Idempotency-Key, however often the client tries. Package idempotency does this as middleware.
func ExampleStore_Idempotent() {
	f := newFleet(`CREATE TABLE payments (id INTEGER PRIMARY KEY, details BLOB)`)
	defer f.close()
	pay := func(store *dblock.Store, w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		key := r.Header.Get("Idempotency-Key")
		if err != nil || key == "" {
			http.Error(w, "a body and an Idempotency-Key are needed", http.StatusBadRequest)
			return
		}
		// Clients choose their keys, so keep each client's apart. A real handler would check the password.
		client, _, ok := r.BasicAuth()
		if !ok {
			http.Error(w, "sign in first", http.StatusUnauthorized)
			return
		}
		// A client that times out will retry, so its leaving must not stop the work halfway.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Minute)
		defer cancel()
		request := fmt.Appendf(nil, "%s %s\n%s", r.Method, r.RequestURI, body)
		response, _, err := store.Idempotent(ctx, client+":"+key, request, func(ctx context.Context, attempt *dblock.Attempt) (response []byte, err error) {
			err = inTx(ctx, f.db, func(tx *sql.Tx) error {
				var id int
				if err := tx.QueryRowContext(ctx, `INSERT INTO payments (details) VALUES (?) RETURNING id`, body).Scan(&id); err != nil {
					return err
				}
				response = fmt.Appendf(nil, "payment %d\n", id)
				return attempt.Complete(ctx, tx, response)
			})
			return response, err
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

	for i, call := range [][2]string{{"k1", "10 EUR"}, {"k1", "10 EUR"}, {"k1", "99 EUR"}, {"k2", "10 EUR"}} {
		request := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/payments", strings.NewReader(call[1]))
		request.Header.Set("Idempotency-Key", call[0])
		request.SetBasicAuth("ada", "secret")
		response := httptest.NewRecorder()
		pay(f.nodes[i%3], response, request)
		fmt.Print(response.Code, " ", response.Body)
	}
	// Output:
	// 200 payment 1
	// 200 payment 1
	// 422 the key was used for another request
	// 200 payment 2
}
