package idempotency_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestAHandlerFinishesAfterItsClientHasLeft(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		var charges atomic.Int64
		impatient, timeOut := context.WithCancel(env.Ctx)
		defer timeOut()
		left := make(chan struct{})
		guarded := middleware(env, env.Store())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n := charges.Add(1)
			timeOut()
			<-left
			select {
			case <-r.Context().Done():
				http.Error(w, "cut short", http.StatusInternalServerError)
			case <-time.After(50 * time.Millisecond):
				fmt.Fprint(w, "charge ", n)
			}
		}))

		answered := make(chan struct{})
		first := serve(env, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(answered)
			context.AfterFunc(r.Context(), func() { close(left) })
			guarded.ServeHTTP(w, r)
		}))
		env.True(send(first, post(env, "k", "/", "10 EUR").WithContext(impatient)).broken)
		harness.Await(env, answered)

		env.Equal("charge 1", call(guarded, post(env, "k", "/", "10 EUR")).Body.String())
		env.EqualValues(1, charges.Load())
	})
}

func TestARequestUnderWayAtShutdownIsFinishedAndStored(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		var stopped <-chan error
		guarded := middleware(env, store)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			stopped = env.Go(func() error { return store.Shutdown(env.Ctx) })
			harness.Await(env, host.Of(store).Stopping().Done())
			completing(env, idempotency.Response{Body: []byte("paid")})(w, r)
		}))
		env.Equal("paid", call(guarded, post(env, "k", "/", "")).Body.String())
		env.NoError(harness.Await(env, stopped))
		env.Equal(http.StatusServiceUnavailable, call(guarded, post(env, "later", "/", "")).Code)
		env.Equal("paid", call(middleware(env, env.Store())(&counter{}), post(env, "k", "/", "")).Body.String())
	})
}

func TestASuccessThatCannotBeStoredIsStillSent(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			env.Exec(`DROP TABLE dblock_runs`)
			fmt.Fprint(w, "charged")
		}))
		env.Equal("charged", call(guarded, post(env, "k", "/", "")).Body.String())
		env.Logged("a request with an idempotency key failed")
	})
}

func TestAnAnswerThatInvitesARetryIsNotStored(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		for i, test := range []struct {
			status int
			header string
			stored bool
		}{
			{429, "Retry-After", false},
			{429, "Other", false},
			{408, "Other", false},
			{425, "Other", false},
			{401, "Other", false},
			{421, "Other", false},
			{428, "Other", false},
			{409, "Retry-After", false},
			{403, "WWW-Authenticate", false},
			{503, "Other", false},
			{202, "Retry-After", true},
			{402, "Other", true},
			{403, "Other", true},
			{409, "Other", true},
		} {
			key := fmt.Sprint(i)
			env.Equal(test.status, call(once(writing(test.status, "first", test.header, "1")), post(env, key, "/", "")).Code)
			again := call(once(writing(200, "second")), post(env, key, "/", ""))
			env.Equal(test.stored, again.Body.String() == "first", "%+v", test)
		}

		refused := call(once(completing(env, idempotency.Response{Status: http.StatusTooManyRequests})), post(env, "k", "/", ""))
		env.Contains(refused.Body.String(), "write it without Complete")
		env.Equal("1", call(once(&counter{}), post(env, "k", "/", "")).Body.String())
	})
}

func TestARedirectCanBeFollowedWithTheSameKey(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		var redirects atomic.Int64
		routes := http.NewServeMux()
		routes.HandleFunc("/old", func(w http.ResponseWriter, r *http.Request) {
			redirects.Add(1)
			http.Redirect(w, r, "/new", http.StatusPermanentRedirect)
		})
		routes.Handle("/new", &counter{})
		guarded := middleware(env, env.Store())(routes)
		for range 2 {
			env.Equal(http.StatusPermanentRedirect, call(guarded, post(env, "k", "/old", "tea")).Code)
			env.Equal("1", call(guarded, post(env, "k", "/new", "tea")).Body.String())
		}
		env.EqualValues(1, redirects.Load())
		env.Equal(http.StatusUnprocessableEntity, call(guarded, post(env, "k", "/new", "milk")).Code)
	})
}
