package idempotency_test

import (
	"bufio"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A specimen is a handler whose response must come through the middleware unchanged.
type specimen struct {
	handler http.HandlerFunc
	// outer, if set, goes round the middleware.
	outer wrapper
	// noReplay is set if a repeat does not get the same response.
	noReplay bool
}

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

func setting(name, value string) wrapper {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add(name, value)
			next.ServeHTTP(w, r)
		})
	}
}

func recovering(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { http.Error(w, fmt.Sprintf("%#v", recover()), http.StatusTeapot) }()
		next.ServeHTTP(w, r)
	})
}

func writing(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Add(header[i], header[i+1])
		}
		if status != 0 {
			w.WriteHeader(status)
		}
		fmt.Fprint(w, body)
	}
}

func specimens(env *harness.Env) map[string]specimen {
	made := idempotency.Response{
		Status: http.StatusCreated,
		Header: http.Header{"Set-Cookie": {"cart=1"}, "Location": {"/1"}},
		Body:   []byte("made"),
	}
	return map[string]specimen{
		"nothing":         {handler: func(http.ResponseWriter, *http.Request) {}},
		"only a header":   {handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("A", "1") }},
		"sniffed":         {handler: writing(0, "<html>hello")},
		"long":            {handler: writing(201, strings.Repeat("x", 70_000))},
		"too long":        {handler: writing(201, strings.Repeat("x", 1<<20+1)), noReplay: true},
		"not UTF-8":       {handler: writing(200, "\xff\n", "Name", "caf\xe9", "Name", "<tea>")},
		"204 with a body": {handler: writing(204, "dropped")},
		"304":             {handler: writing(304, "", "Etag", `"1"`, "Content-Length", "5")},
		"redirect":        {handler: writing(300, "", "Location", "/1")},
		"a length":        {handler: writing(200, "12345", "Content-Length", "5")},
		"past its length": {handler: writing(200, "123456", "Content-Length", "5")},
		"short of it":     {handler: writing(200, "1234", "Content-Length", "5")},
		"an error": {
			handler:  writing(502, "down", "Set-Cookie", "a=1"),
			outer:    setting("Set-Cookie", "session=1"),
			noReplay: true,
		},
		"two cookies": {
			handler: writing(200, "ok", "Set-Cookie", "cart=1"),
			outer:   setting("Set-Cookie", "session=1"),
		},
		"added to":                        {handler: writing(200, "ok", "Link", "</b>"), outer: setting("Link", "</a>")},
		"compressed":                      {handler: compress(writing(200, "tea")).ServeHTTP, outer: setting("Vary", "Origin")},
		"compressed after":                {handler: writing(200, "tea"), outer: compress},
		"completed":                       {handler: completing(env, made), outer: setting("Set-Cookie", "session=1")},
		"completed, and compressed after": {handler: completing(env, made), outer: compress},
		"completed, and compressed":       {handler: compress(completing(env, made)).ServeHTTP, noReplay: true},
		"an outer header is read and deleted": {
			outer: setting("Request-Id", "7"),
			handler: func(w http.ResponseWriter, _ *http.Request) {
				id := w.Header().Get("Request-Id")
				w.Header().Del("Request-Id")
				fmt.Fprint(w, id)
			},
		},
		"suppressed and odd names": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Content-Type"] = nil
			w.Header()["lower-case"] = []string{""}
			fmt.Fprint(w, "<html>")
		}},
		"late changes": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("Late", "1")
			w.WriteHeader(http.StatusConflict)
		}},
		"early hints": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			fmt.Fprint(w, "ok")
		}},
		"trailers": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "sum, Unset")
			fmt.Fprint(w, "ok")
			w.Header().Set("Sum", "\xfe1")
		}},
		"an undeclared trailer": {handler: func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "ok")
			flush(w)
			w.Header().Set(http.TrailerPrefix+"Sum", "1")
		}},
		"flushed before the body": {handler: func(w http.ResponseWriter, _ *http.Request) {
			flush(w)
			fmt.Fprint(w, "<html>")
		}},
		"flushed with a length": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "6")
			fmt.Fprint(w, "<h")
			flush(w)
			fmt.Fprint(w, "tml>")
		}},
		"copied": {handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.CopyN(w, strings.NewReader(strings.Repeat("x", 600)), 600)
		}},
		"a refused write": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Error")
			w.Header().Set("Content-Length", "1")
			_, err := fmt.Fprint(w, "12")
			w.Header().Set("Error", fmt.Sprint(err))
		}, noReplay: true},
		"a deadline": {handler: func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)))
		}},
		"hijacked": {noReplay: true, handler: func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprint(conn, "HTTP/1.1 200 Fine\r\n\r\nraw")
				_ = conn.Close()
			}
		}},
		"a panic": {outer: recovering, noReplay: true, handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Before", "1")
			panic(42)
		}},
	}
}

