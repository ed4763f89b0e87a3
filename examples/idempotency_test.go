package examples_test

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

// payments charges once for each Idempotency-Key, however often the client tries.
func payments(db *sql.DB, store *dblock.Store) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		key := r.Header.Get("Idempotency-Key")
		if err != nil || key == "" {
			http.Error(w, "a body and an Idempotency-Key are needed", http.StatusBadRequest)
			return
		}
		// Clients choose their keys, so keep each client's apart. A real handler would check the password.
		client, _, _ := r.BasicAuth()
		response, _, err := store.Idempotent(r.Context(), client+":"+key, body, func(ctx context.Context, attempt *dblock.Attempt) (response []byte, err error) {
			err = inTx(ctx, db, func(tx *sql.Tx) error {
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
		case errors.Is(err, dblock.ErrConflict):
			http.Error(w, "the key was used for another request", http.StatusUnprocessableEntity)
		case errors.Is(err, dblock.ErrInvalid):
			http.Error(w, "the key is too long, or is not UTF-8", http.StatusBadRequest)
		case err != nil:
			http.Error(w, "try again, with the same key", http.StatusServiceUnavailable)
		default:
			_, _ = w.Write(response)
		}
	}
}

func Example_idempotencyKey() {
	f := newFleet(`CREATE TABLE payments (id INTEGER PRIMARY KEY, details BLOB)`)
	defer f.close()
	for i, call := range [][2]string{{"k1", "10 EUR"}, {"k1", "10 EUR"}, {"k1", "99 EUR"}, {"k2", "10 EUR"}} {
		request := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/payments", strings.NewReader(call[1]))
		request.Header.Set("Idempotency-Key", call[0])
		response := httptest.NewRecorder()
		payments(f.db, f.nodes[i%3])(response, request)
		fmt.Print(response.Code, " ", response.Body)
	}
	// Output:
	// 200 payment 1
	// 200 payment 1
	// 422 the key was used for another request
	// 200 payment 2
}
