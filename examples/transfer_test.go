package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dblock/dblock"
)

// transfer cannot deadlock with one in the other direction.
func transfer(ctx context.Context, db *sql.DB, store *dblock.Store, from, to string, amount int) error {
	group, err := store.AcquireAll(ctx, []string{from, to})
	if err != nil {
		return err
	}
	err = inTx(group.Context(), db, func(tx *sql.Tx) error {
		for _, account := range []string{from, to} {
			if err := group.Lock(account).Guard(ctx, tx); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `UPDATE accounts SET balance = balance + iif(name = ?1, -?3, ?3) WHERE name IN (?1, ?2)`, from, to, amount)
		return err
	})
	return errors.Join(err, group.Release(ctx))
}

func Example_transfer() {
	f := newFleet(`CREATE TABLE accounts AS SELECT 'savings' AS name, 100 AS balance UNION SELECT 'current', 100`)
	defer f.close()
	f.together(10, func(i int, store *dblock.Store) error {
		if i%2 == 0 {
			return transfer(context.Background(), f.db, store, "savings", "current", 10)
		}
		return transfer(context.Background(), f.db, store, "current", "savings", 3)
	})
	fmt.Println(f.number(`SELECT balance FROM accounts WHERE name = 'savings'`), f.number(`SELECT balance FROM accounts WHERE name = 'current'`))
	// Output: 65 135
}
