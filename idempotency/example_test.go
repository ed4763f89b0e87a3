package idempotency_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/idempotency"
)

// A client repeats a request with the same key. The handler runs once, and the repeat gets the stored response.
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

	// The scope keeps each user's keys apart. A real server would have checked the password by now.
	scope := func(r *http.Request) string {
		user, _, _ := r.BasicAuth()
		return user
	}
	idempotent, err := idempotency.Middleware(store, scope)
	if err != nil {
		panic(err)
	}

	var orders int
	placeOrder := func(w http.ResponseWriter, _ *http.Request) {
		orders++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "order %d", orders)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /orders", idempotent(http.HandlerFunc(placeOrder)))

	for _, key := range []string{"key-1", "key-1", "key-2"} {
		request := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader("tea"))
		request.SetBasicAuth("ada", "secret")
		request.Header.Set("Idempotency-Key", key)

		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		replayed := response.Header().Get("Idempotent-Replayed") != ""
		fmt.Printf("%s: %d %s, replayed: %t\n", key, response.Code, response.Body, replayed)
	}
	// Output:
	// key-1: 201 order 1, replayed: false
	// key-1: 201 order 1, replayed: true
	// key-2: 201 order 2, replayed: false
}
