//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
)

const walletSecret = "whsec_dGhlIHNvYWsncyBvd24gc2VjcmV0"

// A payment is one bank's part in a transfer.
type payment struct {
	Transfer string
	Wallet   int
	Amount   int64
	// Voucher is the row that the payment stamps with its transfer.
	Voucher int
}

// openWallets moves money between two banks. Each is a database, with a participant that has no hand-written Undo.
// Every worker serves both participants, and calls them through a proxy of its own.
func (w *worker) openWallets(ctx context.Context, bankURLs []string) (workload, error) {
	var steps []saga.Step[payment]
	var banks []*sql.DB
	for i, sign := range []int64{-1, +1} {
		db, handler, err := w.openWalletBank(ctx, bankURLs[i+1])
		if err != nil {
			return workload{}, err
		}
		banks = append(banks, db)

		url := w.startProxy(httptest.NewServer(handler).URL)
		step := sagahttp.Step[struct{}](fmt.Sprint("bank ", i), url, func(call *saga.Call[payment]) payment {
			return payment{Transfer: call.ID, Wallet: call.State.Wallet, Voucher: call.State.Voucher, Amount: sign * amount}
		}, nil, sagahttp.To("pay"), sagahttp.Secrets(walletSecret))
		step.Backoff = slices.Repeat([]time.Duration{20 * time.Millisecond}, 3)
		step.Timeout = 2 * time.Second
		steps = append(steps, step)
	}

	transfers, err := saga.Open(ctx, w.store, "wallets", steps, saga.Workers(5), saga.Deadline(5*time.Second))
	if err != nil {
		return workload{}, err
	}
	inspector, err := saga.Inspect(ctx, w.store)
	if err != nil {
		return workload{}, err
	}

	makeTransfer := func(a *agent) {
		beginSaga(a, transfers, payment{Wallet: a.random.IntN(protocol.Wallets), Voucher: a.random.IntN(100)})
		time.Sleep(a.upTo(100 * time.Millisecond))
	}
	tip := func(a *agent) {
		addTip(pick(a, banks...), a.newID(), a.random.IntN(protocol.Wallets))
		time.Sleep(a.upTo(40 * time.Millisecond))
	}
	return workload{
		loops:      []func(context.Context) error{transfers.Work},
		steps:      []func(*agent){makeTransfer, makeTransfer, tip},
		unfinished: func(ctx context.Context) (string, error) { return unfinishedSaga(ctx, inspector) },
	}, nil
}

func (w *worker) openWalletBank(ctx context.Context, url string) (db *sql.DB, handler http.Handler, err error) {
	db, err = connect.Open(ctx, url)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(6)
	store, err := dblock.New(ctx, db, dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	log, err := undo.Open(ctx, store)
	if err != nil {
		return nil, nil, errors.Join(err, store.Close(), db.Close())
	}

	participant := undo.Participant(log, w.pay)
	recordedPay := participant.Do
	participant.Do = func(ctx context.Context, tx *sql.Tx, in payment) (struct{}, error) {
		out, err := recordedPay(ctx, tx, in)
		if err == nil && w.misbehaves(20) {
			err = errOnPurpose // the images have been written, and must go with the rest
		}
		return out, err
	}
	handler, err = sagahttp.Handler(ctx, store, "pay", participant, sagahttp.Secrets(walletSecret))
	return db, handler, err
}

// pay changes a wallet that others change too, claims a voucher for itself, and adds a receipt.
func (w *worker) pay(ctx context.Context, tx *undo.Tx, in payment) (struct{}, error) {
	_, addErr := tx.Add(ctx, "wallets", "balance", in.Amount, undo.SQL("id = ?", in.Wallet))
	_, stampErr := tx.Update(ctx, "vouchers", undo.SQL("name = ?", in.Transfer), undo.SQL("id = ?", in.Voucher))
	_, receiptErr := tx.Insert(ctx, "receipts", map[string]any{"name": in.Transfer, "paid": min(in.Amount, 0), "credited": max(in.Amount, 0)})
	err := errors.Join(addErr, stampErr, receiptErr)
	if err == nil && w.misbehaves(6) {
		err = saga.Refuse(errOnPurpose)
	}
	return struct{}{}, err
}

// addTip plays code that knows nothing of sagas. Its errors do not matter, since the tip is noted in the same transaction.
func addTip(bank *sql.DB, id string, wallet int) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	tx, err := bank.BeginTx(ctx, nil)
	if err != nil {
		return
	}
	defer func() { _ = tx.Rollback() }()

	tip := 1 + rand.IntN(1000)
	for _, statement := range []string{
		fmt.Sprintf(`UPDATE wallets SET balance = balance + %d WHERE id = %d`, tip, wallet),
		fmt.Sprintf(`INSERT INTO tips VALUES ('%s', %d)`, id, tip),
	} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return
		}
	}
	_ = tx.Commit()
}
