package undo_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
)

type order struct {
	Item  string
	Units int64
}

// An order takes stock and adds a row. When the card is declined, both writes are undone, with no code for that.
func Example() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, `CREATE TABLE stock (item TEXT PRIMARY KEY, units INTEGER); INSERT INTO stock VALUES ('tea', 10);
		CREATE TABLE orders (id TEXT PRIMARY KEY, item TEXT)`)
	if err != nil {
		panic(err)
	}
	store, err := dblock.New(ctx, db)
	if err != nil {
		panic(err)
	}
	defer store.Close()

	log, err := undo.Open(ctx, store)
	if err != nil {
		panic(err)
	}
	reserve := undo.Step(log, "reserve", func(ctx context.Context, call *saga.Call[order], tx *undo.Tx) error {
		o := call.State
		rows, err := tx.Add(ctx, "stock", "units", -o.Units, undo.SQL("item = ? AND units >= ?", o.Item, o.Units))
		if err != nil {
			return err
		}
		if rows == 0 {
			return saga.Refuse(errors.New("out of stock"))
		}
		_, err = tx.Insert(ctx, "orders", map[string]any{"id": call.ID, "item": o.Item})
		return err
	})

	printTables := func() {
		var units, orders int
		if err := db.QueryRowContext(ctx, `SELECT units, (SELECT COUNT(*) FROM orders) FROM stock`).Scan(&units, &orders); err != nil {
			panic(err)
		}
		fmt.Println(units, "units,", orders, "orders")
	}
	charge := saga.Step[order]{Name: "charge", Do: func(context.Context, *saga.Call[order]) error {
		printTables()
		return saga.Refuse(errors.New("the card was declined"))
	}}

	orders, err := saga.Open(ctx, store, "order", []saga.Step[order]{reserve, charge})
	if err != nil {
		panic(err)
	}
	_, err = orders.Run(ctx, "1042", order{Item: "tea", Units: 3})
	fmt.Println("rolled back:", errors.Is(err, saga.ErrAborted))
	printTables()
	// Output:
	// 7 units, 1 orders
	// rolled back: true
	// 10 units, 0 orders
}

// A service takes part in another's saga, and writes no Undo.
func ExampleParticipant() {
	serveSeats := func(ctx context.Context, store *dblock.Store, log *undo.Log, secret string) (http.Handler, error) {
		seat := undo.Participant(log, func(ctx context.Context, tx *undo.Tx, guest string) (int64, error) {
			return tx.Update(ctx, "guests", undo.SQL("seated = ?", true), undo.SQL("name = ?", guest))
		})
		return sagahttp.Handler(ctx, store, "seat", seat, sagahttp.Secrets(secret))
	}

	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	store, err := dblock.New(ctx, db)
	if err != nil {
		panic(err)
	}
	defer store.Close()
	log, err := undo.Open(ctx, store)
	if err != nil {
		panic(err)
	}

	handler, err := serveSeats(ctx, store, log, "whsec_YSBzZWNyZXQgZm9yIHRoZSBleGFtcGxl")
	fmt.Println(handler != nil, err)
	// Output: true <nil>
}
