package suite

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
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/webhook"
)

const oldSecret, newSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3", "whsec_bmV3IHNlY3JldCwgb2YgMjUgYnl0ZXMuLg=="

type lookup = func(context.Context, string) (webhook.Endpoint, error)

func (s *Suite) sender(store *dblock.Store) *webhook.Sender {
	sender, err := webhook.Open(s.ctx, store)
	s.NoError(err)
	return sender
}

func (s *Suite) notify(sender *webhook.Sender, endpoint string, ids ...string) {
	notices := make([]webhook.Notice, len(ids))
	for i, id := range ids {
		notices[i] = webhook.Notice{Endpoint: endpoint, ID: id, Body: []byte(`{"n":` + fmt.Sprint(i) + `}`)}
	}
	s.NoError(s.transact(func(tx *sql.Tx) error { return sender.Send(s.ctx, tx, notices...) }))
}

// receiver starts a server on loopback. Each endpoint is a path on it.
func (s *Suite) receiver(handle http.HandlerFunc) lookup {
	if handle == nil {
		handle = func(http.ResponseWriter, *http.Request) {}
	}
	server := httptest.NewServer(handle)
	s.T().Cleanup(server.Close)
	return func(_ context.Context, endpoint string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: server.URL + "/" + endpoint + "?token=private", Secrets: []string{oldSecret, newSecret}}, nil
	}
}

func (s *Suite) deliver(sender *webhook.Sender, find lookup, opts ...webhook.Option) (stop func() error) {
	return s.worker(func(ctx context.Context) error {
		return sender.Deliver(ctx, find, append(opts, webhook.AllowPrivate())...)
	})
}

// status waits until a notice stands as ok wants it to.
func (s *Suite) status(sender *webhook.Sender, endpoint, id string, ok func(webhook.Status) bool) (status webhook.Status) {
	s.T().Helper()
	s.until("the notice "+id+" for "+endpoint+" is as wanted", func() bool {
		var err error
		status, err = sender.Status(s.ctx, endpoint, id)
		s.NoError(err)
		return ok(status)
	})
	return status
}

func (s *Suite) delivered(sender *webhook.Sender, endpoint, id string) webhook.Status {
	return s.status(sender, endpoint, id, func(st webhook.Status) bool { return st.Delivered })
}

func (s *Suite) died(sender *webhook.Sender, endpoint, id string) webhook.Status {
	return s.status(sender, endpoint, id, func(st webhook.Status) bool { return st.Dead })
}

func (s *Suite) TestEveryAttemptAtANoticeVerifiesUnderOneID() {
	sender, seen := s.sender(s.b), make(chan string, 10)
	var attempts atomic.Int64
	s.deliver(sender, s.receiver(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		for _, secret := range []string{oldSecret, newSecret} {
			verifier, _ := standardwebhooks.NewWebhook(secret)
			err = errors.Join(err, verifier.Verify(body, r.Header))
		}
		seen <- fmt.Sprintln(r.Method, r.Header.Get("webhook-id"), r.Header.Get("Content-Type"), string(body), err)
		w.Header().Set("Retry-After", "1") // which shortens no pause
		w.WriteHeader([]int{500, 404, 204, 200}[attempts.Add(1)-1])
	}))
	s.ErrorIs(s.transact(func(tx *sql.Tx) error {
		return errors.Join(sender.Send(s.ctx, tx, webhook.Notice{Endpoint: "shop", ID: "undone"}), errBoom)
	}), errBoom)
	s.notify(s.sender(s.a), "shop", "evt 1", "evt 1")
	var ahead time.Duration
	for i, pause := range []time.Duration{time.Minute, 5 * time.Minute} {
		s.Equal(`POST evt 1 application/json {"n":0} <nil>`+"\n", await(s, seen))
		status := s.status(sender, "shop", "evt 1", func(st webhook.Status) bool { return st.Code == []int{500, 404}[i] })
		ahead += pause
		s.WithinDuration(time.Now().Add(ahead), status.Next, 20*time.Second)
		s.Contains(status.Error, fmt.Sprint(status.Code))
		s.advance(pause, s.b)
	}
	s.Contains(await(s, seen), "<nil>")
	s.Equal(webhook.Status{Delivered: true, Attempts: 3, Code: 204}, s.delivered(sender, "shop", "evt 1"))
	_, err := sender.Status(s.ctx, "shop", "undone")
	s.ErrorIs(err, dblock.ErrNotFound)

	s.advance(29*24*time.Hour, s.b)
	s.reap()
	s.notify(sender, "shop", "evt 1")
	s.Equal(3, s.delivered(sender, "shop", "evt 1").Attempts)
	s.advance(2*24*time.Hour, s.b)
	s.reap()
	s.notify(sender, "shop", "evt 1")
	s.Equal(1, s.delivered(sender, "shop", "evt 1").Attempts, "it had been forgotten")
}

