package saga_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
)

// An order reserves stock and then charges a card. When the card is declined, the stock is released.
func Example() {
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

	// The saga's state is stored as JSON after each step.
	type order struct {
		Item   string
		Amount int
	}

	// Real steps would call other services, and send call.Key along with each request.
	reserve := func(_ context.Context, call *saga.Call[order]) error {
		fmt.Println("reserved", call.State.Item)
		return nil
	}
	release := func(_ context.Context, call *saga.Call[order]) error {
		fmt.Println("released", call.State.Item)
		return nil
	}
	charge := func(_ context.Context, call *saga.Call[order]) error {
		if call.State.Amount > 100 {
			return saga.Refuse(errors.New("the card was declined"))
		}
		fmt.Println("charged", call.State.Amount)
		return nil
	}
	refund := func(_ context.Context, call *saga.Call[order]) error {
		fmt.Println("refunded", call.State.Amount)
		return nil
	}

	orders, err := saga.Open(ctx, store, "order", []saga.Step[order]{
		{Name: "reserve", Do: reserve, Undo: release, Timeout: 5 * time.Second},
		{Name: "charge", Do: charge, Undo: refund, Timeout: 5 * time.Second},
	})
	if err != nil {
		panic(err)
	}

	_, err = orders.Run(ctx, "1042", order{Item: "tea", Amount: 5})
	fmt.Println("order 1042 is done:", err == nil)

	_, err = orders.Run(ctx, "1043", order{Item: "samovar", Amount: 500})
	fmt.Println("order 1043 is rolled back:", errors.Is(err, saga.ErrAborted))
	// Output:
	// reserved tea
	// charged 5
	// order 1042 is done: true
	// reserved samovar
	// released samovar
	// order 1043 is rolled back: true
}
