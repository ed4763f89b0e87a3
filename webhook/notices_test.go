package webhook_test

import (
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

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

const oldSecret, newSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3", "whsec_bmV3IHNlY3JldCwgb2YgMjUgYnl0ZXMuLg=="

// sendIDs sends a notice for each ID, all in one transaction.
func sendIDs(env *harness.Env, sender *webhook.Sender, endpoint string, ids ...string) {
	notices := make([]webhook.Notice, len(ids))
	for i, id := range ids {
		notices[i] = webhook.Notice{Endpoint: endpoint, ID: id, Body: []byte(`{"n":` + fmt.Sprint(i) + `}`)}
	}
	env.NoError(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, notices...) }))
}

// receiverWithTwoSecrets is receiver for endpoints that are rotating their secret, and whose URLs have a token
// that must stay out of errors and logs. A nil handle accepts everything.
func receiverWithTwoSecrets(env *harness.Env, handle http.HandlerFunc) lookup {
	if handle == nil {
		handle = func(http.ResponseWriter, *http.Request) {}
	}
	server := httptest.NewServer(handle)
	env.T.Cleanup(server.Close)
	return func(_ context.Context, endpoint string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: server.URL + "/" + endpoint + "?token=private", Secrets: []string{oldSecret, newSecret}}, nil
	}
}

func awaitDelivered(env *harness.Env, sender *webhook.Sender, endpoint, id string) webhook.Status {
	return awaitStatus(env, sender, endpoint, id, func(st webhook.Status) bool { return st.Delivered })
}

func awaitDead(env *harness.Env, sender *webhook.Sender, endpoint, id string) webhook.Status {
	return awaitStatus(env, sender, endpoint, id, func(st webhook.Status) bool { return st.Dead })
}

// The receiver checks both signatures with the Standard Webhooks library, and fails the first two attempts.
func TestEveryAttemptAtANoticeVerifiesUnderOneID(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.B)
		seen := make(chan string, 10)
		var attempts atomic.Int64
		codes := []int{500, 404, 204, 200} // the receiver's answer to each attempt
		deliver(env, sender, receiverWithTwoSecrets(env, func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			for _, secret := range []string{oldSecret, newSecret} {
				verifier, _ := standardwebhooks.NewWebhook(secret)
				err = errors.Join(err, verifier.Verify(body, r.Header))
			}
			seen <- fmt.Sprintln(r.Method, r.Header.Get("webhook-id"), r.Header.Get("Content-Type"), string(body), err)
			w.Header().Set("Retry-After", "1") // which shortens no retry delay
			w.WriteHeader(codes[attempts.Add(1)-1])
		}))
		env.ErrorIs(env.Transact(func(tx *sql.Tx) error {
			return errors.Join(sender.Send(env.Ctx, tx, webhook.Notice{Endpoint: "shop", ID: "undone"}), errBoom)
		}), errBoom)

		sendIDs(env, open(env, env.A), "shop", "evt 1", "evt 1")
		var ahead time.Duration
		for i, delay := range []time.Duration{time.Minute, 5 * time.Minute} {
			env.Equal(`POST evt 1 application/json {"n":0} <nil>`+"\n", harness.Await(env, seen))
			status := awaitStatus(env, sender, "shop", "evt 1", func(st webhook.Status) bool { return st.Code == codes[i] })
			ahead += delay
			env.WithinDuration(time.Now().Add(ahead), status.Next, 20*time.Second)
			env.Contains(status.Error, fmt.Sprint(status.Code))
			harness.AdvanceStores(delay, env.B)
		}
		env.Contains(harness.Await(env, seen), "<nil>")
		env.Equal(webhook.Status{Delivered: true, Attempts: 3, Code: 204}, awaitDelivered(env, sender, "shop", "evt 1"))
		_, err := sender.Status(env.Ctx, "shop", "undone")
		env.ErrorIs(err, dblock.ErrNotFound)

		harness.AdvanceStores(29*24*time.Hour, env.B)
		env.Reap()
		sendIDs(env, sender, "shop", "evt 1")
		env.Equal(3, awaitDelivered(env, sender, "shop", "evt 1").Attempts)
		harness.AdvanceStores(2*24*time.Hour, env.B)
		env.Reap()
		sendIDs(env, sender, "shop", "evt 1")
		env.Equal(1, awaitDelivered(env, sender, "shop", "evt 1").Attempts, "it had been forgotten")
	})
}

