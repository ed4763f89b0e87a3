package examples_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/outbox"
	"github.com/stretchr/testify/require"
)

// A dancer is a service that only reacts to events, by publishing others. Nobody has the whole plan.
type dancer struct {
	*service.Service
	box *outbox.Box
}

func startService(t *testing.T, schema string) *service.Service {
	s, err := service.Start(t.Context(), t.TempDir(), "service", "127.0.0.1:0", schema)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Stop()) })
	return s
}

func startDancer(t *testing.T, schema string) dancer {
	s := startService(t, schema)
	box, err := outbox.Open(t.Context(), s.Store)
	require.NoError(t, err)
	return dancer{s, box}
}

func (d dancer) publish(ctx context.Context, tx *sql.Tx, topic string, order service.Request) error {
	payload, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return d.box.Publish(ctx, tx, outbox.Message{Topic: topic, Key: order.Order, Payload: payload})
}

// on has d run a statement for each of another service's events, and publish the next event in the same
// transaction: then, or otherwise if the statement has changed nothing. The events travel over HTTP, and may come twice.
func (d dancer) on(t *testing.T, from dancer, topic, statement, then, otherwise string) {
	first := func(ctx context.Context, tx dblock.Tx, id string) (bool, error) {
		return d.Barrier.First(ctx, tx, topic, id)
	}
	d.Settle("/"+topic, first, func(ctx context.Context, tx *sql.Tx, order service.Request) error {
		next, err := then, service.Update(ctx, tx, topic, statement, sql.Named("id", order.Order), sql.Named("item", order.Item), sql.Named("amount", order.Amount))
		if errors.Is(err, service.ErrNo) {
			next, err = otherwise, nil
		}
		if err != nil || next == "" {
			return err
		}
		return d.publish(ctx, tx, next, order)
	})
	require.NoError(t, from.box.Subscribe(t.Context(), topic, d.URL))
	go func() {
		_ = from.box.Consume(t.Context(), topic, d.URL, func(ctx context.Context, event *outbox.Delivery) error { // it ends with the test
			var order service.Request
			if err := json.Unmarshal(event.Payload, &order); err != nil {
				return dblock.Permanent(err)
			}
			order.Key = event.ID
			return service.Post(ctx, d.URL+"/"+topic, order)
		})
	}()
}

func column(t *testing.T, s *service.Service, query string) (value string) {
	require.NoError(t, s.DB.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}

func TestAChoreographedOrder(t *testing.T) {
	orders := startDancer(t, `CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT)`)
	inventory := startDancer(t, `CREATE TABLE stock (item TEXT PRIMARY KEY, units INTEGER); INSERT INTO stock VALUES ('tea', 10)`)
	payments := startDancer(t, `CREATE TABLE charges (id TEXT, amount INTEGER)`)

	inventory.on(t, orders, "placed", `UPDATE stock SET units = units - 1 WHERE item = :item AND units > 0`, "reserved", "unavailable")
	payments.on(t, inventory, "reserved", `INSERT INTO charges SELECT :id, :amount WHERE :amount <= 100`, "paid", "declined")
	inventory.on(t, payments, "declined", `UPDATE stock SET units = units + 1 WHERE item = :item`, "unavailable", "")
	orders.on(t, payments, "paid", `UPDATE orders SET status = 'paid' WHERE id = :id`, "", "")
	orders.on(t, inventory, "unavailable", `UPDATE orders SET status = 'cancelled' WHERE id = :id`, "", "")

	for _, order := range []service.Request{{Order: "1", Item: "tea", Amount: 5}, {Order: "2", Item: "tea", Amount: 500}, {Order: "3", Item: "coffee", Amount: 5}} {
		require.NoError(t, orders.Transact(t.Context(), func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(t.Context(), `INSERT INTO orders VALUES (?, 'placed')`, order.Order); err != nil {
				return err
			}
			return orders.publish(t.Context(), tx, "placed", order)
		}))
	}
	require.Eventually(t, func() bool {
		return column(t, orders.Service, `SELECT group_concat(status) FROM orders`) == "paid,cancelled,cancelled"
	}, time.Minute, 10*time.Millisecond)
	require.Equal(t, "9", column(t, inventory.Service, `SELECT units FROM stock`))
	require.Equal(t, "5", column(t, payments.Service, `SELECT SUM(amount) FROM charges`))
}
