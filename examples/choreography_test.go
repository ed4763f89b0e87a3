package examples_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/examples/internal/service"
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

	for _, order := range []service.Request{
		{Order: "1", Item: "tea", Amount: 5},
		{Order: "2", Item: "tea", Amount: 500},  // The card is declined.
		{Order: "3", Item: "coffee", Amount: 5}, // The item is not in stock.
	} {
		require.NoError(t, orders.Transact(t.Context(), func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(t.Context(), `INSERT INTO orders VALUES (?, 'placed')`, order.Order); err != nil {
				return err
			}
			return orders.publish(t.Context(), tx, "placed", order)
		}))
	}

	require.Eventually(t, func() bool {
		return queryValue(t, orders.Service, `SELECT group_concat(status) FROM orders`) == "paid,cancelled,cancelled"
	}, time.Minute, 10*time.Millisecond)
	require.Equal(t, "9", queryValue(t, inventory.Service, `SELECT units FROM stock`))
	require.Equal(t, "5", queryValue(t, payments.Service, `SELECT SUM(amount) FROM charges`))
}

// An eventService is a service with an outbox, through which it publishes events about orders.
type eventService struct {
	*service.Service
	box *outbox.Box
}

func startEventService(t *testing.T, schema string) eventService {
	started := startService(t, schema)
	box, err := outbox.Open(t.Context(), started.Store)
	require.NoError(t, err)
	return eventService{Service: started, box: box}
}

func (s eventService) publish(ctx context.Context, tx *sql.Tx, topic string, order service.Request) error {
	payload, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return s.box.Publish(ctx, tx, outbox.Message{Topic: topic, Key: order.Order, Payload: payload})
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

// subscribe has the service react to each of the publisher's events on a topic.
// The events travel over HTTP, and may come twice, so the barrier lets only the first copy through.
func (s eventService) subscribe(t *testing.T, publisher eventService, topic string, react reaction) {
	firstCopy := func(ctx context.Context, tx dblock.Tx, eventID string) (bool, error) {
		return s.Barrier.First(ctx, tx, topic, eventID)
	}
	s.Settle("/"+topic, firstCopy, func(ctx context.Context, tx *sql.Tx, order service.Request) error {
		return s.apply(ctx, tx, react, order)
	})
	publisher.forward(t, topic, s.URL)
}

func (s eventService) apply(ctx context.Context, tx *sql.Tx, react reaction, order service.Request) error {
	nextTopic := react.ifChanged
	err := service.Update(ctx, tx, "no row has changed", react.statement,
		sql.Named("id", order.Order), sql.Named("item", order.Item), sql.Named("amount", order.Amount))
	if errors.Is(err, service.ErrNo) {
		nextTopic = react.ifUnchanged
	} else if err != nil {
		return err
	}

	if nextTopic == "" {
		return nil
	}
	return s.publish(ctx, tx, nextTopic, order)
}

// forward posts each of the service's events on a topic to a subscriber, until the test ends.
// The subscriber's URL serves as the name of its consumer group.
func (s eventService) forward(t *testing.T, topic, subscriberURL string) {
	post := func(ctx context.Context, event *outbox.Delivery) error {
		var order service.Request
		if err := json.Unmarshal(event.Payload, &order); err != nil {
			return dblock.Permanent(err)
		}
		order.Key = event.ID
		return service.Post(ctx, subscriberURL+"/"+topic, order)
	}

	require.NoError(t, s.box.Subscribe(t.Context(), topic, subscriberURL))
	go func() { _ = s.box.Consume(t.Context(), topic, subscriberURL, post) }()
}
