package idempotency_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
)

// wrapHandler puts the middleware around handle. The scope of a key is the user in the request's URL.
func wrapHandler(env *harness.Env, store *dblock.Store, handle http.HandlerFunc, opts ...idempotency.Option) http.Handler {
	wrap, err := idempotency.Middleware(store, func(r *http.Request) string { return r.URL.User.Username() }, opts...)
	env.NoError(err)
	return wrap(handle)
}

// serveRequest makes a request that is given as "METHOD URL BODY".
func serveRequest(ctx context.Context, handler http.Handler, request string, keys ...string) *httptest.ResponseRecorder {
	parts := strings.SplitN(request+" ", " ", 3)
	r := httptest.NewRequestWithContext(ctx, parts[0], parts[1], strings.NewReader(strings.TrimSpace(parts[2])))
	r.Header["Idempotency-Key"] = keys
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

// requireProblem checks that a response is a problem document with the status.
func requireProblem(env *harness.Env, status int, w *httptest.ResponseRecorder) {
	env.T.Helper()
	env.Equal(status, w.Code, w.Body.String())
	env.Equal("application/problem+json", w.Header().Get("Content-Type"))
	env.Contains(w.Body.String(), fmt.Sprintf(`"status":%d`, status))
}

func TestARepeatedRequestGetsTheStoredResponse(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var calls atomic.Int64
		handle := func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header()["Location"] = []string{"/a", "/b"}
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("Late", "ignored")
			fmt.Fprintf(w, "%d %s\n\xff", calls.Add(1), body)
		}

		handlerA := wrapHandler(env, env.A, handle, idempotency.MaxBody(10))
		handlerB := wrapHandler(env, env.B, handle, idempotency.Optional())
		first := serveRequest(env.Ctx, handlerA, "POST /orders tea", `k\1`)
		again := serveRequest(env.Ctx, handlerB, "POST /orders tea", `"k\\1"`)
		env.Equal(http.Header{"Location": {"/a", "/b"}}, first.Header())
		env.Equal(http.Header{"Location": {"/a", "/b"}, "Idempotent-Replayed": {"true"}}, again.Header())

		for _, w := range []*httptest.ResponseRecorder{first, again} {
			env.Equal(http.StatusCreated, w.Code)
			env.Equal("1 tea\n\xff", w.Body.String())
		}
		for _, other := range []string{"POST /orders milk", "POST /orders?x tea", "PUT /orders tea"} {
			requireProblem(env, http.StatusUnprocessableEntity, serveRequest(env.Ctx, handlerA, other, `k\1`))
		}
		for _, keys := range [][]string{nil, {""}, {`""`}, {`"open`}, {"é"}, {strings.Repeat("k", 256)}, {"1", "2"}} {
			requireProblem(env, http.StatusBadRequest, serveRequest(env.Ctx, handlerA, "POST /orders tea", keys...))
		}
		requireProblem(env, http.StatusRequestEntityTooLarge,
			serveRequest(env.Ctx, handlerA, "POST /orders a great deal of tea", "large"))
		env.EqualValues(1, calls.Load())

		env.Equal("2 tea\n\xff", serveRequest(env.Ctx, handlerA, "POST http://eve@shop/orders tea", `k\1`).Body.String(),
			"another client has keys of its own")
		env.Equal("3 \n\xff", serveRequest(env.Ctx, handlerA, "GET /orders", `k\1`).Body.String())
		env.Equal("4 \n\xff", serveRequest(env.Ctx, handlerA, "DELETE /orders").Body.String())
		env.Equal("5 \n\xff", serveRequest(env.Ctx, handlerB, "POST /orders").Body.String())
		_, err := idempotency.Middleware(env.A, nil)
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

// The test hands the handler its behaviour for each call through steps. A request that is replayed takes none.
func TestARequestThatFailsOrIsUnderWayIsNotReplayed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		steps := make(chan http.HandlerFunc, 1)
		handler := wrapHandler(env, env.A, func(w http.ResponseWriter, r *http.Request) {
			(<-steps)(w, r)
		}, idempotency.FinishWithin(time.Millisecond))
		for range 5 {
			steps <- func(http.ResponseWriter, *http.Request) { panic("ouch") }
			env.Panics(func() { serveRequest(env.Ctx, handler, "POST /", "k") })
		}
		steps <- func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "down", http.StatusBadGateway) }
		env.Equal("down\n", serveRequest(env.Ctx, handler, "POST /", "k").Body.String())
		for _, status := range []int{http.StatusContinue, http.StatusBadRequest} { // the client leaves, and the handler runs out of time
			gone, leave := context.WithCancel(env.Ctx)
			steps <- func(w http.ResponseWriter, r *http.Request) {
				leave()
				<-r.Context().Done()
				w.WriteHeader(status)
			}
			env.NotEqual(http.StatusOK, serveRequest(gone, handler, "POST /", "k").Code)
		}

		steps <- func(w http.ResponseWriter, _ *http.Request) {
			requireProblem(env, http.StatusConflict, serveRequest(env.Ctx, wrapHandler(env, env.B, nil), "POST /", "k"))
			http.Error(w, "declined", http.StatusPaymentRequired)
		}
		for range 2 {
			env.Equal(http.StatusPaymentRequired, serveRequest(env.Ctx, handler, "POST /", "k").Code)
		}

		for _, size := range []int{1 << 20, 3 << 20} {
			steps <- func(w http.ResponseWriter, _ *http.Request) {
				for range size >> 19 {
					_, _ = w.Write(bytes.Repeat([]byte("x"), 1<<19))
				}
			}
			env.Equal(size, serveRequest(env.Ctx, handler, "POST /", fmt.Sprint(size)).Body.Len())
			requireProblem(env, http.StatusGone, serveRequest(env.Ctx, handler, "POST /", fmt.Sprint(size)))
		}
		env.NoError(env.A.Close())
		requireProblem(env, http.StatusServiceUnavailable, serveRequest(env.Ctx, handler, "POST /", "k"))
	})
}

// The first call rolls back but writes a success, and the second commits but writes an error. The client must get what
// committed.
func TestAResponseCommitsWithItsHandlersWrites(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		var calls atomic.Int64
		handler := wrapHandler(env, env.A, func(w http.ResponseWriter, r *http.Request) {
			n := calls.Add(1)
			w.Header().Set("Early", "kept")
			response := idempotency.Response{
				Status: http.StatusCreated,
				Header: http.Header{"Location": {"/1"}},
				Body:   []byte("made"),
			}

			_ = env.Transact(func(tx *sql.Tx) error {
				_, err := tx.ExecContext(r.Context(), `INSERT INTO effects VALUES (1)`)
				err = errors.Join(err, idempotency.Complete(r.Context(), tx, response))
				if n == 1 {
					return errors.Join(err, errBoom)
				}
				return err
			})
			if n == 1 {
				response.Write(w) // although it has rolled back
			} else {
				http.Error(w, "the commit's reply was lost", http.StatusInternalServerError)
			}
		})
		requireProblem(env, http.StatusInternalServerError, serveRequest(env.Ctx, handler, "POST /", "k"))

		for range 2 {
			w := serveRequest(env.Ctx, handler, "POST /", "k")
			env.Equal("201 made /1 kept\n", fmt.Sprintln(w.Code, w.Body, w.Header().Get("Location"), w.Header().Get("Early")))
		}
		env.EqualValues(2, calls.Load())
		env.Equal(1, env.CountRows("effects"))
	})
}
