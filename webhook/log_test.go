package webhook_test

import (
	"context"
	"database/sql"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

// echoTo returns a receiver that sends each request's content type, authorization and body to a channel.
func echoTo(got chan<- string) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- r.Header.Get("Content-Type") + "|" + r.Header.Get("Authorization") + "|" + string(body)
	}
}

func withHeaders(find lookup, headers map[string]string) lookup {
	return func(ctx context.Context, name string) (webhook.Endpoint, error) {
		endpoint, err := find(ctx, name)
		endpoint.Headers = headers
		return endpoint, err
	}
}

func TestContentTypesAndAReceiversHeaders(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		xml := webhook.Notice{Endpoint: "e", ID: "xml", Body: []byte("<a/>"), ContentType: "application/xml; charset=utf-8"}
		send(env, sender, notice("e", "before"), xml, notice("e", "after"))
		send(env, sender, webhook.Notice{Endpoint: "e", ID: "before", ContentType: "text/plain"}, xml) // both are repeats

		got := make(chan string, 5)
		deliver(env, sender, withHeaders(receiver(env.T, echoTo(got)), map[string]string{"authorization": "Bearer 1"}))
		env.ElementsMatch([]string{
			"application/json|Bearer 1|{}", "application/json|Bearer 1|{}", "application/xml; charset=utf-8|Bearer 1|<a/>",
		}, harness.AwaitN(env, got, 3))

		for _, contentType := range []string{"", "xml", "text/plain\r\nX: 1"} {
			xml.ContentType = contentType
			env.ErrorIs(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, xml) }), dblock.ErrInvalid)
		}
	})
}

func TestABadHeaderFailsTheAttemptAndIsNotQuoted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		for id, headers := range map[string]map[string]string{
			"break": {"X-Key": "hunter2\n"}, "name": {"Bearer hunter2": ""}, "reserved": {"webhook-signature": "hunter2"},
		} {
			send(env, sender, notice("e", id))
			stop := deliver(env, sender, withHeaders(receiver(env.T, accept), headers), webhook.Backoff())
			status := awaitOutcome(env, sender, "e", id)
			env.ErrorIs(stop(), context.Canceled)
			env.True(status.Dead, id)
			env.NotContains(status.Error+env.Log(), "hunter2")
		}
	})
}

func attemptsOf(env *harness.Env, sender *webhook.Sender, endpoint string) []webhook.Attempt {
	all, _ := harness.AllPages(env, func(c dblock.ListOption) ([]webhook.Attempt, error) { return sender.Attempts(env.Ctx, endpoint, 2, c) })
	return all
}

func TestAttemptsAreLoggedForAWeek(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.B)
		var requests atomic.Int64
		deliver(env, sender, receiver(env.T, func(w http.ResponseWriter, _ *http.Request) {
			if requests.Add(1) < 3 {
				w.WriteHeader(http.StatusBadGateway)
			}
		}), webhook.Backoff(time.Millisecond, time.Millisecond))
		send(env, sender, webhook.Notice{Endpoint: "e", ID: "1", ContentType: "text/plain"})
		env.True(awaitOutcome(env, sender, "e", "1").Delivered)

		attempts := attemptsOf(env, sender, "e")
		env.Len(attempts, 3)
		env.Equal(webhook.Attempt{ID: "1", Number: 3, Code: 200, Ended: attempts[0].Ended, Duration: attempts[0].Duration}, attempts[0])
		env.Equal("the receiver answered 502 Bad Gateway", attempts[2].Error)
		env.Empty(attemptsOf(env, sender, "other"))

		env.Advance(8 * 24 * time.Hour)
		env.Reap()
		env.Empty(attemptsOf(env, sender, "e"))
		env.Equal(1, env.CountRows("dblock_webhook_headers"))
		env.Advance(23 * 24 * time.Hour)
		env.Reap()
		env.Reap() // the headers go after their notice
		env.Zero(env.CountRows("dblock_webhook_headers"))
	})
}

