package suite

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
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/idempotency"
)

func (s *Suite) idempotent(store *dblock.Store, handle http.HandlerFunc, opts ...idempotency.Option) http.Handler {
	wrap, err := idempotency.Middleware(store, func(r *http.Request) string { return r.URL.User.Username() }, opts...)
	s.NoError(err)
	return wrap(handle)
}

// ask makes a request that is given as "METHOD URL BODY".
func ask(ctx context.Context, h http.Handler, request string, keys ...string) *httptest.ResponseRecorder {
	parts := strings.SplitN(request+" ", " ", 3)
	r := httptest.NewRequestWithContext(ctx, parts[0], parts[1], strings.NewReader(strings.TrimSpace(parts[2])))
	r.Header["Idempotency-Key"] = keys
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func (s *Suite) isProblem(status int, w *httptest.ResponseRecorder) {
	s.T().Helper()
	s.Equal(status, w.Code, w.Body.String())
	s.Equal("application/problem+json", w.Header().Get("Content-Type"))
	s.Contains(w.Body.String(), fmt.Sprintf(`"status":%d`, status))
}

func (s *Suite) TestARepeatedRequestGetsTheStoredResponse() {
	var calls atomic.Int64
	handle := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["Location"] = []string{"/a", "/b"}
		w.WriteHeader(http.StatusCreated)
		w.Header().Set("Late", "ignored")
		fmt.Fprintf(w, "%d %s\n\xff", calls.Add(1), body)
	}
	a, b := s.idempotent(s.a, handle, idempotency.MaxBody(10)), s.idempotent(s.b, handle, idempotency.Optional())
	first, again := ask(s.ctx, a, "POST /orders tea", `k\1`), ask(s.ctx, b, "POST /orders tea", `"k\\1"`)
	s.Equal(http.Header{"Location": {"/a", "/b"}}, first.Header())
	s.Equal(http.Header{"Location": {"/a", "/b"}, "Idempotent-Replayed": {"true"}}, again.Header())
	for _, w := range []*httptest.ResponseRecorder{first, again} {
		s.Equal(http.StatusCreated, w.Code)
		s.Equal("1 tea\n\xff", w.Body.String())
	}
	for _, other := range []string{"POST /orders milk", "POST /orders?x tea", "PUT /orders tea"} {
		s.isProblem(http.StatusUnprocessableEntity, ask(s.ctx, a, other, `k\1`))
	}
	for _, keys := range [][]string{nil, {""}, {`""`}, {`"open`}, {"é"}, {strings.Repeat("k", 256)}, {"1", "2"}} {
		s.isProblem(http.StatusBadRequest, ask(s.ctx, a, "POST /orders tea", keys...))
	}
	s.isProblem(http.StatusRequestEntityTooLarge, ask(s.ctx, a, "POST /orders a great deal of tea", "large"))
	s.EqualValues(1, calls.Load())

	s.Equal("2 tea\n\xff", ask(s.ctx, a, "POST http://eve@shop/orders tea", `k\1`).Body.String(), "another client has keys of its own")
	s.Equal("3 \n\xff", ask(s.ctx, a, "GET /orders", `k\1`).Body.String())
	s.Equal("4 \n\xff", ask(s.ctx, a, "DELETE /orders").Body.String())
	s.Equal("5 \n\xff", ask(s.ctx, b, "POST /orders").Body.String())
	_, err := idempotency.Middleware(s.a, nil)
	s.ErrorIs(err, dblock.ErrInvalid)
}

func (s *Suite) TestARequestThatFailsOrIsUnderWayIsNotReplayed() {
	steps := make(chan http.HandlerFunc, 1)
	h := s.idempotent(s.a, func(w http.ResponseWriter, r *http.Request) { (<-steps)(w, r) }, idempotency.FinishWithin(time.Millisecond))
	for range 5 {
		steps <- func(http.ResponseWriter, *http.Request) { panic("ouch") }
		s.Panics(func() { ask(s.ctx, h, "POST /", "k") })
	}
	steps <- func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "down", http.StatusBadGateway) }
	s.Equal("down\n", ask(s.ctx, h, "POST /", "k").Body.String())
	for _, status := range []int{http.StatusContinue, http.StatusBadRequest} { // the client leaves, and the handler runs out of time
		gone, leave := context.WithCancel(s.ctx)
		steps <- func(w http.ResponseWriter, r *http.Request) {
			leave()
			<-r.Context().Done()
			w.WriteHeader(status)
		}
		s.NotEqual(http.StatusOK, ask(gone, h, "POST /", "k").Code)
	}

	steps <- func(w http.ResponseWriter, _ *http.Request) {
		s.isProblem(http.StatusConflict, ask(s.ctx, s.idempotent(s.b, nil), "POST /", "k"))
		http.Error(w, "declined", http.StatusPaymentRequired)
	}
	for range 2 {
		s.Equal(http.StatusPaymentRequired, ask(s.ctx, h, "POST /", "k").Code)
	}

	for _, size := range []int{1 << 20, 3 << 20} {
		steps <- func(w http.ResponseWriter, _ *http.Request) {
			for range size >> 19 {
				_, _ = w.Write(bytes.Repeat([]byte("x"), 1<<19))
			}
		}
		s.Equal(size, ask(s.ctx, h, "POST /", fmt.Sprint(size)).Body.Len())
		s.isProblem(http.StatusGone, ask(s.ctx, h, "POST /", fmt.Sprint(size)))
	}
	s.NoError(s.a.Close())
	s.isProblem(http.StatusServiceUnavailable, ask(s.ctx, h, "POST /", "k"))
}

func (s *Suite) TestAResponseCommitsWithItsHandlersWrites() {
	s.exec(`CREATE TABLE effects (n BIGINT)`)
	var calls atomic.Int64
	h := s.idempotent(s.a, func(w http.ResponseWriter, r *http.Request) {
		n := calls.Add(1)
		w.Header().Set("Early", "kept")
		response := idempotency.Response{Status: http.StatusCreated, Header: http.Header{"Location": {"/1"}}, Body: []byte("made")}
		_ = s.transact(func(tx *sql.Tx) error {
			_, err := tx.ExecContext(r.Context(), `INSERT INTO effects VALUES (1)`)
			return errors.Join(err, idempotency.Complete(r.Context(), tx, response), map[int64]error{1: errBoom}[n])
		})
		if n == 1 {
			response.Write(w) // although it has rolled back
		} else {
			http.Error(w, "the commit's reply was lost", http.StatusInternalServerError)
		}
	})
	s.isProblem(http.StatusInternalServerError, ask(s.ctx, h, "POST /", "k"))
	for range 2 {
		w := ask(s.ctx, h, "POST /", "k")
		s.Equal("201 made /1 kept\n", fmt.Sprintln(w.Code, w.Body, w.Header().Get("Location"), w.Header().Get("Early")))
	}
	s.EqualValues(2, calls.Load())
	s.Equal(1, s.rows("effects"))
}
