// Package outbox publishes messages in the application's own transaction, and delivers them after it has committed.
//
// A message exists exactly when its transaction commits. Each consumer group that has subscribed to its
// topic gets it at least once, and the processes of one group share the work. With
// [Delivery.Complete], what a handler writes to the same database is written exactly once.
//
// Messages that have the same key go one at a time. If one was published earlier in the same
// transaction, or was committed before the other was published, it goes first. A message that is
// delayed, is waiting for another attempt or is dead holds up its key, and no other.
//
// A [Topic] publishes and consumes typed values. [Box.Relay] hands messages to a broker, in batches.
package outbox

import (
	"cmp"
	"context"
	"sync"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/migrations"
)

// A message's way through this package:
//
//  1. publish.go inserts it into the table of published messages, in the caller's transaction.
//  2. After the commit, dispatcher.go notices it, and fanout.go copies it into the queue of each group.
//  3. consume.go runs a worker of package queue on a group's queue. That package claims, retries and recovers deliveries.
//
// The files whose names begin with storage have the SQL.

// A Box is the outbox's tables in one store. It is safe for concurrent use, and ends with the store.
type Box struct {
	host    optin.Host
	queues  *queue.Client
	storage storage

	mu sync.Mutex
	// dispatchers are by topic.
	dispatchers map[string]*dispatcher
}

// An OpenOption shapes [Open]. There is none yet.
type OpenOption interface{ open() }

// Open returns the store's outbox. It creates or upgrades the tables if they need it,
// and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...OpenOption) (*Box, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	host, err := optin.Open(ctx, store, migrations.Outbox)
	if err != nil {
		return nil, err
	}
	for _, sweep := range sweeps {
		host.AddSweep(sweep)
	}
	queues := queue.NewClient(host, tables)
	box := host.Attach("outbox box", func() any {
		return &Box{
			host:        host,
			queues:      queues,
			storage:     storage{db: host.DB(), queues: queues.Store},
			dispatchers: map[string]*dispatcher{},
		}
	})
	host.Attach(optin.OutboxGlance, func() any { return box.(*Box).storage })
	return box.(*Box), nil
}

// checkGroup gives an error if a name is invalid, or if the store is closed.
func (b *Box) checkGroup(topic, group string) error {
	return cmp.Or(check.Name("topic", topic), check.Name("group", group), b.host.Err())
}