func TestResendNeedsTheBody(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		got := make(chan string, 5)
		find := receiver(env.T, echoTo(got))
		send(env, sender, notice("e", "dropped"))
		stop := deliver(env, sender, find)
		awaitOutcome(env, sender, "e", "dropped")
		env.ErrorIs(stop(), context.Canceled)
		env.ErrorIs(sender.Resend(env.Ctx, "e", "dropped"), dblock.ErrConflict)
		env.ErrorIs(sender.Resend(env.Ctx, "e", "unknown"), dblock.ErrNotFound)

		send(env, sender, webhook.Notice{Endpoint: "e", ID: "kept", Body: []byte("é"), ContentType: "text/plain"})
		env.NoError(sender.Resend(env.Ctx, "e", "kept"), "it is pending")
		deliver(env, sender, find, webhook.KeepBodies())
		awaitOutcome(env, sender, "e", "kept")
		env.NoError(sender.Resend(env.Ctx, "e", "kept"))
		env.Equal([]string{"application/json||{}", "text/plain||é", "text/plain||é"}, harness.AwaitN(env, got, 3))
		env.Equal(1, awaitOutcome(env, sender, "e", "kept").Attempts)
	})
}

func TestAFailingEndpointIsPausedInEveryProcess(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		var mended atomic.Bool
		find := receiver(env.T, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/down" && !mended.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		opts := []webhook.Option{webhook.Backoff(time.Millisecond, time.Millisecond), webhook.PauseFailing(2, time.Hour)}
		isPutOff := func(s webhook.Status) bool { return time.Until(s.Next) > 50*time.Minute }

		stop := deliver(env, sender, find, opts...)
		send(env, sender, notice("down", "1"))
		awaitStatus(env, sender, "down", "1", isPutOff)
		env.ErrorIs(stop(), context.Canceled)

		deliver(env, open(env, env.B), find, opts...)
		send(env, sender, notice("down", "2"), notice("up", "1"))
		env.True(awaitOutcome(env, sender, "up", "1").Delivered)
		env.Zero(awaitStatus(env, sender, "down", "2", isPutOff).Attempts)
		env.Len(attemptsOf(env, sender, "down"), 2)

		mended.Store(true)
		env.Advance(time.Hour)
		env.True(awaitOutcome(env, sender, "down", "1").Delivered)
		env.True(awaitOutcome(env, sender, "down", "2").Delivered)
		env.ErrorIs(sender.Deliver(env.Ctx, find, webhook.PauseFailing(0, time.Hour)), dblock.ErrInvalid)
	})
}

func TestStoredHeadersAndAttemptsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "webhook2"))
		sender := open(env, env.B)
		want := webhook.Attempt{ID: "1", Number: 1, Ended: harness.FixtureTime, Duration: time.Second, Code: 500, Error: "boom"}
		env.Equal([]webhook.Attempt{want}, attemptsOf(env, sender, "e"))
		got := make(chan string, 1)
		deliver(env, sender, receiver(env.T, echoTo(got)))
		env.Equal("application/xml||<a/>", harness.Await(env, got))
	})
}

func TestAMissingLogEndsDeliverUnderAPauseRule(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		send(env, sender, notice("e", "1"))
		env.Exec(`DROP TABLE dblock_webhook_attempts`)
		err := sender.Deliver(env.Ctx, receiver(env.T, accept), webhook.AllowPrivate(), webhook.PauseFailing(1, time.Hour))
		env.ErrorIs(err, dblock.ErrSchema)
	})
}

func TestAResendThatWaitsForARowHoldsUpNoOtherNotice(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		sender := open(env, env.Store())
		operator := open(env, store)
		deliver(env, sender, receiver(env.T, accept), webhook.KeepBodies())
		send(env, sender, notice("e", "1"))
		awaitOutcome(env, sender, "e", "1")

		tx := env.Begin()
		_, err := tx.ExecContext(env.Ctx, env.Engine.Rebind(`UPDATE dblock_webhooks SET code = 0 WHERE work_key = ? AND id = ?`), []byte("e"), []byte("1"))
		env.NoError(err)
		before := tap.Statements.Load()
		resent := env.Go(func() error { return operator.Resend(env.Ctx, "e", "1") })
		env.Until("Resend has let go of the queue, and has tried again", func() bool { return tap.Statements.Load() > before+12 })

		send(env, sender, notice("other", "1"))
		env.True(awaitOutcome(env, sender, "other", "1").Delivered)
		env.NoError(tx.Commit())
		env.NoError(harness.Await(env, resent))
	})
}