// Each endpoint's name says what goes wrong with it. The word "private" marks what must stay out of errors and logs.
func TestANoticeThatCannotBeDeliveredStaysWithItsCause(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		var repaired atomic.Bool
		var followed atomic.Int64
		good := receiverWithTwoSecrets(env, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case repaired.Load():
			case r.URL.Path == "/gone":
				w.WriteHeader(http.StatusGone)
			case r.URL.Path == "/moved":
				http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
			case r.URL.Path == "/busy":
				w.Header().Set("Retry-After", "99999999999")
				w.WriteHeader(http.StatusTooManyRequests)
			case r.URL.Path == "/odd":
				w.Header().Set("Location", "%zz"+r.URL.RawQuery+"%zz")
				w.WriteHeader(http.StatusFound)
			case r.URL.Path == "/cut":
				panic(http.ErrAbortHandler)
			default:
				followed.Add(1)
			}
		})

		deliver(env, sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
			found, err := good(ctx, endpoint)
			switch endpoint {
			case "no URL":
				found.URL = "htp:/private"
			case "no secret":
				found.Secrets = []string{oldSecret, "whsec_private!"}
			case "deleted":
				err = dblock.Permanent(errBoom)
			}
			return found, err
		}, webhook.Backoff(0), webhook.Client(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}))

		causes := map[string]string{
			"gone":      "410",
			"moved":     "307",
			"cut":       "EOF",
			"odd":       "Location",
			"no URL":    "URL is malformed",
			"no secret": "secret 2 of 2",
			"deleted":   "boom",
		}

		for endpoint, cause := range causes {
			sendIDs(env, sender, endpoint, "1")
			status := awaitDead(env, sender, endpoint, "1")
			env.Contains(status.Error, cause)
			env.NotContains(status.Error, "private")
			wantAttempts := 2
			if endpoint == "gone" || endpoint == "deleted" { // these failures are permanent
				wantAttempts = 1
			}
			env.Equal(wantAttempts, status.Attempts, endpoint)
		}
		env.Zero(followed.Load())
		env.NotContains(env.Log(), "private")

		sendIDs(env, sender, "busy", "1")
		busy := awaitStatus(env, sender, "busy", "1", func(st webhook.Status) bool { return st.Code == 429 })
		env.WithinDuration(time.Now().Add(2*time.Hour), busy.Next, time.Minute)

		stats, err := sender.Stats(env.Ctx)
		env.NoError(err)
		env.Len(stats, 8)
		env.WithinDuration(time.Now(), stats[0].Oldest, time.Minute)
		env.Equal([]webhook.Stats{{Endpoint: "busy", Pending: 1, Oldest: stats[0].Oldest}, {Endpoint: "cut", Dead: 1}}, stats[:2])

		dead, err := sender.Dead(env.Ctx, "gone", 10)
		env.NoError(err)
		env.Equal([]webhook.Failure{
			{
				Notice:   webhook.Notice{Endpoint: "gone", ID: "1", Body: []byte(`{"n":0}`)},
				Attempts: 1,
				Error:    "the receiver answered 410 Gone",
			},
		}, dead)

		repaired.Store(true)
		n, err := open(env, env.B).Redrive(env.Ctx, "gone")
		env.NoError(err)
		env.Equal(1, n)
		env.Equal(1, awaitDelivered(env, sender, "gone", "1").Attempts)
		n, err = sender.Discard(env.Ctx, "cut", "1")
		env.NoError(err)
		env.Equal(1, n)
		env.True(awaitDead(env, sender, "moved", "1").Dead)
		_, err = sender.Status(env.Ctx, "cut", "1")
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}

func TestAnAddressThatIsNotPublicIsRefused(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		var reached atomic.Int64
		own := receiverWithTwoSecrets(env, func(http.ResponseWriter, *http.Request) { reached.Add(1) })
		env.Start(func(ctx context.Context) error { return sender.Deliver(ctx, own, webhook.Backoff()) })
		sendIDs(env, sender, "e", "1")
		env.Contains(awaitDead(env, sender, "e", "1").Error, "not public")
		env.Zero(reached.Load())
	})
}

// One endpoint has a huge backlog and never answers, and another never ends its response. A healthy one must still be served.
func TestLoadASlowReceiverDoesNotHoldUpTheOthers(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		ids := make([]string, env.Scaled(10_000))
		for i := range ids {
			ids[i] = fmt.Sprint(i)
		}
		var hanging atomic.Int64
		find := receiverWithTwoSecrets(env, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			switch r.URL.Path {
			case "/hangs":
				hanging.Add(1)
				<-r.Context().Done()
			case "/drips":
				for r.Context().Err() == nil {
					_, _ = w.Write([]byte("."))
					w.(http.Flusher).Flush()
					time.Sleep(10 * time.Millisecond)
				}
			}
		})

		sendIDs(env, sender, "hangs", ids...)
		sendIDs(env, sender, "drips", ids[:2]...)
		sendIDs(env, sender, "healthy", ids[:30]...)
		stop := deliver(env, sender, find, webhook.Timeout(time.Hour), webhook.Workers(8))
		for _, id := range ids[:30] {
			awaitDelivered(env, sender, "healthy", id)
		}
		env.Equal(200, awaitDelivered(env, sender, "drips", "1").Code)
		env.EqualValues(2, hanging.Load())
		env.ErrorIs(stop(), context.Canceled)
		env.Zero(env.Number(`SELECT MAX(attempts) FROM dblock_webhooks WHERE state < 4`), "being stopped uses no attempt")

		// Its backlog is still served, by one worker that also has time for others.
		deliver(env, sender, find, webhook.Timeout(200*time.Millisecond), webhook.Workers(1))
		awaitStatus(env, sender, "hangs", "3", func(st webhook.Status) bool { return strings.Contains(st.Error, "deadline") })
		sendIDs(env, sender, "healthy", "late")
		awaitDelivered(env, sender, "healthy", "late")
	})
}

