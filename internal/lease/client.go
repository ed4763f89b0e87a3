package lease

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	// maxBatch is the most claims, or names, in one statement.
	maxBatch = 256
	// parallelWrites is how many statements of draws, or of the writes that are not batched, may be in flight at once.
	parallelWrites = 4
)

// A Client makes one store's claims on the table of locks.
type Client struct {
	table storage.Claims
	// background counts the client's goroutines. Its context is that of their statements, and abort ends it.
	background batch.Group
	abort      context.CancelFunc
	// reserveConn has a connection kept aside until unreserve is called, so that a full pool costs no lease.
	reserveConn func(context.Context) (unreserve func())

	// Requests of one kind that are made together share a statement.
	takes    batch.Sender[storage.Claim, storage.Result]
	extends  batch.Sender[storage.Extension, storage.Result]
	releases batch.Sender[storage.Release, storage.Result]
	reads    batch.Sender[storage.Name, []storage.Row]
	// draws share a statement only with others for the same name.
	draws batch.Sender[storage.Claim, struct{}]
	// writes are evictions and pins. Those share no statement, and go one at a time for each name.
	writes batch.Sender[write, struct{}]

	// manualLeases is the set of live leases that are not renewed automatically. Only Age needs it.
	manualLeases sync.Map

	contention contention
	renewer    renewer
	watcher    watcher
}

// A write is a request that has statements of its own, and no result.
type write = func(context.Context) error

// New returns a client for a table in db.
func New(db *sqldb.DB, table storage.Claims) *Client {
	c := &Client{table: table, reserveConn: db.ReserveConn}
	c.background.Context, c.abort = context.WithCancel(sqldb.Brief(context.Background()))
	c.takes.Init(&c.background, maxBatch, 1, table.Take, wasSkipped)
	c.extends.Init(&c.background, maxBatch, 1, c.extendUrgently, wasSkipped)
	c.releases.Init(&c.background, maxBatch, 1, table.Release, wasSkipped)
	c.reads.Init(&c.background, maxBatch, 1, c.readWaitQueues, nil)
	c.draws.InitByKey(&c.background, maxBatch, parallelWrites, c.drawTickets)
	c.writes.Init(&c.background, 1, parallelWrites, runWrite, nil)
	c.renewer.client = c
	c.watcher.client = c
	return c
}

// Close waits until the client has no work and no goroutine. The client can still release claims afterwards.
func (c *Client) Close() {
	c.renewer.stop()
	<-c.background.Idle()
}

// Abort ends every statement in flight, and fails all later ones. Claims that have not been released expire.
func (c *Client) Abort() { c.abort() }

// wasSkipped tells a sender whether to send a request again alone, and whether its batch may have applied it.
func wasSkipped(result storage.Result) (again, doubtful bool) {
	skipped := result.Outcome == storage.Skipped
	return skipped, skipped && !result.Untouched
}

// extendUrgently goes ahead of the store's other statements, since a renewal that waits can cost a lock.
func (c *Client) extendUrgently(ctx context.Context, extensions []storage.Extension) ([]storage.Result, error) {
	return c.table.Extend(sqldb.Urgent(ctx), extensions)
}

func (c *Client) drawTickets(ctx context.Context, claims []storage.Claim) ([]struct{}, error) {
	return make([]struct{}, len(claims)), c.table.Draw(ctx, claims...)
}

// runWrite runs a batch of one write.
func runWrite(ctx context.Context, writes []write) ([]struct{}, error) {
	return make([]struct{}, 1), writes[0](ctx)
}

// readWaitQueues returns each name's rows, in the order of the names.
func (c *Client) readWaitQueues(ctx context.Context, names []storage.Name) ([][]storage.Row, error) {
	rows, err := c.table.WaitQueues(ctx, names, math.MaxInt64)
	byName := groupByName(rows)
	queues := make([][]storage.Row, len(names))
	for i, name := range names {
		queues[i] = byName[name]
	}
	return queues, err
}

func groupByName(rows []storage.Row) map[storage.Name][]storage.Row {
	byName := map[storage.Name][]storage.Row{}
	if len(rows) == 0 {
		return byName
	}

	// Most reads are of one name, whose rows then need no copying.
	first := rows[0].Name
	if !slices.ContainsFunc(rows, func(row storage.Row) bool { return row.Name != first }) {
		byName[first] = rows
		return byName
	}

	for _, row := range rows {
		byName[row.Name] = append(byName[row.Name], row)
	}
	return byName
}

// listClaims reads every column of the unexpired claims on one of the user's names.
func (c *Client) listClaims(ctx context.Context, name string) ([]storage.Row, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]storage.Row, error) {
		return c.table.List(sqldb.Brief(ctx), storage.Locks, name, name+"\x00")
	})
}

// eviction returns the write that evicts the expired claims among one name's rows.
func (c *Client) eviction(rows []storage.Row) write {
	return func(ctx context.Context) error { return c.table.EvictExpired(ctx, rows) }
}
