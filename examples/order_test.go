package examples_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock"
)

// ship changes an order only while it still has the lock, even if this process is paused on the way.
func ship(ctx context.Context, db *sql.DB, store *dblock.Store) error {
	return store.Do(ctx, "order:42", func(ctx context.Context, lock *dblock.Lock) error {
		return inTx(ctx, db, func(tx *sql.Tx) error {
			if err := lock.Guard(ctx, tx); err != nil {
				return err
			}
			var state string
			if err := tx.QueryRowContext(ctx, `SELECT state FROM orders WHERE id = 42`).Scan(&state); err != nil {
				return err
			}
			fmt.Println("the order is", state)
			_, err := tx.ExecContext(ctx, `UPDATE orders SET state = 'shipped' WHERE id = 42`)
			return err
		})
	})
}

func Example_orderUnderAGuard() {
	f := newFleet(`CREATE TABLE orders AS SELECT 42 AS id, 'paid' AS state`)
	defer f.close()
	f.together(3, func(_ int, store *dblock.Store) error { return ship(context.Background(), f.db, store) })
	// Output:
	// the order is paid
	// the order is shipped
	// the order is shipped
}
