package idempotency_test

import (
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestAnEmptyScopeIsRefusedForARequestWithCredentials(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once, err := idempotency.Middleware(env.Store(), func(*http.Request) string { return "" })
		env.NoError(err)
		guarded := once(&counter{})
		for _, name := range []string{"Cookie", "Authorization", "X-Api-Key"} {
			env.Equal(http.StatusInternalServerError, call(guarded, post(env, "k", "/", "", name, "session=hunter2")).Code, name)
		}
		env.Logged("have the scope function return the user's id")
		env.NotContains(env.Log(), "hunter2")
		env.Equal("1", call(guarded, post(env, "k", "/", "")).Body.String(), "anonymous requests need no scope")
	})
}

func TestARetryMayBringAFreshToken(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		call(once(writing(200, "first", "Vary", "Authorization, Cookie")),
			post(env, "k", "/", "", "Authorization", "Bearer old", "Traceparent", "1"))
		env.Equal("first",
			call(once(&counter{}), post(env, "k", "/", "", "Authorization", "Bearer new", "Traceparent", "2")).Body.String())
	})
}

func TestOneKeyBehindTwoPrefixesIsRefused(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		routes := http.NewServeMux()
		routes.Handle("/charges/", http.StripPrefix("/charges", once(writing(200, "charged"))))
		routes.Handle("/refunds/", http.StripPrefix("/refunds", once(writing(200, "refunded"))))
		server := serve(env, routes)
		env.Equal("charged", send(server, post(env, "k", "/charges/42", "")).body)
		env.Equal(http.StatusUnprocessableEntity, send(server, post(env, "k", "/refunds/42", "")).status)
		env.Equal("charged", send(server, post(env, "k", "/charges/42", "")).body)
	})
}

func TestWhichRequestsAreTheSame(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(writing(200, "ok", "Vary", "Account"))
		for i, test := range []struct {
			name, first, second string
			same                bool
		}{
			{"Host", "a.example", "b.example", false},
			{"Host", "a.example:8001", "A.example.:8002", true},
			{"Host", "127.0.0.1:8001", "[::1]:8002", true},
			{"Content-Type", "text/csv", "text/plain", false},
			{"Content-Type", "text/plain; charset=utf-8", "text/plain; charset=latin1", false},
			{"Content-Type", "text/plain; charset=utf-8", `Text/Plain;charset="UTF-8"`, true},
			{"If-Match", `"1"`, `"2"`, false},
			{"Content-Range", "bytes 0-2/6", "bytes 3-5/6", false},
			{"X-HTTP-Method-Override", "PUT", "DELETE", false},
			{"Account", "1", "2", false},
			{"User-Agent", "1", "2", true},
		} {
			serveRequest := func(value string) int {
				r := post(env, fmt.Sprint(i), "/", "tea", test.name, value)
				r.Host = r.Header.Get("Host")
				return call(guarded, r).Code
			}
			env.Equal(http.StatusOK, serveRequest(test.first))
			want := http.StatusUnprocessableEntity
			if test.same {
				want = http.StatusOK
			}
			env.Equal(want, serveRequest(test.second), "%+v", test)
		}
	})
}

// upload returns a form with one file. Its boundary is random, unless one is given.
func upload(env *harness.Env, boundary, name, content string) (body, contentType string) {
	var text strings.Builder
	form := multipart.NewWriter(&text)
	if boundary != "" {
		env.NoError(form.SetBoundary(boundary))
	}
	file, err := form.CreateFormFile("file", name)
	env.NoError(err)
	fmt.Fprint(file, content)
	env.NoError(form.Close())
	return text.String(), form.FormDataContentType()
}

func postUpload(env *harness.Env, key, name, content string) *http.Request {
	body, contentType := upload(env, "", name, content)
	return post(env, key, "/", body, "Content-Type", contentType)
}

func TestAnUploadWithANewBoundaryIsReplayed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		guarded := once(&counter{})
		first := once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "meanwhile ", call(guarded, postUpload(env, "k", "a.txt", "tea")).Code)
		}))
		env.Equal("meanwhile 409", call(first, postUpload(env, "k", "a.txt", "tea")).Body.String())
		env.Equal("meanwhile 409", call(guarded, postUpload(env, "k", "a.txt", "tea")).Body.String())
		env.Equal(http.StatusUnprocessableEntity, call(guarded, postUpload(env, "k", "a.txt", "milk")).Code)
		env.Equal(http.StatusUnprocessableEntity, call(guarded, postUpload(env, "k", "b.txt", "tea")).Code)
	})
}

func TestABodyThatAnOuterHandlerHasReadStillCounts(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(&counter{})
		parsing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.FormValue("csrf")
			guarded.ServeHTTP(w, r)
		})
		form := func(body string) *http.Request {
			return post(env, "form", "/", body, "Content-Type", "application/x-www-form-urlencoded")
		}
		for range 2 {
			env.Equal("1", call(parsing, form("amount=1")).Body.String())
			env.Equal("2", call(parsing, postUpload(env, "file", "a.txt", "tea")).Body.String())
		}
		env.Equal(http.StatusUnprocessableEntity, call(parsing, form("amount=2")).Code)
		env.Equal(http.StatusUnprocessableEntity, call(parsing, postUpload(env, "file", "a.txt", "rum")).Code)

		drained := post(env, "drained", "/", "tea")
		_, err := io.ReadAll(drained.Body)
		env.NoError(err)
		env.Equal(http.StatusInternalServerError, call(guarded, drained).Code)
		env.Logged("put back what it reads")
	})
}

func TestAnUploadsTemporaryFileIsRemoved(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			env.NoError(r.ParseMultipartForm(1))
			file, _, err := r.FormFile("file")
			env.NoError(err)
			defer file.Close()
			fmt.Fprint(w, file.(*os.File).Name())
		}))
		env.NoFileExists(call(guarded, postUpload(env, "k", "a.txt", "tea")).Body.String())
	}, testdb.SQLite)
}