func (s *Suite) TestANoticeThatCannotBeDeliveredStaysWithItsCause() {
	sender := s.sender(s.a)
	var mended atomic.Bool
	var followed atomic.Int64
	good := s.receiver(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case mended.Load():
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
	s.deliver(sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
		e, err := good(ctx, endpoint)
		switch endpoint {
		case "no URL":
			e.URL = "htp:/private"
		case "no secret":
			e.Secrets = []string{oldSecret, "whsec_private!"}
		case "deleted":
			err = dblock.Permanent(errBoom)
		}
		return e, err
	}, webhook.Backoff(0), webhook.Client(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}))
	causes := map[string]string{"gone": "410", "moved": "307", "cut": "EOF", "odd": "Location", "no URL": "URL is malformed", "no secret": "secret 2 of 2", "deleted": "boom"}
	for endpoint, cause := range causes {
		s.notify(sender, endpoint, "1")
		status := s.died(sender, endpoint, "1")
		s.Contains(status.Error, cause)
		s.NotContains(status.Error, "private")
		s.Equal(map[bool]int{true: 1, false: 2}[endpoint == "gone" || endpoint == "deleted"], status.Attempts, endpoint)
	}
	s.Zero(followed.Load())
	s.NotContains(s.log.String(), "private")
	s.notify(sender, "busy", "1")
	s.WithinDuration(time.Now().Add(2*time.Hour), s.status(sender, "busy", "1", func(st webhook.Status) bool { return st.Code == 429 }).Next, time.Minute)

	stats, err := sender.Stats(s.ctx)
	s.NoError(err)
	s.Len(stats, 8)
	s.WithinDuration(time.Now(), stats[0].Oldest, time.Minute)
	s.Equal([]webhook.Stats{{Endpoint: "busy", Pending: 1, Oldest: stats[0].Oldest}, {Endpoint: "cut", Dead: 1}}, stats[:2])
	dead, err := sender.Dead(s.ctx, "gone", 10)
	s.NoError(err)
	s.Equal([]webhook.Failure{{Notice: webhook.Notice{Endpoint: "gone", ID: "1", Body: []byte(`{"n":0}`)}, Attempts: 1, Error: "the receiver answered 410 Gone"}}, dead)

	mended.Store(true)
	n, err := s.sender(s.b).Redrive(s.ctx, "gone")
	s.NoError(err)
	s.Equal(1, n)
	s.Equal(1, s.delivered(sender, "gone", "1").Attempts)
	n, err = sender.Discard(s.ctx, "cut", "1")
	s.NoError(err)
	s.Equal(1, n)
	s.True(s.died(sender, "moved", "1").Dead)
	_, err = sender.Status(s.ctx, "cut", "1")
	s.ErrorIs(err, dblock.ErrNotFound)
}

func (s *Suite) TestAnAddressThatIsNotPublicIsRefused() {
	sender := s.sender(s.a)
	var reached atomic.Int64
	own := s.receiver(func(http.ResponseWriter, *http.Request) { reached.Add(1) })
	s.worker(func(ctx context.Context) error { return sender.Deliver(ctx, own, webhook.Backoff()) })
	s.notify(sender, "e", "1")
	s.Contains(s.died(sender, "e", "1").Error, "not public")
	s.Zero(reached.Load())
}

