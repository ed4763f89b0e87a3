package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dblocktest"
)

type Shop struct {
	db    *sql.DB
	store *dblock.Store
}

func OpenShop(ctx context.Context, url string) (*Shop, error) {
	db, err := connect.Open(ctx, url) // or the *sql.DB that you already have
	if err != nil {
		return nil, err
	}
	store, err := dblock.New(ctx, db)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Shop{db, store}, nil
}

func (s *Shop) Close(ctx context.Context) error {
	return errors.Join(s.store.Shutdown(ctx), s.db.Close())
}

var ErrSoldOut = errors.New("sold out")

func (s *Shop) Sell(ctx context.Context, item string) error {
	return s.store.Do(ctx, "stock:"+item, func(ctx context.Context, lock *dblock.Lock) error {
		return s.store.Transact(ctx, func(tx *sql.Tx) error {
			if err := lock.Guard(ctx, tx); err != nil {
				return err
			}
			var units int
			if err := tx.QueryRowContext(ctx, `SELECT units FROM stock WHERE item = $1`, item).Scan(&units); err != nil {
				return err
			}
			if units == 0 {
				return ErrSoldOut
			}
			_, err := tx.ExecContext(ctx, `UPDATE stock SET units = $1 WHERE item = $2`, units-1, item)
			return err
		})
	})
}

func (s *Shop) RunJobs(ctx context.Context) error {
	return s.store.Schedule(ctx, "restock", "CRON_TZ=Europe/Berlin 30 2 * * *", s.restock, dblock.Retries(3), dblock.CatchUp(24*time.Hour))
}

func (s *Shop) restock(ctx context.Context, attempt *dblock.Attempt) error {
	return s.store.Transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE stock SET units = units + 1`); err != nil {
			return err
		}
		return attempt.Complete(ctx, tx, nil)
	})
}

func TestShop(t *testing.T) {
	ctx, store := t.Context(), dblocktest.New(t)
	shop := &Shop{dblocktest.DB(t, store), store}
	_, err := shop.db.ExecContext(ctx, `CREATE TABLE stock AS SELECT 'kettle' AS item, 0 AS units`)
	require.NoError(t, err)

	for range 2 { // as two replicas would
		_, err := store.Once(ctx, "restock", "tonight", shop.restock)
		require.NoError(t, err)
	}
	require.NoError(t, shop.Sell(ctx, "kettle"))
	require.ErrorIs(t, shop.Sell(ctx, "kettle"), ErrSoldOut)
}

func TestClosingTheShopEndsItsJobs(t *testing.T) {
	shop, err := OpenShop(t.Context(), "sqlite:"+filepath.Join(t.TempDir(), "shop.db"))
	require.NoError(t, err)
	ended := make(chan error)
	go func() { ended <- shop.RunJobs(t.Context()) }()
	require.Eventually(t, func() bool {
		return shop.db.QueryRowContext(t.Context(), `SELECT 1 FROM dblock_jobs`).Scan(new(int)) == nil
	}, time.Minute, time.Millisecond)
	require.NoError(t, shop.Close(t.Context()))
	require.ErrorIs(t, <-ended, dblock.ErrClosed)
}
