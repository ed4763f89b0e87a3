package barrier_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/connect"
)

// A receiver acts once on a message that arrives twice.
func ExampleBarrier_First() {
	ctx := context.Background()
	db, store := exampleOpen(`CREATE TABLE shipments (order_id TEXT)`)
	defer db.Close()
	defer store.Close()
	inbox, err := barrier.Open(ctx, store)
	exampleCheck(err)

	receive := func(ctx context.Context, store *dblock.Store, inbox *barrier.Barrier, messageID, orderID string) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			first, err := inbox.First(ctx, tx, "shipping", messageID)
			if err != nil {
				return err
			}
			if first {
				if _, err := tx.ExecContext(ctx, `INSERT INTO shipments (order_id) VALUES (?)`, orderID); err != nil {
					return err
				}
			}
			return nil
		})
	}

	exampleCheck(receive(ctx, store, inbox, "message-1", "1042"))
	exampleCheck(receive(ctx, store, inbox, "message-1", "1042"))

	var shipments int
	exampleCheck(db.QueryRowContext(ctx, `SELECT COUNT(*) FROM shipments`).Scan(&shipments))
	fmt.Println("shipments:", shipments)
	// Output: shipments: 1
}

// An inventory service takes part in a saga. It has one unit in stock, and its requests come twice and out of order.
func ExampleBarrier_Do() {
	ctx := context.Background()
	db, store := exampleOpen(`CREATE TABLE stock AS SELECT 1 AS units`)
	defer db.Close()
	defer store.Close()
	gate, err := barrier.Open(ctx, store)
	exampleCheck(err)

	// The service answers errRefused in a way that the saga's step turns into saga.Refuse.
	errRefused := errors.New("refused")

	// reserve serves the step's Do. key is the saga's Call.Key.
	reserve := func(ctx context.Context, store *dblock.Store, gate *barrier.Barrier, key string) error {
		var soldOut bool
		err := store.Transact(ctx, func(tx *sql.Tx) error {
			soldOut = false
			first, err := gate.Do(ctx, tx, key)
			if !first {
				return err // Without an error, an earlier copy of this request did the work.
			}

			err = tx.QueryRowContext(ctx, `UPDATE stock SET units = units - 1 WHERE units > 0 RETURNING units`).Scan(new(int))
			if errors.Is(err, sql.ErrNoRows) {
				// The key is committed as cancelled, so that a late copy of this request is refused too.
				soldOut = true
				_, err = gate.Cancel(ctx, tx, key)
			}
			return err
		})
		if errors.Is(err, barrier.ErrCancelled) || (err == nil && soldOut) {
			return errRefused
		}
		return err
	}

	// release serves the step's Undo.
	release := func(ctx context.Context, store *dblock.Store, gate *barrier.Barrier, key string) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			reserved, err := gate.Cancel(ctx, tx, key)
			if err != nil {
				return err
			}
			if reserved {
				if _, err := tx.ExecContext(ctx, `UPDATE stock SET units = units + 1`); err != nil {
					return err
				}
			}
			return nil
		})
	}

	fmt.Println("a reserves:", reserve(ctx, store, gate, "a"))
	fmt.Println("a reserves again:", reserve(ctx, store, gate, "a"))
	fmt.Println("b finds no stock:", reserve(ctx, store, gate, "b"))
	fmt.Println("a is undone:", release(ctx, store, gate, "a"))
	fmt.Println("a late copy of b:", reserve(ctx, store, gate, "b"))
	fmt.Println("c is undone before it arrives:", release(ctx, store, gate, "c"))
	fmt.Println("c arrives:", reserve(ctx, store, gate, "c"))

	var units int
	exampleCheck(db.QueryRowContext(ctx, `SELECT units FROM stock`).Scan(&units))
	fmt.Println("units:", units)
	// Output:
	// a reserves: <nil>
	// a reserves again: <nil>
	// b finds no stock: refused
	// a is undone: <nil>
	// a late copy of b: refused
	// c is undone before it arrives: <nil>
	// c arrives: refused
	// units: 1
}

// In Try-Confirm-Cancel, a key is tried once and confirmed once. After that it cannot be cancelled.
func ExampleBarrier_Try() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	gate, err := barrier.Open(ctx, store)
	exampleCheck(err)

	serve := func(request string, method func(context.Context, dblock.Tx, string) (bool, error)) {
		var doWork bool
		err := store.Transact(ctx, func(tx *sql.Tx) (err error) {
			doWork, err = method(ctx, tx, "transfer-1")
			return err // A real service would first do the work in tx, if doWork is set.
		})
		if err != nil {
			fmt.Printf("%s: %v\n", request, err)
			return
		}
		fmt.Printf("%s: do the work: %t\n", request, doWork)
	}

	serve("try", gate.Try)
	serve("try", gate.Try)
	serve("confirm", gate.Confirm)
	serve("cancel", gate.Cancel)
	// Output:
	// try: do the work: true
	// try: do the work: false
	// confirm: do the work: true
	// cancel: dblock: the key has been confirmed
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
