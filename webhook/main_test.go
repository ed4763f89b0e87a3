package webhook_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

func TestMain(m *testing.M) { harness.Main(m) }

const secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"

type lookup = func(context.Context, string) (webhook.Endpoint, error)

func open(env *harness.Env, store *dblock.Store) *webhook.Sender {
	env.T.Helper()
	sender, err := webhook.Open(env.Ctx, store)
	env.NoError(err)
	return sender
}

func send(env *harness.Env, sender *webhook.Sender, notices ...webhook.Notice) {
	env.T.Helper()
	env.NoError(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, notices...) }))
}

func notice(endpoint, id string) webhook.Notice {
	return webhook.Notice{Endpoint: endpoint, ID: id, Body: []byte(`{}`)}
}

// receiver starts a server on loopback, on which each endpoint is a path.
func receiver(t testing.TB, handle http.HandlerFunc) lookup {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return pathsOf(server)
}

func pathsOf(server *httptest.Server) lookup {
	return func(_ context.Context, endpoint string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: server.URL + "/" + endpoint, Secrets: []string{secret}}, nil
	}
}

func accept(http.ResponseWriter, *http.Request) {}

// deliver runs Deliver until the test ends, or stop is called. stop waits for Deliver, and returns its error.
func deliver(env *harness.Env, sender *webhook.Sender, find lookup, opts ...webhook.Option) (stop func() error) {
	ctx, cancel := context.WithCancel(env.Ctx)
	ended := env.Go(func() error { return sender.Deliver(ctx, find, append(opts, webhook.AllowPrivate())...) })
	return sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
}

// awaitStatus waits until a notice stands as wanted.
func awaitStatus(env *harness.Env, sender *webhook.Sender, endpoint, id string, wanted func(webhook.Status) bool) webhook.Status {
	env.T.Helper()
	var status webhook.Status
	env.Until("the notice "+id+" for "+endpoint+" is as wanted", func() bool {
		var err error
		status, err = sender.Status(env.Ctx, endpoint, id)
		env.NoError(err)
		return wanted(status)
	})
	return status
}

// awaitOutcome waits until a notice is delivered or dead.
func awaitOutcome(env *harness.Env, sender *webhook.Sender, endpoint, id string) webhook.Status {
	env.T.Helper()
	return awaitStatus(env, sender, endpoint, id, func(s webhook.Status) bool { return s.Delivered || s.Dead })
}

var errBoom = errors.New("boom")
