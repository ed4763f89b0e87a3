package dblockpgx_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockpgx"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	defer testdb.StopShared()
	m.Run()
}

// ship is what an application that has a pgxpool.Pool would write.
func ship(ctx context.Context, pool *pgxpool.Pool) error {
	store, err := dblock.New(ctx, stdlib.OpenDBFromPool(pool))
	if err != nil {
		return err
	}
	defer store.Close()

	return store.Do(ctx, "order:42", func(ctx context.Context, lock *dblock.Lock) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := lock.Guard(ctx, dblockpgx.Tx(tx)); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `UPDATE orders SET state = 'shipped' WHERE id = 42`)
			return err
		})
	})
}

func TestNativeTransactions(t *testing.T) {
	ctx := t.Context()
	database := testdb.Postgres.New(t)
	require.NoError(t, database.Exec(`CREATE TABLE orders AS SELECT 42 AS id, 'paid' AS state`))
	pool, err := pgxpool.New(ctx, database.URL)
	require.NoError(t, err)
	defer pool.Close()
	store, err := dblock.New(ctx, stdlib.OpenDBFromPool(pool))
	require.NoError(t, err)
	defer store.Close()

	// The first holder loses the lock without knowing it, and the next one ships the order.
	stale, err := store.Acquire(ctx, "order:42")
	require.NoError(t, err)
	require.NoError(t, store.ForceRelease(ctx, "order:42", stale.Fence()))
	require.NoError(t, ship(ctx, pool))
	var state string
	require.NoError(t, pool.QueryRow(ctx, `SELECT state FROM orders`).Scan(&state))
	require.Equal(t, "shipped", state)

	// The first holder's guard fails, and rolls its transaction back.
	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	require.ErrorIs(t, stale.Guard(ctx, dblockpgx.Tx(tx)), dblock.ErrLost)
	require.ErrorIs(t, tx.Commit(ctx), pgx.ErrTxClosed)

	// A run's result commits with a native transaction.
	_, err = store.Once(ctx, "job", "1", func(ctx context.Context, a *dblock.Attempt) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return a.Complete(ctx, dblockpgx.Tx(tx), []byte("done")) })
	})
	require.NoError(t, err)
	runs, err := store.Runs(ctx, "job", 1)
	require.NoError(t, err)
	require.Equal(t, "done", string(runs[0].Result))
}

func TestAVersionedRowInANativeTransaction(t *testing.T) {
	ctx := t.Context()
	database := testdb.Postgres.New(t)
	require.NoError(t, database.Exec(`CREATE TABLE orders AS SELECT 42 AS id, '{paid}'::text[] AS states, 1 AS version`))
	conn, err := pgx.Connect(ctx, database.URL)
	require.NoError(t, err)
	defer conn.Close(ctx)
	orders := dblock.Table{Dialect: dialect.Postgres, Name: "orders"}

	require.NoError(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		_, err := orders.Update(ctx, dblockpgx.Querier(tx), 42, 7, nil)
		require.ErrorIs(t, err, dblock.ErrConflict)
		require.ErrorContains(t, err, "at version 1")
		require.ErrorIs(t, orders.Delete(ctx, dblockpgx.Querier(tx), 43, 1), dblock.ErrNotFound)

		_, err = orders.Update(ctx, dblockpgx.Querier(tx), 42, 1, map[string]any{"states": []string{"paid", "shipped"}})
		return err
	}))

	var row string
	require.NoError(t, conn.QueryRow(ctx, `SELECT orders::text FROM orders`).Scan(&row))
	require.Equal(t, `(42,"{paid,shipped}",2)`, row)
}
