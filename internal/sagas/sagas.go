// Package sagas drives sagas. Package saga is its API, package progress has its transitions, and package sagastore its SQL.
//
// A saga is a row in a queue. It is claimed in one of two ways, and is then driven by the same code:
//
//   - Work is a worker of package queue, which claims whatever is due: see work.go.
//   - Run claims its own saga directly, with the queue's conditional write, and so needs no queue transaction: see run.go and claim.go.
//
// Either way the row carries the number of a worker lease, and is recovered once that lease is gone.
//
//   - driver.go is the loop that stores progress and makes calls, and plan.go works out the row that is to be stored next.
//   - call.go makes one call on a goroutine of its own, and local.go makes one in a transaction. running.go has the calls
//     that are under way, and watch.go looks out for an amendment meanwhile.
//   - code.go fits a stored saga to this process's code.
//   - signal.go and amend.go have the changes from outside: signals, aborts, and an operator's requests.
package sagas

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/migrations"
)

// A Client is one store's access to the sagas of every name. It needs none of their code.
type Client struct {
	host    optin.Host
	pacer   loop.Pacer
	clock   *optin.Clock
	queues  *queue.Client
	store   *sagastore.Store
	changes changeNotifier
	// localTxs maps the *sql.Tx of each Local call that is under way to its saga's Ref.
	localTxs sync.Map
}

// Open brings the tables up to date, and returns the store's one client.
func Open(ctx context.Context, store *dblock.Store) (*Client, error) {
	host, err := optin.Open(ctx, store, migrations.Saga)
	if err != nil {
		return nil, err
	}
	queues := queue.NewClient(host, sagastore.Tables)
	client := host.Attach("saga client", func() any {
		return &Client{
			host:   host,
			pacer:  host.Pacer(),
			clock:  optin.NewClock(host.DB()),
			queues: queues,
			store:  sagastore.New(host.DB(), queues.Store),
		}
	}).(*Client)
	host.AddSweep(client.store.Sweep())
	host.AddSweep(client.store.ItemSweep())
	return client, nil
}

// Check gives an error if a saga's name or id is invalid, or if the store is closed.
func (c *Client) Check(name, id string) error {
	return cmp.Or(check.Name("saga's name", name), check.Name("saga's id", id), c.host.Err())
}

func errNoSaga(name, id string) error {
	return fmt.Errorf("%w: there is no saga %q of the name %q", errs.ErrNotFound, id, name)
}
