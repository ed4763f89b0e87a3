package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/webhook"
)

const paymentsSchema = `CREATE TABLE IF NOT EXISTS charges (id TEXT, amount INTEGER)`

// A charge is what the shop asks of the payment service.
type charge struct {
	Order  string
	Amount int
}

// payments takes a charge at once, and confirms it to the shop afterwards, by a webhook.
type payments struct{ urls map[string]string }

func (p payments) open(ctx context.Context, store *dblock.Store, mux *http.ServeMux) ([]worker, error) {
	sender, err := webhook.Open(ctx, store)
	if err != nil {
		return nil, err
	}

	handler, err := sagahttp.Handler(ctx, store, "charge", sagahttp.Participant[charge, struct{}]{
		Do: func(ctx context.Context, tx *sql.Tx, c charge) (none struct{}, err error) {
			if c.Amount > 100 {
				return none, saga.Refuse(errors.New("the card was declined"))
			}
			if _, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?, ?)`, c.Order, c.Amount); err != nil {
				return none, err
			}
			return none, sender.Send(ctx, tx, webhook.Notice{Endpoint: "shop", ID: c.Order})
		},
		// A refund is a row of its own, since books must keep the charge. Automatic undo would delete it.
		Undo: func(ctx context.Context, tx *sql.Tx, c charge, _ struct{}) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?, ?)`, c.Order, -c.Amount)
			return err
		},
	}, sagahttp.Secrets(secret))
	if err != nil {
		return nil, err
	}
	mux.Handle("/charge", handler)

	deliver := func(ctx context.Context) error {
		return sender.Deliver(ctx, always(p.urls["shop"]+"/paid"), webhook.AllowPrivate(), webhook.Backoff(time.Second, time.Minute))
	}
	return []worker{deliver}, nil
}