func (s *Suite) TestLoadASlowReceiverDoesNotHoldUpTheOthers() {
	sender := s.sender(s.a)
	ids := make([]string, s.scaled(10_000))
	for i := range ids {
		ids[i] = fmt.Sprint(i)
	}
	var hanging atomic.Int64
	find := s.receiver(func(w http.ResponseWriter, r *http.Request) {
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
	s.notify(sender, "hangs", ids...)
	s.notify(sender, "drips", ids[:2]...)
	s.notify(sender, "healthy", ids[:30]...)
	stop := s.deliver(sender, find, webhook.Timeout(time.Hour), webhook.Workers(8))
	for _, id := range ids[:30] {
		s.delivered(sender, "healthy", id)
	}
	s.Equal(200, s.delivered(sender, "drips", "1").Code)
	s.EqualValues(2, hanging.Load())
	s.ErrorIs(stop(), context.Canceled)
	s.Zero(s.number(`SELECT MAX(attempts) FROM dblock_webhooks WHERE state < 4`), "being stopped uses no attempt")

	// Its backlog is still served, by one worker that also has time for others.
	s.deliver(sender, find, webhook.Timeout(200*time.Millisecond), webhook.Workers(1))
	s.status(sender, "hangs", "3", func(st webhook.Status) bool { return strings.Contains(st.Error, "deadline") })
	s.notify(sender, "healthy", "late")
	s.delivered(sender, "healthy", "late")
}

func (s *Suite) TestARepeatedSendThatStaysOpenDelaysNoOtherNotice() {
	if !s.onServer() {
		s.T().Skip("SQLite has one writer")
	}
	sender := s.sender(s.a)
	s.notify(sender, "e", "1")
	tx := s.begin()
	s.NoError(sender.Send(s.ctx, tx, webhook.Notice{Endpoint: "e", ID: "1"}))
	s.deliver(sender, s.receiver(nil), webhook.Workers(1))
	s.notify(sender, "e", "2")
	s.delivered(sender, "e", "2")
	s.NoError(tx.Commit())
	s.delivered(sender, "e", "1")
}

func (s *Suite) TestBadNoticesAndOptionsAreRefusedByName() {
	sender := s.sender(s.a)
	for cause, n := range map[string]webhook.Notice{
		"endpoint is empty": {ID: "1"}, "ID is empty": {Endpoint: "e"}, "control": {Endpoint: "e", ID: "a\r\nb"}, "space": {Endpoint: "e", ID: "a "},
		"body is": {Endpoint: "e", ID: "1", Body: make([]byte, 1<<20+1)},
	} {
		tx := s.begin()
		err := sender.Send(s.ctx, tx, n)
		s.ErrorIs(err, dblock.ErrInvalid)
		s.ErrorContains(err, cause)
		s.ErrorIs(tx.Commit(), sql.ErrTxDone)
	}
	for _, o := range []webhook.Option{nil, webhook.Workers(0), webhook.Backoff(-1), webhook.Timeout(0), webhook.Client(nil)} {
		s.ErrorIs(sender.Deliver(s.ctx, s.receiver(nil), o), dblock.ErrInvalid)
	}
	s.ErrorIs(sender.Deliver(s.ctx, nil), dblock.ErrInvalid)
	_, err := sender.Discard(s.ctx, "")
	s.ErrorIs(err, dblock.ErrInvalid)
	_, err = sender.Dead(s.ctx, "e", 0)
	s.ErrorIs(err, dblock.ErrInvalid)
}

func (s *Suite) TestARepeatedSendOfAParkedNoticeDelaysNoOtherEndpoint() {
	if !s.onServer() {
		s.T().Skip("SQLite has one writer")
	}
	sender, finish := s.sender(s.a), make(chan struct{})
	s.notify(sender, "e", "1", "2")
	s.deliver(sender, s.receiver(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("webhook-id") == "1" {
			<-finish
		}
	}), webhook.Workers(1))
	s.until("it is parked", func() bool { return s.number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state = 2`) == 1 })
	tx := s.begin()
	s.NoError(sender.Send(s.ctx, tx, webhook.Notice{Endpoint: "e", ID: "2"}))
	s.notify(sender, "other", "3")
	close(finish)
	s.delivered(sender, "other", "3")
	s.NoError(tx.Commit())
	s.delivered(sender, "e", "2")
}

func (s *Suite) TestNoticesGoOnWhenAnAttemptOutlastsItsLock() {
	store, tap := s.tapped(dblock.WithDefaultTTL(time.Second))
	sender, find, stuck := s.sender(store), s.receiver(nil), make(chan chan struct{})
	var first atomic.Bool
	s.notify(sender, "e", "1", "2")
	s.deliver(sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
		if !first.Swap(true) {
			tap.Intercept(faults.DropRequest)
			<-ctx.Done()
			tap.Intercept(nil)
			<-<-stuck
		}
		return find(ctx, endpoint)
	}, webhook.Workers(2))
	wake := make(chan struct{})
	defer close(wake)
	stuck <- wake
	s.delivered(s.sender(s.b), "e", "1")
	s.delivered(s.sender(s.b), "e", "2")
}
