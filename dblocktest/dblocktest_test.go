package dblocktest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dblocktest"
)

func TestLosingTheLock(t *testing.T) {
	store := dblocktest.New(t)
	other := dblocktest.Peer(t, store) // plays another process

	err := store.Do(t.Context(), "import", func(ctx context.Context, lock *dblock.Lock) error {
		_, err := other.TryAcquire(ctx, "import")
		require.ErrorIs(t, err, dblock.ErrHeld)

		dblocktest.Lose(t, store, lock)
		require.ErrorIs(t, context.Cause(ctx), dblock.ErrLost)
		return nil
	})
	require.ErrorIs(t, err, dblock.ErrLost)
}

func TestParallelTestsShareNothing(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			store := dblocktest.New(t, dblock.WithOwner("me"))
			lock, err := store.TryAcquire(t.Context(), "same")
			require.NoError(t, err)
			tx, err := dblocktest.DB(t, store).BeginTx(t.Context(), nil)
			require.NoError(t, err)
			require.NoError(t, lock.Guard(t.Context(), tx))
			require.NoError(t, tx.Commit())
		})
	}
}

func TestTheStoreIsClosedWithItsTest(t *testing.T) {
	var store *dblock.Store
	t.Run("inner", func(t *testing.T) { store = dblocktest.New(t) })
	_, err := store.List(t.Context(), "")
	require.ErrorIs(t, err, dblock.ErrClosed)
}
