package idempotency_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/idempotency"
)

// An order and its response commit together, so not even a crash can make a repeat place a second order.
func ExampleComplete() {
	db, store := exampleOpen(`CREATE TABLE orders (id INTEGER PRIMARY KEY)`)
	defer db.Close()
	defer store.Close()

	// ctx is the request's context.
	placeOrder := func(ctx context.Context, store *dblock.Store, w http.ResponseWriter) error {
		var response idempotency.Response
		err := store.Transact(ctx, func(tx *sql.Tx) error {
			var id int
			if err := tx.QueryRowContext(ctx, `INSERT INTO orders DEFAULT VALUES RETURNING id`).Scan(&id); err != nil {
				return err
			}
			response = idempotency.Response{Status: http.StatusCreated, Body: fmt.Appendf(nil, "order %d", id)}
			return idempotency.Complete(ctx, tx, response)
		})
		if err == nil {
			response.Write(w)
		}
		return err
	}

	idempotent, err := idempotency.Middleware(store, func(*http.Request) string { return "anonymous" })
	exampleCheck(err)
	handler := idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := placeOrder(r.Context(), store, w); err != nil {
			http.Error(w, "the order could not be placed", http.StatusInternalServerError)
		}
	}))

	for range 2 {
		request := httptest.NewRequest(http.MethodPost, "/orders", nil)
		request.Header.Set("Idempotency-Key", "key-1")

		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		fmt.Println(response.Code, response.Body)
	}
	// Output:
	// 201 order 1
	// 201 order 1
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
