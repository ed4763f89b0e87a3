//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

func TestListingSagasNamesATypoAndTheHolder(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		store, commit := h.app()
		order, err := saga.Open(t.Context(), store, "order", []saga.Step[int]{{Name: "charge", Do: func(ctx context.Context, _ *saga.Call[int]) error {
			<-ctx.Done()
			return ctx.Err()
		}}})
		h.NoError(err)
		commit(func(tx *sql.Tx) error { return order.Start(t.Context(), tx, "1", 0) })

		h.fails(h.run("sagas", "ordr"), 1, `no saga has the name "ordr": the names in use include ["order"]`)
		h.Equal(result{0, "[]\n", ""}, h.run("sagas", "order", "--standing", "stuck", "--json"))
		h.workUntil(order.Work, " since 20", "sagas", "order")
	})
}
