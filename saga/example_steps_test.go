package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
)

// A saga starts in the transaction that saves its order, and a worker drives it. Its Local step writes exactly once.
func ExampleSaga_Start() {
	ctx := context.Background()
	db, store := exampleOpen(`CREATE TABLE orders (id TEXT, status TEXT)`)
	defer db.Close()
	defer store.Close()

	type order struct{ Item string }

	accept := saga.Step[order]{
		Name:  "accept",
		Local: true,
		Do: func(ctx context.Context, call *saga.Call[order]) error {
			_, err := call.Tx.ExecContext(ctx, `UPDATE orders SET status = 'accepted' WHERE id = ?`, call.ID)
			return err
		},
	}
	orders, err := saga.Open(ctx, store, "order", []saga.Step[order]{accept})
	exampleCheck(err)

	placeOrder := func(ctx context.Context, store *dblock.Store, orders *saga.Saga[order], id string, state order) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id, status) VALUES (?, 'placed')`, id); err != nil {
				return err
			}
			return orders.Start(ctx, tx, id, state)
		})
	}
	exampleCheck(placeOrder(ctx, store, orders, "1042", order{Item: "tea"}))

	ended := make(chan error, 1)
	go func() { ended <- orders.Work(ctx) }()
	_, err = orders.Wait(ctx, "1042")
	exampleCheck(err)

	var status string
	exampleCheck(db.QueryRowContext(ctx, `SELECT status FROM orders`).Scan(&status))
	fmt.Println("the order is", status)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output: the order is accepted
}

// A step waits until the payment service has called back.
func ExampleSaga_Signal() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	type order struct{ Receipt string }

	paid := saga.Step[order]{
		Name:         "paid",
		Await:        true,
		AwaitTimeout: time.Hour,
		Do: func(_ context.Context, call *saga.Call[order]) error {
			call.State.Receipt = string(call.Signal)
			return nil
		},
	}

	// The HTTP handler for the payment service's callback calls confirmPayment.
	confirmPayment := func(ctx context.Context, orders *saga.Saga[order], id, receipt string) error {
		return orders.Signal(ctx, id, "paid", []byte(receipt))
	}

	orders, err := saga.Open(ctx, store, "order", []saga.Step[order]{paid})
	exampleCheck(err)
	ended := make(chan error, 1)
	go func() { ended <- orders.Work(ctx) }()

	exampleCheck(store.Transact(ctx, func(tx *sql.Tx) error { return orders.Start(ctx, tx, "1042", order{}) }))

	exampleCheck(confirmPayment(ctx, orders, "1042", "R-77"))
	state, err := orders.Wait(ctx, "1042")
	exampleCheck(err)
	fmt.Println("paid, with the receipt", state.Receipt)

	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output: paid, with the receipt R-77
}

// With Confirm, each step only reserves. The reservations become final once all of them have succeeded.
func Example_tryConfirmCancel() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	// The state is the amount to transfer. Real steps would call the banks.
	callBank := func(bank, action string) func(context.Context, *saga.Call[int]) error {
		return func(_ context.Context, call *saga.Call[int]) error {
			fmt.Println(bank, action, *call.State)
			return nil
		}
	}
	bankStep := func(bank string) saga.Step[int] {
		return saga.Step[int]{
			Name:    bank,
			Do:      callBank(bank, "try"),
			Confirm: callBank(bank, "confirm"),
			Undo:    callBank(bank, "cancel"),
		}
	}

	transfers, err := saga.Open(ctx, store, "transfer", []saga.Step[int]{bankStep("payer"), bankStep("payee")})
	exampleCheck(err)
	_, err = transfers.Run(ctx, "1", 30)
	exampleCheck(err)
	// Output:
	// payer try 30
	// payee try 30
	// payer confirm 30
	// payee confirm 30
}

// An inspector shows what has happened to a saga. It needs none of the saga's code.
func ExampleInspect() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	decline := func(context.Context, *saga.Call[int]) error {
		return saga.Refuse(errors.New("the card was declined"))
	}
	orders, err := saga.Open(ctx, store, "order", []saga.Step[int]{{Name: "charge", Do: decline}})
	exampleCheck(err)
	_, err = orders.Run(ctx, "1042", 500)
	fmt.Println("rolled back:", errors.Is(err, saga.ErrAborted))

	inspector, err := saga.Inspect(ctx, store)
	exampleCheck(err)
	info, history, err := inspector.History(ctx, "order", "1042")
	exampleCheck(err)

	first := history[0]
	fmt.Println("standing:", info.Standing)
	fmt.Printf("%s %s was %s: %s\n", first.Action, first.Step, first.Outcome, first.Detail)
	// Output:
	// rolled back: true
	// standing: aborted
	// do charge was refused: the card was declined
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
