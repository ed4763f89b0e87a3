package examples_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
)

// sell takes one item from the stock, and overwrites nobody else's sale.
func sell(ctx context.Context, db *sql.DB, sku string) error {
	stock := dblock.Table{Dialect: dialect.SQLite, Name: "stock", Key: "sku"}
	return dblock.RetryOnConflict(ctx, func(ctx context.Context) error {
		var units, version int64
		if err := db.QueryRowContext(ctx, `SELECT units, version FROM stock WHERE sku = ?`, sku).Scan(&units, &version); err != nil {
			return err
		}
		_, err := stock.Update(ctx, db, sku, version, map[string]any{"units": units - 1})
		return err
	})
}

func Example_stock() {
	f := newFleet(`CREATE TABLE stock AS SELECT 'kettle' AS sku, 10 AS units, 1 AS version`)
	defer f.close()
	f.together(4, func(int, *dblock.Store) error { return sell(context.Background(), f.db, "kettle") })
	fmt.Println(f.number(`SELECT units FROM stock`))
	// Output: 6
}