// Sending a notice again locks its row until the sender's transaction ends. The one worker must pass over that row.
func TestARepeatedSendThatStaysOpenDelaysNoOtherNotice(t *testing.T) {
	t.Parallel()
	// SQLite has one writer.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		sendIDs(env, sender, "e", "1")
		tx := env.Begin()
		env.NoError(sender.Send(env.Ctx, tx, webhook.Notice{Endpoint: "e", ID: "1"}))
		deliver(env, sender, receiverWithTwoSecrets(env, nil), webhook.Workers(1))
		sendIDs(env, sender, "e", "2")
		awaitDelivered(env, sender, "e", "2")
		env.NoError(tx.Commit())
		awaitDelivered(env, sender, "e", "1")
	})
}

func TestBadNoticesAndOptionsAreRefusedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		for cause, item := range map[string]webhook.Notice{
			"endpoint is empty": {ID: "1"},
			"ID is empty":       {Endpoint: "e"},
			"control":           {Endpoint: "e", ID: "a\r\nb"},
			"space":             {Endpoint: "e", ID: "a "},
			"body is":           {Endpoint: "e", ID: "1", Body: make([]byte, 1<<20+1)},
		} {
			tx := env.Begin()
			err := sender.Send(env.Ctx, tx, item)
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cause)
			env.ErrorIs(tx.Commit(), sql.ErrTxDone)
		}

		for _, option := range []webhook.Option{
			nil,
			webhook.Workers(0),
			webhook.Backoff(-1),
			webhook.Timeout(0),
			webhook.Client(nil),
		} {
			env.ErrorIs(sender.Deliver(env.Ctx, receiverWithTwoSecrets(env, nil), option), dblock.ErrInvalid)
		}
		env.ErrorIs(sender.Deliver(env.Ctx, nil), dblock.ErrInvalid)

		_, err := sender.Discard(env.Ctx, "")
		env.ErrorIs(err, dblock.ErrInvalid)
		_, err = sender.Dead(env.Ctx, "e", 0)
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

func TestARepeatedSendOfAParkedNoticeDelaysNoOtherEndpoint(t *testing.T) {
	t.Parallel()
	// SQLite has one writer.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		sender := open(env, env.A)
		finish := make(chan struct{})
		sendIDs(env, sender, "e", "1", "2")
		deliver(env, sender, receiverWithTwoSecrets(env, func(_ http.ResponseWriter, r *http.Request) {
			if r.Header.Get("webhook-id") == "1" {
				<-finish
			}
		}), webhook.Workers(1))

		env.Until("it is parked", func() bool { return env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state = 2`) == 1 })
		tx := env.Begin()
		env.NoError(sender.Send(env.Ctx, tx, webhook.Notice{Endpoint: "e", ID: "2"}))
		sendIDs(env, sender, "other", "3")
		close(finish)
		awaitDelivered(env, sender, "other", "3")
		env.NoError(tx.Commit())
		awaitDelivered(env, sender, "e", "2")
	})
}

// The first attempt is cut off from the database until its lease is lost, and then never returns.
func TestNoticesGoOnWhenAnAttemptOutlastsItsLock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore(dblock.WithDefaultTTL(time.Second))
		sender := open(env, store)
		find := receiverWithTwoSecrets(env, nil)
		stuck := make(chan chan struct{})
		var first atomic.Bool
		sendIDs(env, sender, "e", "1", "2")
		deliver(env, sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
			if !first.Swap(true) {
				tap.Intercept(faults.DropRequest)
				<-ctx.Done()
				tap.Intercept(nil)
				wake := <-stuck
				<-wake
			}
			return find(ctx, endpoint)
		}, webhook.Workers(2))

		wake := make(chan struct{})
		defer close(wake)
		stuck <- wake
		awaitDelivered(env, open(env, env.B), "e", "1")
		awaitDelivered(env, open(env, env.B), "e", "2")
	})
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			sender := open(env, env.A)
			sendIDs(env, sender, "e", "1", "2", "1")
			stop := deliver(env, sender, receiverWithTwoSecrets(env, nil))
			awaitDelivered(env, sender, "e", "2")
			env.ErrorIs(stop(), context.Canceled)
		})
	})
}

func TestStoredWebhooksOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "webhook1"))
		sender := open(env, env.A)
		deliver(env, sender, receiverWithTwoSecrets(env, nil))
		env.Equal(2, awaitDelivered(env, sender, "e", "pending").Attempts)
		env.Equal(1, awaitDelivered(env, sender, "e", "parked").Attempts)
		env.Equal(webhook.Status{Delivered: true, Attempts: 2, Code: 204}, awaitDelivered(env, sender, "e", "delivered"))
		env.Equal(webhook.Status{
			Dead:     true,
			Attempts: 7,
			Code:     410,
			Error:    "the receiver answered 410",
		}, awaitDead(env, sender, "e", "dead"))
	})
}
