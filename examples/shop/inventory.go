package main

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/examples/internal/service"
)

const inventorySchema = `CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INTEGER);
		INSERT OR IGNORE INTO stock VALUES ('tea', 100)`

// startInventory starts the service that reserves an item for an order, and releases it if the order is rolled back.
func startInventory(ctx context.Context, dir string) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "inventory", anyPort, inventorySchema)
	if err != nil {
		return nil, err
	}

	s.Guard("/reserve", s.Barrier.Do, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "out of stock", `UPDATE stock SET units = units - 1 WHERE item = ? AND units > 0`, r.Item)
	})
	s.Settle("/release", s.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "no such item", `UPDATE stock SET units = units + 1 WHERE item = ?`, r.Item)
	})
	return s, nil
}
