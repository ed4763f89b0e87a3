package examples_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/outbox"
)

// In a choreography, each service only reacts to events, by publishing others. No service has the whole plan.
func TestAChoreographedOrder(t *testing.T) {
	orders := startEventService(t, `CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT)`)
	inventory := startEventService(t, `CREATE TABLE stock (item TEXT PRIMARY KEY, units INTEGER);
		INSERT INTO stock VALUES ('tea', 10)`)
	payments := startEventService(t, `CREATE TABLE charges (id TEXT, amount INTEGER)`)

	inventory.subscribe(t, orders, "placed", reaction{
		statement:   `UPDATE stock SET units = units - 1 WHERE item = :item AND units > 0`,
		ifChanged:   "reserved",
		ifUnchanged: "unavailable",
	})
	payments.subscribe(t, inventory, "reserved", reaction{
		statement:   `INSERT INTO charges SELECT :id, :amount WHERE :amount <= 100`,
		ifChanged:   "paid",
		ifUnchanged: "declined",
	})
	inventory.subscribe(t, payments, "declined", reaction{
		statement: `UPDATE stock SET units = units + 1 WHERE item = :item`,
		ifChanged: "unavailable",
	})
	orders.subscribe(t, payments, "paid", reaction{statement: `UPDATE orders SET status = 'paid' WHERE id = :id`})
	orders.subscribe(t, inventory, "unavailable", reaction{statement: `UPDATE orders SET status = 'cancelled' WHERE id = :id`})

	for _, placed := range []order{
		{ID: "1", Item: "tea", Amount: 5},
		{ID: "2", Item: "tea", Amount: 500},  // The card is declined.
		{ID: "3", Item: "coffee", Amount: 5}, // The item is not in stock.
	} {
		require.NoError(t, orders.store.Transact(t.Context(), func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(t.Context(), `INSERT INTO orders VALUES (?, 'placed')`, placed.ID); err != nil {
				return err
			}
			return orders.topic("placed").Publish(t.Context(), tx, placed.ID, placed)
		}))
	}

	require.Eventually(t, func() bool {
		return queryValue(t, orders.db, `SELECT group_concat(status) FROM orders`) == "paid,cancelled,cancelled"
	}, time.Minute, 10*time.Millisecond)
	require.Equal(t, "9", queryValue(t, inventory.db, `SELECT units FROM stock`))
	require.Equal(t, "5", queryValue(t, payments.db, `SELECT SUM(amount) FROM charges`))
}

// An order is what every event is about.
type order struct {
	ID, Item string
	Amount   int
}

// An eventService has a database, an outbox for its own events, and a barrier for those of others.
type eventService struct {
	store *dblock.Store
	db    *sql.DB
	box   *outbox.Box
	seen  *barrier.Barrier
}

func startEventService(t *testing.T, schema string) eventService {
	store, db := newDatabase(t, schema)
	box, err := outbox.Open(t.Context(), store)
	require.NoError(t, err)
	seen, err := barrier.Open(t.Context(), store)
	require.NoError(t, err)
	return eventService{store: store, db: db, box: box, seen: seen}
}

func (s eventService) topic(name string) *outbox.Topic[order] {
	return outbox.NewTopic[order](s.box, name)
}

// A reaction is what a service does for an event. It runs a statement, and publishes the next event in the same transaction.
type reaction struct {
	// statement may use the order's :id, :item and :amount.
	statement string
	// ifChanged is the next event's topic if the statement has changed a row, and ifUnchanged if it has not.
	// For an empty topic, nothing is published.
	ifChanged   string
	ifUnchanged string
}

// subscribe has the service react to each of the publisher's events on a topic, until the test ends. Between real services a
// broker would carry the events. One may come twice, since the two databases commit apart, so the barrier lets only the first copy through.
func (s eventService) subscribe(t *testing.T, publisher eventService, topic string, react reaction) {
	receive := func(ctx context.Context, o order, event *outbox.Delivery) error {
		return s.store.Transact(ctx, func(tx *sql.Tx) error {
			if first, err := s.seen.First(ctx, tx, topic, event.ID); !first {
				return err
			}
			return s.apply(ctx, tx, react, o)
		})
	}
	go func() { _ = publisher.topic(topic).Consume(t.Context(), "subscriber", receive) }()
}

func (s eventService) apply(ctx context.Context, tx *sql.Tx, react reaction, o order) error {
	result, err := tx.ExecContext(ctx, react.statement, sql.Named("id", o.ID), sql.Named("item", o.Item), sql.Named("amount", o.Amount))
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err != nil {
		return err
	}

	next := react.ifChanged
	if changed == 0 {
		next = react.ifUnchanged
	}
	if next == "" {
		return nil
	}
	return s.topic(next).Publish(ctx, tx, o.ID, o)
}
