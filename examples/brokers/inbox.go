// Package brokers relays an outbox to NATS JetStream and to RabbitMQ, and receives from each. It
// is a module of its own, so that dblock does not require their clients. Copy what you need.
package brokers

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
)

// An Inbox is the receiving service's side. A relay and a broker may each repeat a message, but the inbox handles it once.
// The inbox knows a repeat by its ID, so IDs must be unique among all the messages that it receives. The default IDs are.
type Inbox struct {
	Store   *dblock.Store
	Barrier *barrier.Barrier
	// Handle acts on a message. What it writes to tx commits together with the record that the message was received.
	Handle func(ctx context.Context, tx *sql.Tx, payload []byte) error
}

// receive returns nil once the message may be acknowledged.
func (in Inbox) receive(ctx context.Context, id string, payload []byte) error {
	return in.Store.Transact(ctx, func(tx *sql.Tx) error {
		if first, err := in.Barrier.First(ctx, tx, "broker", id); !first {
			return err
		}
		return in.Handle(ctx, tx, payload)
	})
}
