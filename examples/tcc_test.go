package examples_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/saga"
)

// amountToFreeze returns how much of a balance a request needs. A negative amount is a debit, and a credit needs nothing.
func amountToFreeze(r service.Request) int { return max(-r.Amount, 0) }

// startBank starts a bank with one account. A debit's amount is frozen from the Try until the Confirm or the Cancel.
func startBank(t *testing.T) *service.Service {
	bank := startService(t, `CREATE TABLE account (balance INTEGER, frozen INTEGER, open INTEGER);
		INSERT INTO account VALUES (100, 0, 1)`)
	bank.Guard("/try", bank.Barrier.Try, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "the account is closed, or has too little",
			`UPDATE account SET frozen = frozen + ?1 WHERE open AND balance - frozen >= ?1`, amountToFreeze(r))
	})
	bank.Settle("/confirm", bank.Barrier.Confirm, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET balance = balance + ?, frozen = frozen - ?`, r.Amount, amountToFreeze(r))
		return err
	})
	bank.Settle("/cancel", bank.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET frozen = frozen - ?`, amountToFreeze(r))
		return err
	})
	return bank
}

// These are the signs with which a transfer's amount goes to each bank.
const (
	debit  = -1
	credit = +1
)

// bankStep returns the step of a transfer that is for one bank. The saga's state is the amount.
func bankStep(name, url string, sign int) saga.Step[int] {
	post := func(path string) func(context.Context, *saga.Call[int]) error {
		return func(ctx context.Context, call *saga.Call[int]) error {
			amount := *call.State
			return service.Post(ctx, url+path, service.Request{Key: call.Key, Amount: sign * amount})
		}
	}
	return saga.Step[int]{Name: name, Do: post("/try"), Confirm: post("/confirm"), Undo: post("/cancel")}
}

func TestATransferByTryConfirmCancel(t *testing.T) {
	ctx := t.Context()
	payer := startBank(t)
	payee := startBank(t)
	coordinator := startService(t, service.NoTables)
	transfers, err := saga.Open(ctx, coordinator.Store, "transfer", []saga.Step[int]{
		bankStep("payer", payer.URL, debit),
		bankStep("payee", payee.URL, credit),
	})
	require.NoError(t, err)

	_, err = transfers.Run(ctx, "1", 30)
	require.NoError(t, err)

	// The payer's bank refuses, since only 70 is left.
	_, err = transfers.Run(ctx, "2", 80)
	require.ErrorContains(t, err, "too little")

	// The payee's bank refuses, so the amount that the payer's has frozen is freed again.
	_, err = payee.DB.ExecContext(ctx, `UPDATE account SET open = 0`)
	require.NoError(t, err)
	_, err = transfers.Run(ctx, "3", 10)
	require.ErrorIs(t, err, saga.ErrAborted)

	// A Try that the network has held up until after its Cancel freezes nothing.
	late := service.Request{Key: "late", Amount: -10}
	require.NoError(t, service.Post(ctx, payer.URL+"/cancel", late))
	require.ErrorContains(t, service.Post(ctx, payer.URL+"/try", late), "cancelled")

	const account = `SELECT balance || ' with ' || frozen || ' frozen' FROM account`
	require.Equal(t, "70 with 0 frozen", queryValue(t, payer, account))
	require.Equal(t, "130 with 0 frozen", queryValue(t, payee, account))
}
