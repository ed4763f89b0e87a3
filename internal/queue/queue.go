// Package queue runs work that falls due: an outbox's deliveries, a webhook's notices, and sagas.
//
// A piece of work is a row in a queue, which package store keeps. A worker holds one lease, and marks the rows that it claims
// with that lease's number, so no row needs renewing. If the worker dies, another one finds its lease gone, and recovers its rows.
//
// The decisions are pure, and do no I/O:
//
//   - scheduler.go decides when a worker goes to the database, and what it asks for. hanging.go and splitting.go adapt that to receivers in trouble.
//   - gathering.go decides how many results and claims share an exchange.
//   - plan.go decides which of the due rows to claim, and packing.go which of those share a call.
//   - suspects.go decides how to find the row that has caused a crash.
//   - floors.go decides where scans start while the database keeps finished rows.
//   - policy.go decides what becomes of a row after an attempt.
//
// These carry them out:
//
//   - worker.go is the loop, and exchange.go its one transaction, which records results and claims more rows.
//   - throttle.go holds that transaction to the queue's pause and its rate.
//   - pool.go calls the handler.
//   - poller.go tells workers that rows are due, or that a holder has gone.
//   - operator.go lists, redrives and deletes rows.
package queue

import (
	"context"
	"sync/atomic"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Client is one dblock.Store's access to the queues of one package. It is safe for concurrent use.
type Client struct {
	Host   optin.Host
	Store  *store.Store
	Leases *optin.WorkerLeases

	poller      poller
	floors      floors
	goneHolders batch.Reader[int64, bool]
	// trialWorker is the worker that has suspects on trial, if there is one. See suspects.go.
	trialWorker atomic.Pointer[worker]
}

// NewClient returns the host's client for these tables. Every call for the same tables returns the same client.
func NewClient(host optin.Host, tables store.Tables) *Client {
	return host.Attach(tables.Name, func() any {
		client := &Client{
			Host:   host,
			Store:  store.New(host.DB(), tables),
			Leases: &optin.WorkerLeases{Host: host, Name: tables.Name},
		}
		client.poller.client = client
		client.goneHolders.Read = client.GoneHolders
		return client
	}).(*Client)
}

// GoneHolders returns the set of those holders whose leases have ended. Their handlers' contexts have ended too, so their rows may be recovered.
func (c *Client) GoneHolders(ctx context.Context, holders []int64) (map[int64]bool, error) {
	gone, err := c.Leases.Gone(ctx, holders)
	set := make(map[int64]bool, len(gone))
	for _, holder := range gone {
		set[holder] = true
	}
	return set, err
}

// HolderGone is [Client.GoneHolders] for one holder. Calls that overlap share their statements.
func (c *Client) HolderGone(ctx context.Context, holder int64) (bool, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (bool, error) {
		return c.goneHolders.Get(ctx, holder)
	})
}
