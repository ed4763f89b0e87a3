package examples_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/saga"
	"github.com/stretchr/testify/require"
)

// startBank has one account. A negative amount is taken from it, and is frozen from the Try until the Confirm or the Cancel.
func startBank(t *testing.T) *service.Service {
	bank := startService(t, `CREATE TABLE account (balance INTEGER, frozen INTEGER, open INTEGER); INSERT INTO account VALUES (100, 0, 1)`)
	bank.Guard("/try", bank.Barrier.Try, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "the account is closed, or has too little",
			`UPDATE account SET frozen = frozen + ?1 WHERE open AND balance - frozen >= ?1`, max(-r.Amount, 0))
	})
	bank.Settle("/confirm", bank.Barrier.Confirm, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET balance = balance + ?, frozen = frozen - ?`, r.Amount, max(-r.Amount, 0))
		return err
	})
	bank.Settle("/cancel", bank.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET frozen = frozen - ?`, max(-r.Amount, 0))
		return err
	})
	return bank
}

func bankStep(name, url string, sign int) saga.Step[int] {
	post := func(path string) func(context.Context, *saga.Call[int]) error {
		return func(ctx context.Context, c *saga.Call[int]) error {
			return service.Post(ctx, url+path, service.Request{Key: c.Key, Amount: sign * *c.State})
		}
	}
	return saga.Step[int]{Name: name, Do: post("/try"), Confirm: post("/confirm"), Undo: post("/cancel")}
}

func TestATransferByTryConfirmCancel(t *testing.T) {
	ctx, payer, payee := t.Context(), startBank(t), startBank(t)
	transfers, err := saga.Open(ctx, startService(t, `SELECT 1`).Store, "transfer", []saga.Step[int]{bankStep("payer", payer.URL, -1), bankStep("payee", payee.URL, 1)})
	require.NoError(t, err)

	_, err = transfers.Run(ctx, "1", 30)
	require.NoError(t, err)
	_, err = transfers.Run(ctx, "2", 80)
	require.ErrorContains(t, err, "too little")
	_, err = payee.DB.ExecContext(ctx, `UPDATE account SET open = 0`)
	require.NoError(t, err)
	_, err = transfers.Run(ctx, "3", 10)
	require.ErrorIs(t, err, saga.ErrAborted)

	// A Try that the network has held up until after its Cancel freezes nothing.
	late := service.Request{Key: "late", Amount: -10}
	require.NoError(t, service.Post(ctx, payer.URL+"/cancel", late))
	require.ErrorContains(t, service.Post(ctx, payer.URL+"/try", late), "cancelled")

	const account = `SELECT balance || ' with ' || frozen || ' frozen' FROM account`
	require.Equal(t, "70 with 0 frozen", column(t, payer, account))
	require.Equal(t, "130 with 0 frozen", column(t, payee, account))
}
