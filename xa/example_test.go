package xa_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/xa"
)

// A payment commits in a Postgres and in a MySQL database, or in neither. This example needs both servers.
func Example() {
	// ledgerDB is a Postgres database, and ordersDB is a MySQL one. The store may be on either, or on a third.
	openCoordinator := func(ctx context.Context, store *dblock.Store, ledgerDB, ordersDB *sql.DB) (*xa.Coordinator, error) {
		return xa.Open(ctx, store, map[string]*sql.DB{"ledger": ledgerDB, "orders": ordersDB})
	}

	pay := func(ctx context.Context, coordinator *xa.Coordinator) error {
		return coordinator.Do(ctx, func(ctx context.Context, tx *xa.Tx) error {
			ledger, err := tx.On(ctx, "ledger")
			if err != nil {
				return err
			}
			_, err = ledger.ExecContext(ctx, `UPDATE accounts SET balance = balance - $1 WHERE id = $2`, 30, 7)
			if err != nil {
				return err
			}

			orders, err := tx.On(ctx, "orders")
			if err != nil {
				return err
			}
			_, err = orders.ExecContext(ctx, `UPDATE orders SET paid = true WHERE id = ?`, 1042)
			return err
		})
	}

	ctx := context.Background()
	ledgerDB, err := connect.Open(ctx, os.Getenv("LEDGER_URL"))
	exampleCheck(err)
	defer ledgerDB.Close()
	ordersDB, err := connect.Open(ctx, os.Getenv("ORDERS_URL"))
	exampleCheck(err)
	defer ordersDB.Close()

	store, err := dblock.New(ctx, ledgerDB)
	exampleCheck(err)
	defer store.Close()
	coordinator, err := openCoordinator(ctx, store, ledgerDB, ordersDB)
	exampleCheck(err)

	err = pay(ctx, coordinator)
	if errors.Is(err, dblock.ErrUnknownOutcome) {
		fmt.Println("both databases will have the payment, or neither: look before you try again")
		return
	}
	exampleCheck(err)
}

// Do commits if its function returns nil, and rolls back otherwise. SQLite can take part only as the
// store's own database, so this example has one database where a real program would have several.
func ExampleCoordinator_Do() {
	ctx := context.Background()
	db, store := exampleOpen(`CREATE TABLE account AS SELECT 100 AS balance`)
	defer db.Close()
	defer store.Close()
	coordinator, err := xa.Open(ctx, store, map[string]*sql.DB{"ledger": db})
	exampleCheck(err)

	errOverdrawn := errors.New("the account would be overdrawn")
	withdraw := func(amount int) error {
		return coordinator.Do(ctx, func(ctx context.Context, tx *xa.Tx) error {
			ledger, err := tx.On(ctx, "ledger")
			if err != nil {
				return err
			}

			var balance int
			row := ledger.QueryRowContext(ctx, `UPDATE account SET balance = balance - ? RETURNING balance`, amount)
			if err := row.Scan(&balance); err != nil {
				return err
			}
			if balance < 0 {
				return errOverdrawn
			}
			return nil
		})
	}

	fmt.Println("30 is committed:", withdraw(30) == nil)
	fmt.Println("80 is rolled back:", errors.Is(withdraw(80), errOverdrawn))

	var balance int
	exampleCheck(db.QueryRowContext(ctx, `SELECT balance FROM account`).Scan(&balance))
	fmt.Println("balance:", balance)
	// Output:
	// 30 is committed: true
	// 80 is rolled back: true
	// balance: 70
}

// An operator's tool lists the branches that are prepared, and are still waiting for their decision.
func ExampleInspect() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	inspector, err := xa.Inspect(ctx, store, map[string]*sql.DB{"ledger": db})
	exampleCheck(err)
	doubts, err := inspector.InDoubt(ctx)
	exampleCheck(err)

	fmt.Println("branches in doubt:", len(doubts))
	for _, doubt := range doubts {
		fmt.Println(doubt.Database, doubt.Decision, doubt.Age)
	}
	// Output: branches in doubt: 0
}

// exampleOpen returns a store on a new database in memory, after it has run the given statements there.
func exampleOpen(statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
