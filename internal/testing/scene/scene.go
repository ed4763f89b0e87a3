// Package scene fills a database with one of each thing that the dashboard shows, and lists what each of its actions must do to those.
// The tests of package dashboard and the tests in a browser share it.
package scene

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/undo"
	"github.com/dblock/dblock/webhook"
)

// Name is the name of everything in the scene. It is as long as a name can be, and has all that could break a page or a link.
var Name = pad("<script>alert(1)</script>\"'/../a?b=c&d#e%zz+ \r\n\x1b\u202eשלום.")

func pad(start string) string { return start + strings.Repeat("x", 512-len(start)) }

// Private is in each payload, state and row. A large number follows it, which a float would round.
const (
	Private     = "private-value"
	LargeNumber = "9007199254740993"
)

// Items is how many branches the stuck saga has. Only the first of them fails.
const Items = 1000

var errAwkward = errors.New("<img src=x onerror=alert(1)> \x1b[2J \u202e failed")

type state struct {
	Secret string
	Number int64
}

// A Scene has no worker running, so nothing in it changes by itself.
type Scene struct {
	env *harness.Env
	// Record is the id of the undo record that is in conflict.
	Record string
	Fence  int64
}

// New makes the scene through env.A.
func New(env *harness.Env) *Scene {
	s := &Scene{env: env, Fence: env.MustAcquire(env.A, Name, dblock.NoRenew(), dblock.TTL(time.Hour), dblock.Note(errAwkward.Error())).Fence()}
	s.addJob()
	s.addMessages()
	s.addNotices()
	s.addSagas()
	return s
}

// JobName differs from Name, since a job's name is also that of its lock.
var JobName = pad("job " + Name[:60])

// workUntil runs a worker until a query's count has reached a number.
func (s *Scene) workUntil(work func(context.Context) error, query string, count int64) {
	stop := s.env.Start(work)
	s.env.Until(query, func() bool { return s.env.Number(query) == count })
	s.env.ErrorIs(stop(), context.Canceled)
}

func (s *Scene) addJob() {
	fail := func(context.Context, *dblock.Attempt) error { return errAwkward }
	schedule := func(ctx context.Context) error { return s.env.A.Schedule(ctx, JobName, "0 0 1 1 *", fail) }
	s.workUntil(schedule, `SELECT COUNT(*) FROM dblock_schedules`, 1)
	_, err := s.env.A.Once(s.env.Ctx, JobName, Name, fail)
	s.env.ErrorIs(err, dblock.ErrRunFailed)
}

func (s *Scene) addMessages() {
	box, err := outbox.Open(s.env.Ctx, s.env.A)
	s.env.NoError(err)
	payload := fmt.Appendf(nil, `{"secret": %q, "number": %s}`, Private, LargeNumber)
	s.env.NoError(box.PublishNow(s.env.Ctx,
		outbox.Message{Topic: Name, ID: Name, Payload: payload, Headers: map[string]string{"header": Private}},
		outbox.Message{Topic: Name, ID: "binary", Payload: bytes.Repeat([]byte{0xff}, 1<<20)},
		outbox.Message{Topic: Name, ID: "later", Key: Name, Payload: payload, Delay: time.Hour},
	))
	s.workUntil(func(ctx context.Context) error {
		return box.Consume(ctx, Name, Name, func(context.Context, *outbox.Delivery) error { return errAwkward }, outbox.Backoff())
	}, `SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 3`, 2)
}

func (s *Scene) addNotices() {
	sender, err := webhook.Open(s.env.Ctx, s.env.A)
	s.env.NoError(err)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Webhook-Id") != "delivered" {
			w.WriteHeader(http.StatusGone)
		}
	}))
	defer receiver.Close()

	for _, id := range []string{"delivered", "<b>1", "2"} {
		notice := webhook.Notice{Endpoint: Name, ID: id, Body: fmt.Appendf(nil, "%q", Private)}
		s.env.NoError(s.env.Transact(func(tx *sql.Tx) error { return sender.Send(s.env.Ctx, tx, notice) }))
	}
	lookup := func(ctx context.Context, _ string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: receiver.URL, Secrets: []string{"c2VjcmV0"}}, ctx.Err()
	}
	s.workUntil(func(ctx context.Context) error {
		return sender.Deliver(ctx, lookup, webhook.AllowPrivate(), webhook.KeepBodies())
	}, `SELECT COUNT(*) FROM dblock_webhooks WHERE state >= 3`, 3)
}

