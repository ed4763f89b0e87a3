package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/ratelimit"
)

// Each customer may log in five times a minute, and twice in quick succession.
func Example() {
	mayLogIn := func(ctx context.Context, limiter *ratelimit.Limiter, customer string) (bool, error) {
		result, err := limiter.Allow(ctx, "login:"+customer, ratelimit.Limit{Events: 5, Per: time.Minute, Burst: 2})
		return result.Allowed, err
	}

	withLimiter(func(ctx context.Context, limiter *ratelimit.Limiter) {
		for range 3 {
			fmt.Println(mayLogIn(ctx, limiter, "ada"))
		}
	})
	// Output:
	// true <nil>
	// true <nil>
	// false <nil>
}

func ExampleLimiter_Middleware() {
	limitByUser := func(limiter *ratelimit.Limiter, api http.Handler) (http.Handler, error) {
		limited, err := limiter.Middleware(ratelimit.Limit{Events: 1, Per: time.Hour}, func(r *http.Request) string {
			user, _, _ := r.BasicAuth() // a handler further out has checked the password
			return user
		})
		if err != nil {
			return nil, err
		}
		return limited(api), nil
	}

	withLimiter(func(ctx context.Context, limiter *ratelimit.Limiter) {
		handler, err := limitByUser(limiter, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		if err != nil {
			panic(err)
		}
		for range 2 {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			fmt.Println(response.Code)
		}
	})
	// Output:
	// 200
	// 429
}

func withLimiter(fn func(context.Context, *ratelimit.Limiter)) {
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
	limiter, err := ratelimit.Open(ctx, store)
	if err != nil {
		panic(err)
	}
	fn(ctx, limiter)
}
