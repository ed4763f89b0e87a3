package idempotency_test

import (
	"compress/gzip"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type wrapper = func(http.Handler) http.Handler

// middleware returns the middleware on store, with every request in one user's scope.
func middleware(env *harness.Env, store *dblock.Store) wrapper {
	once, err := idempotency.Middleware(store, func(*http.Request) string { return "ada" })
	env.NoError(err)
	return once
}

// serve starts a server on loopback.
func serve(env *harness.Env, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // some handlers misbehave on purpose
	server.Start()
	env.T.Cleanup(server.Close)
	return server
}

// A counter is a handler that answers with the number of its calls.
type counter struct{ calls atomic.Int64 }

func (c *counter) ServeHTTP(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, c.calls.Add(1)) }

// post returns a request as a server would give it to a handler. header has names and values in turn.
func post(env *harness.Env, key, target, body string, header ...string) *http.Request {
	r := httptest.NewRequestWithContext(env.Ctx, http.MethodPost, target, strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return r
}

func call(handler http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

// A reply is a response as a client has read it.
type reply struct {
	status          int
	header, trailer http.Header
	body            string
	// broken is set if the response did not end as it should.
	broken bool
}

// send sends a request from post to a server.
func send(server *httptest.Server, r *http.Request) reply {
	r.RequestURI = ""
	r.URL.Scheme, r.URL.Host, _ = strings.Cut(server.URL, "://")
	response, err := server.Client().Do(r)
	if err != nil {
		return reply{broken: true}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, response.Trailer, string(body), err != nil}
}

// completing returns a handler that commits a response, and then writes it.
func completing(env *harness.Env, response idempotency.Response) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := env.Transact(func(tx *sql.Tx) error { return idempotency.Complete(r.Context(), tx, response) }); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		response.Write(w)
	}
}

// compress is the kind of middleware that sets Content-Encoding before it calls the handler.
func compress(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Accept-Encoding")
		if r.Header.Get("Accept-Encoding") != "gzip" {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		zipper := gzip.NewWriter(w)
		defer zipper.Close()
		next.ServeHTTP(compressor{w, zipper}, r)
	})
}

type compressor struct {
	http.ResponseWriter
	zipper *gzip.Writer
}

func (c compressor) Write(p []byte) (int, error) { return c.zipper.Write(p) }

// plain returns a body as a client reads it, by its Content-Encoding.
func plain(env *harness.Env, w *httptest.ResponseRecorder) string {
	if w.Header().Get("Content-Encoding") != "gzip" {
		return w.Body.String()
	}
	reader, err := gzip.NewReader(w.Body)
	env.NoError(err)
	body, err := io.ReadAll(reader)
	env.NoError(err)
	return string(body)
}

var errBoom = errors.New("boom")
