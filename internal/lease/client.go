// Package lease takes, keeps and gives up claims on names. Every kind of lock
// is one of these, with a weight and a limit.
//
// A claim goes one of two ways:
//
//	take the key row ──────────────────────────────────┐
//	  │ refused                                        ▼
//	  └─▶ draw a ticket ─▶ wait ─▶ promote ─▶ hold, renewing ─▶ release
//	           ▲            │ lapsed                   │ deadline, or refused
//	           └────────────┘                          ▼
//	                                                  lost
package lease

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	// width is the most claims, or names, in one statement.
	width = 256
	// waiterLease is how soon a dead waiter leaves the line.
	waiterLease = 4 * time.Second
)

// timeout bounds one statement for a lease of this length, leaving time to try
// another connection. It is far below storage.Grace.
func timeout(lease time.Duration) time.Duration {
	return min(max(lease/4, 250*time.Millisecond), 5*time.Second)
}

// A Client works on one table of claims.
type Client struct {
	table storage.Claims
	crew  batch.Group
	abort context.CancelFunc
	// keep has a connection kept aside, so that a full pool costs no lease. See sqldb.DB.Keep.
	keep func(context.Context) (release func())

	takes    batch.Sender[storage.Claim, storage.Result]
	extends  batch.Sender[storage.Extension, storage.Result]
	releases batch.Sender[storage.Release, storage.Result]
	reads    batch.Sender[storage.Name, []storage.Row]
	// singles are writes that go one by one, and in turn for each name.
	singles batch.Sender[func(context.Context) error, struct{}]

	// manual has the live leases that are not renewed by themselves.
	manual sync.Map

	renewer renewer
	watcher watcher
}

// New returns a client for a table in db.
func New(db *sqldb.DB, table storage.Claims) *Client {
	c := &Client{table: table, keep: db.Keep}
	c.crew.Context, c.abort = context.WithCancel(sqldb.Brief(context.Background()))
	skipped := func(r storage.Result) (again, doubtful bool) {
		return r.Outcome == storage.Skipped, r.Outcome == storage.Skipped && !r.Untouched
	}
	c.takes.Init(&c.crew, width, 1, table.Take, skipped)
	c.extends.Init(&c.crew, width, 1, func(ctx context.Context, es []storage.Extension) ([]storage.Result, error) {
		return table.Extend(sqldb.Urgent(ctx), es)
	}, skipped)
	c.releases.Init(&c.crew, width, 1, table.Release, skipped)
	c.reads.Init(&c.crew, width, 1, c.lines, nil)
	c.singles.Init(&c.crew, 1, 4, func(ctx context.Context, writes []func(context.Context) error) ([]struct{}, error) {
		return make([]struct{}, 1), writes[0](ctx)
	}, nil)
	c.renewer.client, c.watcher.client = c, c
	return c
}

// Close waits until the client has no work, and leaves it no goroutine. It can still release claims afterwards.
func (c *Client) Close() {
	c.renewer.stop()
	<-c.crew.Idle()
}

// Abort ends every statement that is out, and fails all later ones. Claims that have not been released expire.
func (c *Client) Abort() { c.abort() }

// lines reads each name's rows.
func (c *Client) lines(ctx context.Context, names []storage.Name) ([][]storage.Row, error) {
	rows, err := c.table.Lines(ctx, names, math.MaxInt64)
	found, lines := byName(rows), make([][]storage.Row, len(names))
	for i, name := range names {
		lines[i] = found[name]
	}
	return lines, err
}

func byName(rows []storage.Row) map[storage.Name][]storage.Row {
	lines := map[storage.Name][]storage.Row{}
	if len(rows) > 0 && !slices.ContainsFunc(rows, func(r storage.Row) bool { return r.Name != rows[0].Name }) {
		lines[rows[0].Name] = rows
		return lines
	}
	for _, r := range rows {
		lines[r.Name] = append(lines[r.Name], r)
	}
	return lines
}

// claimsOn reads the whole rows of one of the user's names.
func (c *Client) claimsOn(ctx context.Context, name string) ([]storage.Row, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) ([]storage.Row, error) {
		return c.table.List(sqldb.Brief(ctx), storage.Locks, name, name+"\x00")
	})
}

// An exchange is a request, with the repeats that it takes to get an answer.
type exchange struct {
	// earliest is a moment before any copy that may have applied was sent, and
	// latest before the copy that was answered.
	earliest, latest time.Time
	// unsure is set if a copy other than the one answered may have applied.
	unsure bool
	// stray is set if such a copy may also be still to land.
	stray bool
	// doubtful is unsure for a release, whose groups say which requests they have left untouched.
	doubtful bool
	// pending is closed when a copy that was still out when ctx ended returns.
	pending <-chan struct{}
}

// send repeats a request until it is answered, fails for good, or ctx ends.
func send[Q, R any](ctx context.Context, l *batch.Sender[Q, R], key storage.Key, lease time.Duration, request Q) (result R, x exchange, err error) {
	alone := false
	err = sqldb.Retry(ctx, func() error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		answered := make(chan struct{})
		call := &batch.Call[Q, R]{Request: request, Key: key, Timeout: timeout(lease), Alone: alone, Done: func() { close(answered) }}
		l.Submit(call)
		select {
		case <-answered:
		case <-ctx.Done():
			if !l.Withdraw(call) {
				x.unsure, x.stray, x.pending = true, true, answered
			}
			return ctx.Err()
		}
		if x.latest = call.Sent; !x.unsure {
			x.earliest = call.Sent
		}
		kind := sqldb.KindOf(call.Err)
		x.stray = x.stray || kind.InDoubt()
		x.doubtful = x.doubtful || x.stray || call.Doubtful
		x.unsure = x.unsure || x.stray || call.Repeated
		alone = alone || call.Repeated || blocked(call.Err)
		result = call.Result
		return call.Err
	})
	return result, x, err
}

func (c *Client) sendSingle(ctx context.Context, name storage.Name, lease time.Duration, do func(context.Context) error) (exchange, error) {
	_, x, err := send(ctx, &c.singles, storage.Key{Name: name}, lease, do)
	return x, err
}

// blocked reports whether a request failed because another transaction had its row, or one of its group's.
func blocked(err error) bool {
	kind := sqldb.KindOf(err)
	return kind == sqldb.Busy || kind == sqldb.Stalled
}
