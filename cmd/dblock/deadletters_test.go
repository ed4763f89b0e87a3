//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

var errHostile = errors.New("no\x1b[2J")

// app returns the application's store, and a function that commits what it is given.
func (h host) app() (*dblock.Store, func(func(*sql.Tx) error)) {
	db := h.d.Open(h.t)
	store, err := dblock.New(h.t.Context(), db, dblock.WithLogger(slog.New(slog.DiscardHandler)))
	h.NoError(err)
	h.t.Cleanup(func() { _ = store.Close() })
	return store, func(fn func(*sql.Tx) error) {
		tx, err := db.BeginTx(h.t.Context(), nil)
		h.NoError(err)
		h.NoError(errors.Join(fn(tx), tx.Commit()))
	}
}

// workUntil runs a worker until a command prints what is wanted.
func (h host) workUntil(work func(context.Context) error, want string, args ...string) {
	ctx, stop := context.WithCancel(h.t.Context())
	done := make(chan error)
	go func() { done <- work(ctx) }()
	h.Eventually(func() bool { return strings.Contains(h.run(args...).stdout, want) }, time.Minute, 20*time.Millisecond)
	stop()
	h.ErrorIs(<-done, context.Canceled)
}

func TestTheTablesOfEachPackage(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		h.Equal(0, h.run("migrate").code)
		own := h.d.Tables(t)
		h.fails(h.run("outbox"), 69, "dblock migrate outbox")
		h.fails(h.run("migrate", "inbox"), 64, "unknown package")
		h.Equal(own, h.d.Tables(t))
		h.Equal(0, h.run("migrate", "sagas").code)
		h.Regexp(`\n +saga: +1 of 1\nwarnings: +none`, h.run("doctor").stdout)
		h.NoError(h.d.Exec(`DELETE FROM dblock_saga_migrations WHERE version_id = 1`))
		h.Contains(h.run("doctor").stdout, "saga are out of date")
		h.Equal(0, h.run("migrate").code)
		h.Equal(result{0, "[]\n", ""}, h.run("sagas", "--json"))

		h.Equal(0, h.run("migrate", "all").code)
		printed := newHost(t, e)
		for range 2 {
			h.NoError(printed.d.Script(h.run("schema", string(e), "all").stdout))
		}
		h.Equal(h.d.Tables(t), printed.d.Tables(t))
		h.Equal(0, printed.run("webhooks").code)
	})
}

func TestSeeingToDeadMessages(t *testing.T) {
	h := newHost(t, testdb.SQLite)
	store, commit := h.app()
	box, err := outbox.Open(t.Context(), store)
	h.NoError(err)
	h.NoError(box.PublishNow(t.Context(), outbox.Message{Topic: "t", ID: "1", Key: "k", Payload: []byte("private")}, outbox.Message{Topic: "t", ID: "2"}, outbox.Message{Topic: "t", Key: "k"}))
	h.Regexp(`\nt +- +3 +0 +20`, h.run("outbox").stdout)
	h.workUntil(func(ctx context.Context) error {
		return box.Consume(ctx, "t", "g", func(context.Context, *outbox.Delivery) error { return errHostile }, outbox.Backoff())
	}, `"topic":"t","group":"g","pending":1,"dead":2,"oldest":"20`, "outbox", "--json")
	h.Equal("ID  KEY  ATTEMPTS  ERROR\n1   k    1         no\\x1b[2J\n", h.run("outbox", "dead", "t", "g", "--limit", "1").stdout)
	h.Contains(h.run("outbox", "dead", "t", "g", "--json").stdout, `"payload":"cHJpdmF0ZQ=="`)
	h.fails(h.run("outbox", "dead", "t", "typo"), 1, "no group")
	h.fails(h.run("outbox", "discard", "t", "g"), 64, "--all")
	h.fails(h.run("outbox", "discard", "t", "g", "9"), 1, "none of those")
	h.Equal(result{0, "1 discarded.\n", ""}, h.run("outbox", "discard", "t", "g", "1"))
	h.Equal(result{0, `{"count":1}` + "\n", ""}, h.run("outbox", "redrive", "t", "g", "--all", "--json"))
	h.Regexp(`\nt +g +2 +0`, h.run("outbox").stdout)
	h.Equal(result{0, "0 discarded.\n", ""}, h.run("outbox", "discard", "t", "g", "--all"))
	h.fails(h.run("outbox", "dead", "typo", "g"), 1, `subscribed to a topic "typo"`)

	sender, err := webhook.Open(t.Context(), store)
	h.NoError(err)
	commit(func(tx *sql.Tx) error {
		return sender.Send(t.Context(), tx, webhook.Notice{Endpoint: "e", ID: "1"}, webhook.Notice{Endpoint: "e", ID: "2"})
	})
	h.workUntil(func(ctx context.Context) error {
		return sender.Deliver(ctx, func(context.Context, string) (webhook.Endpoint, error) { return webhook.Endpoint{}, errHostile }, webhook.Backoff())
	}, `"endpoint":"e","pending":0,"dead":2`, "webhooks", "--json")
	h.Regexp(`\n2 +1 +looking up`, h.run("webhooks", "dead", "e").stdout)
	h.fails(h.run("webhooks", "dead", "typo"), 1, `no notice for an endpoint "typo"`)
	h.fails(h.run("webhooks", "redrive", "typo", "--all"), 1, `no notice for an endpoint "typo"`)
	h.fails(h.run("webhooks", "discard", "e"), 64, "--all")
	h.Equal("1 redriven.\n", h.run("webhooks", "redrive", "e", "2").stdout)
	h.Equal("1 discarded.\n", h.run("webhooks", "discard", "e", "--all").stdout)
	h.Regexp(`\ne +1 +0`, h.run("webhooks").stdout)
}

