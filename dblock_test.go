package dblock_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// This is a tour of the API on every database. The other files each test one topic in depth.

func TestTwoStoresOnOneDatabase(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		ctx := t.Context()
		db := engine.New(t).Open(t)
		open := func() *dblock.Store {
			store, err := dblock.New(ctx, db)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, store.Close()) })
			return store
		}
		storeA := open()
		storeB := open()

		t.Run("a lock has one holder, and fences rise", func(t *testing.T) {
			first, err := storeA.Acquire(ctx, "lock")
			require.NoError(t, err)
			_, err = storeB.TryAcquire(ctx, "lock")
			require.ErrorIs(t, err, dblock.ErrHeld)
			require.NoError(t, first.Release(ctx))
			second, err := storeB.Acquire(ctx, "lock")
			require.NoError(t, err)
			require.Greater(t, second.Fence(), first.Fence())
		})

		t.Run("a guard refuses an earlier holder", func(t *testing.T) {
			guard := func(ctx context.Context, lock *dblock.Lock) error {
				tx, err := db.BeginTx(ctx, nil)
				require.NoError(t, err)
				if err := lock.Guard(ctx, tx); err != nil {
					return err
				}
				return tx.Commit()
			}

			earlier, err := storeA.Acquire(ctx, "guard")
			require.NoError(t, err)
			require.NoError(t, storeB.ForceRelease(ctx, "guard", earlier.Fence()))
			require.NoError(t, storeB.Do(ctx, "guard", guard))
			require.ErrorIs(t, guard(ctx, earlier), dblock.ErrLost)
		})

		t.Run("a swap needs the current version", func(t *testing.T) {
			first, err := storeA.CompareAndSwap(ctx, "record", 0, []byte("a"))
			require.NoError(t, err)
			_, err = storeB.CompareAndSwap(ctx, "record", first.Version, []byte("b"))
			require.NoError(t, err)
			_, err = storeA.CompareAndSwap(ctx, "record", first.Version, []byte("stale"))
			require.ErrorIs(t, err, dblock.ErrConflict)
		})

		t.Run("a run happens once", func(t *testing.T) {
			for _, store := range []*dblock.Store{storeA, storeB} {
				ran, err := store.Once(ctx, "job", "monday", func(context.Context, *dblock.Attempt) error { return nil })
				require.NoError(t, err)
				require.Equal(t, store == storeA, ran)
			}
		})
	})
}
