package examples_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/examples/internal/service"
)

// A saga does not undo a step that was refused, so nothing would release what a late copy of the request reserved.
func TestALateCopyOfARefusedRequestIsRefusedToo(t *testing.T) {
	inventory := startService(t, `CREATE TABLE stock (units INTEGER);
		INSERT INTO stock VALUES (0);
		CREATE TABLE reservations (id TEXT)`)
	inventory.Guard("/reserve", inventory.Barrier.Do, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO reservations VALUES (?)`, r.Key); err != nil {
			return err
		}
		return service.Update(ctx, tx, "out of stock", `UPDATE stock SET units = units - 1 WHERE units > 0`)
	})

	request := service.Request{Key: "copied"}
	require.ErrorContains(t, service.Post(t.Context(), inventory.URL+"/reserve", request), "refused: out of stock")

	// The copy comes when there is stock again.
	_, err := inventory.DB.ExecContext(t.Context(), `UPDATE stock SET units = 1`)
	require.NoError(t, err)
	require.ErrorContains(t, service.Post(t.Context(), inventory.URL+"/reserve", request), "refused")
	require.Equal(t, "1", queryValue(t, inventory, `SELECT units FROM stock`))
	require.Equal(t, "0", queryValue(t, inventory, `SELECT COUNT(*) FROM reservations`))
}