func TestSteeringSagas(t *testing.T) {
	h := newHost(t, testdb.SQLite)
	store, commit := h.app()
	type call = saga.Call[int]
	order, err := saga.Open(t.Context(), store, "order", []saga.Step[int]{
		{Name: "charge", Do: func(context.Context, *call) error { return nil }, Undo: func(context.Context, *call) error { return dblock.Permanent(errHostile) }},
		{Name: "ship", Await: true, Do: func(context.Context, *call) error { return nil }},
	})
	h.NoError(err)
	commit(func(tx *sql.Tx) error {
		return errors.Join(order.Start(t.Context(), tx, "1", 0), order.Start(t.Context(), tx, "2", 0))
	})
	for _, id := range []string{"1", "2"} {
		h.workUntil(order.Work, "next: waiting", "sagas", "show", "order", id)
	}
	h.Equal(0, h.run("sagas", "abort", "order", "2").code)
	h.workUntil(order.Work, "order", "sagas", "--standing", "stuck")
	h.Regexp(`\norder +2 +stuck +undo charge +1 .*no\\x1b.*\norder +1 +waiting +await ship`, h.run("sagas", "order").stdout)
	h.Contains(h.run("sagas", "retry", "order", "2", "--json").stdout, `"outcome":"retried"`)
	h.fails(h.run("sagas", "done", "order", "2", "do", "charge"), 1, "next call")
	h.Regexp(`started.*\n.* do charge +succeeded.*\n.*rolling back.*\n.*undo charge +failed +1 .*\n.*retried.*\n.*undo charge +marked done`,
		h.run("sagas", "done", "order", "2", "undo", "charge").stdout)
	h.workUntil(order.Work, `"standing":"aborted"`, "sagas", "--json")
	h.fails(h.run("sagas", "show", "order", "3"), 1, "no saga")
	h.fails(h.run("sagas", "--standing", "late"), 64, "stuck")
}

func TestRecoveringFromTheCommandLine(t *testing.T) {
	h, participant := newHost(t, testdb.SQLite), testdb.Postgres.New(t)
	h.NoError(participant.Exec(`CREATE TABLE t (n int)`))
	db, tap, err := faults.OpenTap(participant.DSN())
	h.NoError(err)
	defer db.Close()
	store, _ := h.app()
	c, err := xa.Open(t.Context(), store, map[string]*sql.DB{"ledger": db, "own": h.d.Open(t)})
	h.NoError(err)
	tap.Intercept(func(st faults.Statement) error {
		if strings.HasPrefix(st.SQL, "COMMIT PREPARED") {
			return faults.ErrCut
		}
		return st.Run()
	})
	h.NoError(c.Do(t.Context(), func(ctx context.Context, tx *xa.Tx) error {
		ledger, err := tx.On(ctx, "ledger")
		require.NoError(t, err)
		_, err = ledger.ExecContext(ctx, `INSERT INTO t VALUES (1)`)
		_, other := tx.On(ctx, "own")
		return errors.Join(err, other)
	}))
	h.Regexp(`\ndblock-\S+ +ledger +commit +\d+s\n$`, h.run("xa", "ledger="+participant.URL).stdout)
	h.NoError(store.Shutdown(t.Context()))

	for _, bad := range []string{"postgres://app:secret@127.0.0.1/db?a=b", "ledger=oracle://app:secret@127.0.0.1/db"} {
		r := h.run("xa", bad)
		h.fails(r, 64, "database 1")
		h.NotContains(r.stderr, "secret")
	}
	// A database that is down does not hide the branches of the others.
	down, err := testdb.FreeAddress()
	h.NoError(err)
	partial := h.run("xa", "orders="+participant.Via(down).URL, "ledger="+participant.URL)
	h.Equal(69, partial.code)
	h.Contains(partial.stderr, "database 1")
	h.Regexp(`ledger +commit`, partial.stdout)

	h.env = []string{"DBLOCK_XA=ledger=" + participant.URL + "\nown=" + h.d.URL}
	h.Equal(result{0, "[]\n", "dblock: 1 recovered\n"}, h.run("xa", "--recover", "--json"))
	h.Equal(result{0, "[]\n", "dblock: 0 recovered\n"}, h.run("xa", "--adopt", "--json"))
	h.NoError(db.QueryRowContext(t.Context(), `SELECT n FROM t`).Scan(new(int)))
}
