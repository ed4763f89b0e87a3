package sagahttp_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// Both services know these two types.
type (
	chargeRequest struct{ Amount int }
	chargeReply   struct{ ChargeID int64 }
)

// servePayments is the participant.
func servePayments(ctx context.Context, store *dblock.Store, mux *http.ServeMux, secret string) error {
	handler, err := sagahttp.Handler(ctx, store, "charge", sagahttp.Participant[chargeRequest, chargeReply]{
		Do: func(ctx context.Context, tx *sql.Tx, in chargeRequest) (out chargeReply, err error) {
			if in.Amount > 100 {
				return out, saga.Refuse(errors.New("the card was declined"))
			}
			err = tx.QueryRowContext(ctx, `INSERT INTO charges (amount) VALUES (?) RETURNING id`, in.Amount).Scan(&out.ChargeID)
			return out, err
		},
		Undo: func(ctx context.Context, tx *sql.Tx, in chargeRequest, out chargeReply) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO charges (amount, refunds) VALUES (?, ?)`, -in.Amount, out.ChargeID)
			return err
		},
	}, sagahttp.Secrets(secret))
	if err != nil {
		return err
	}
	mux.Handle("/charge", handler)
	return nil
}

type purchase struct {
	Amount   int
	ChargeID int64
}

// openPurchases is the caller.
func openPurchases(ctx context.Context, store *dblock.Store, paymentsURL, secret string) (*saga.Saga[purchase], error) {
	charge := sagahttp.Step("charge", paymentsURL+"/charge",
		func(call *saga.Call[purchase]) chargeRequest { return chargeRequest{Amount: call.State.Amount} },
		func(state *purchase, reply chargeReply) { state.ChargeID = reply.ChargeID },
		sagahttp.Secrets(secret),
	)
	return saga.Open(ctx, store, "purchase", []saga.Step[purchase]{charge})
}

// A shop's saga has a payment service charge a card. Each of the two has a database of its own.
func Example() {
	ctx := context.Background()
	var stores []*dblock.Store
	for range 2 {
		db, err := connect.Open(ctx, "sqlite::memory:")
		if err != nil {
			panic(err)
		}
		defer db.Close()
		if _, err := db.ExecContext(ctx, `CREATE TABLE charges (id INTEGER PRIMARY KEY, amount INTEGER, refunds INTEGER)`); err != nil {
			panic(err)
		}
		store, err := dblock.New(ctx, db)
		if err != nil {
			panic(err)
		}
		defer store.Close()
		stores = append(stores, store)
	}

	mux := http.NewServeMux()
	payments := httptest.NewServer(mux)
	defer payments.Close()
	if err := servePayments(ctx, stores[0], mux, secret); err != nil {
		panic(err)
	}
	purchases, err := openPurchases(ctx, stores[1], payments.URL, secret)
	if err != nil {
		panic(err)
	}

	state, err := purchases.Run(ctx, "1042", purchase{Amount: 5})
	fmt.Println(state.ChargeID, err)
	_, err = purchases.Run(ctx, "1043", purchase{Amount: 500})
	fmt.Println(err)
	// Output:
	// 1 <nil>
	// dblock: the saga was rolled back: step "charge": the card was declined
}