var dateLine = regexp.MustCompile("Date: [^\r]*")

// wire returns the bytes that a server answers with, apart from the date.
func wire(env *harness.Env, server *httptest.Server, key string) string {
	conn, err := new(net.Dialer).DialContext(env.Ctx, "tcp", server.Listener.Addr().String())
	env.NoError(err)
	defer conn.Close()
	r := post(env, key, "/", "tea", "Accept-Encoding", "gzip")
	r.Close = true
	env.NoError(r.Write(conn))
	answer, err := io.ReadAll(conn)
	env.NoError(err)
	return dateLine.ReplaceAllString(string(answer), "Date:")
}

// pair returns a specimen's handler without the middleware, and with it.
func (s specimen) pair(once wrapper) (bare, guarded http.Handler) {
	if s.outer == nil {
		return s.handler, once(s.handler)
	}
	return s.outer(s.handler), s.outer(once(s.handler))
}

func TestTheFirstResponseIsByteForByteTheHandlers(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		for name, specimen := range specimens(env) {
			bare, guarded := specimen.pair(once)
			want := wire(env, serve(env, bare), name)
			got := wire(env, serve(env, guarded), name)
			assert.True(env.T, want == got, "%s:\nwant %.400q\ngot  %.400q", name, want, got)
		}
	})
}

// essence leaves out what differs between a first response and its replay.
func essence(r reply) reply {
	for _, name := range []string{"Date", "Set-Cookie", "Idempotent-Replayed", "Content-Length"} {
		r.header.Del(name)
	}
	return r
}

func TestAReplayIsTheFirstResponse(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		for name, specimen := range specimens(env) {
			if specimen.noReplay {
				continue
			}
			bare, guarded := specimen.pair(once)
			want := send(serve(env, bare), post(env, name, "/", "tea"))
			send(serve(env, guarded), post(env, name, "/", "tea"))
			got := send(serve(env, guarded), post(env, name, "/", "tea"))
			assert.Equal(env.T, "true", got.header.Get("Idempotent-Replayed"), name)
			assert.NotContains(env.T, got.header.Values("Set-Cookie"), "cart=1", name)
			assert.Equal(env.T, essence(want), essence(got), name)
		}
	})
}

func TestTheFirstResponseIsTheHandlersOverHTTP2(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		routes := http.NewServeMux()
		server := httptest.NewUnstartedServer(routes)
		server.EnableHTTP2 = true
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		defer server.Close()
		for name, specimen := range specimens(env) {
			path := fmt.Sprintf("/%x", name)
			bare, guarded := specimen.pair(once)
			routes.Handle(path+"/bare", bare)
			routes.Handle(path, guarded)
			want := send(server, post(env, name, path+"/bare", "tea"))
			got := send(server, post(env, name, path, "tea"))
			want.header.Del("Date")
			got.header.Del("Date")
			assert.Equal(env.T, want, got, name)
		}
	}, testdb.SQLite)
}

func TestAFlushReachesTheClientWhileTheHandlerRuns(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		heard := make(chan struct{})
		server := serve(env, middleware(env, env.Store())(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "working")
			flush(w)
			select {
			case <-heard:
			case <-env.Ctx.Done():
			}
			fmt.Fprintln(w, "done")
		})))

		r := post(env, "k", server.URL, "")
		r.RequestURI = ""
		response, err := server.Client().Do(r)
		env.NoError(err)
		defer response.Body.Close()
		lines := bufio.NewReader(response.Body)
		line, err := lines.ReadString('\n')
		env.NoError(err)
		env.Equal("working\n", line)

		close(heard)
		_, err = io.ReadAll(lines)
		env.NoError(err)

		again := post(env, "k", server.URL, "")
		env.Equal("working\ndone\n", send(server, again).body)
	})
}

func TestAStreamWhoseTransactionRollsBackIsBrokenOff(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		server := serve(env, middleware(env, env.Store())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			flush(w)
			_ = env.Transact(func(tx *sql.Tx) error {
				return errors.Join(idempotency.Complete(r.Context(), tx, idempotency.Response{}), errors.New("roll back"))
			})
			fmt.Fprint(w, "done")
		})))
		got := send(server, post(env, "k", "/", ""))
		env.Equal(http.StatusOK, got.status)
		env.True(got.broken)
	})
}