// addSagas leaves a saga that is stuck in one item's undo, one that is stuck in a conflict, and one that awaits a signal.
func (s *Scene) addSagas() {
	env := s.env
	env.Exec(`CREATE TABLE seats (id INTEGER PRIMARY KEY, guest VARCHAR(40))`)
	env.Exec(`INSERT INTO seats VALUES (1, 'nobody')`)
	log, err := undo.Open(env.Ctx, env.A)
	env.NoError(err)
	nothing := func(context.Context, *saga.Call[state]) error { return nil }

	rooms := saga.Step[state]{Name: "rooms", Do: nothing, Width: 100}
	rooms.ForEach = func(*state) []string {
		items := []string{Name}
		for i := 1; i < Items; i++ {
			items = append(items, fmt.Sprint("room ", i))
		}
		return items
	}
	rooms.Undo = func(_ context.Context, call *saga.Call[state]) error {
		if call.Item == Name {
			return dblock.Permanent(errAwkward)
		}
		return nil
	}
	seat := undo.Step(log, "seat", func(ctx context.Context, _ *saga.Call[state], tx *undo.Tx) error {
		_, err := tx.Update(ctx, "seats", undo.SQL("guest = ?", Private), undo.SQL("id = 1"))
		return err
	})
	refuse := saga.Step[state]{Name: "pay", Do: func(ctx context.Context, call *saga.Call[state]) error {
		if call.ID == "conflict" {
			_, err := env.DB.ExecContext(ctx, `UPDATE seats SET guest = 'somebody else'`)
			env.Assert().NoError(err)
		}
		return saga.Refuse(errAwkward)
	}}

	start := func(name, id string, standing saga.Standing, steps ...saga.Step[state]) {
		sagas, err := saga.Open(env.Ctx, env.A, name, steps)
		env.NoError(err)
		env.NoError(env.Transact(func(tx *sql.Tx) error { return sagas.Start(env.Ctx, tx, id, state{Secret: Private, Number: 1<<53 + 1}) }))
		stop := env.Start(sagas.Work)
		env.Until(id+" has settled", func() bool {
			_, info, err := sagas.Get(env.Ctx, id)
			return err == nil && info.Standing == standing && info.Since.IsZero()
		})
		env.ErrorIs(stop(), context.Canceled)
	}
	start(Name, Name, saga.Stuck, rooms, refuse)
	start("seating", "conflict", saga.Stuck, seat, refuse)
	start("order", "waiting", saga.Waiting, saga.Step[state]{Name: "paid", Await: true, Do: nothing})

	records, err := undo.Inspect(env.Ctx, env.A)
	env.NoError(err)
	conflicts, err := records.Conflicts(env.Ctx, 1)
	env.NoError(err)
	s.Record = conflicts[0].ID
}

// address returns a page's address, from the names and the values of its parameters.
func address(page string, params ...string) string {
	query := url.Values{}
	for i := 0; i < len(params); i += 2 {
		query.Set(params[i], params[i+1])
	}
	return page + "?" + query.Encode()
}

// Pages returns the address of every page, by a name for it.
func (s *Scene) Pages() map[string]string {
	return map[string]string{
		"overview":     "",
		"locks":        "locks",
		"jobs":         "jobs",
		"job":          address("job", "name", JobName),
		"messages":     "messages",
		"pending":      address("group", "topic", Name, "group", Name),
		"delayed":      address("group", "topic", Name, "group", Name, "view", "delayed"),
		"dead":         address("group", "topic", Name, "group", Name, "view", "dead"),
		"webhooks":     "webhooks",
		"attempts":     address("endpoint", "name", Name),
		"dead notices": address("endpoint", "name", Name, "view", "dead"),
		"sagas":        "sagas",
		"search":       address("sagas", "search", "waiting"),
		"saga":         address("saga", "name", Name, "id", Name),
		"waiting saga": address("saga", "name", "order", "id", "waiting"),
		"transactions": "transactions",
		"record":       address("record", "record", s.Record),
	}
}
