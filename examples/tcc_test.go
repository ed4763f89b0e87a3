package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// account is a bank's part in a transfer. Its input is the amount to add to the
// balance. A debit is negative, and its amount is frozen from the Try until the Confirm or the Cancel.
var account = sagahttp.Participant[int, struct{}]{
	Do: func(ctx context.Context, tx *sql.Tx, amount int) (struct{}, error) {
		const freeze = `UPDATE account SET frozen = frozen + ?1 WHERE open AND balance - frozen >= ?1 RETURNING 1`
		err := tx.QueryRowContext(ctx, freeze, max(-amount, 0)).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			err = saga.Refuse(errors.New("the account is closed, or has too little"))
		}
		return struct{}{}, err
	},
	Confirm: func(ctx context.Context, tx *sql.Tx, amount int, _ struct{}) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET balance = balance + ?, frozen = frozen - ?`, amount, max(-amount, 0))
		return err
	},
	Undo: func(ctx context.Context, tx *sql.Tx, amount int, _ struct{}) error {
		_, err := tx.ExecContext(ctx, `UPDATE account SET frozen = frozen - ?`, max(-amount, 0))
		return err
	},
}

// startBank starts a bank with one account. It returns the step that adds sign times the saga's amount to that account.
func startBank(t *testing.T, name string, sign int) (saga.Step[int], *sql.DB) {
	store, db := newDatabase(t, `CREATE TABLE account (balance INTEGER, frozen INTEGER, open INTEGER);
		INSERT INTO account VALUES (100, 0, 1)`)
	handler, err := sagahttp.Handler(t.Context(), store, name, account, sagahttp.TrustCallers())
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)

	amount := func(call *saga.Call[int]) int { return sign * *call.State }
	return sagahttp.Step[struct{}](name, server.URL, amount, nil), db
}

func TestATransferByTryConfirmCancel(t *testing.T) {
	ctx := t.Context()
	debit, payer := startBank(t, "payer", -1)
	credit, payee := startBank(t, "payee", +1)
	transfers, err := saga.Open(ctx, dblocktest.New(t), "transfer", []saga.Step[int]{debit, credit})
	require.NoError(t, err)

	_, err = transfers.Run(ctx, "1", 30)
	require.NoError(t, err)

	// The payer's bank refuses, since only 70 is left.
	_, err = transfers.Run(ctx, "2", 80)
	require.ErrorContains(t, err, "too little")

	// The payee's bank refuses, so the amount that the payer's has frozen is freed again.
	_, err = payee.ExecContext(ctx, `UPDATE account SET open = 0`)
	require.NoError(t, err)
	_, err = transfers.Run(ctx, "3", 10)
	require.ErrorIs(t, err, saga.ErrAborted)

	const standing = `SELECT balance || ' with ' || frozen || ' frozen' FROM account`
	require.Equal(t, "70 with 0 frozen", queryValue(t, payer, standing))
	require.Equal(t, "130 with 0 frozen", queryValue(t, payee, standing))
}
