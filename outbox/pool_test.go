package outbox_test

import (
	"context"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

func TestAHolderCanPublishThroughTheConnectionThatItsLockKeeps(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		pool := env.Pool(4)
		store := env.StoreOn(pool)
		box := open(env, store)
		_, err := store.Acquire(env.Ctx, "x")
		env.NoError(err)
		for range 3 {
			conn, err := pool.Conn(env.Ctx)
			env.NoError(err)
			env.T.Cleanup(func() { env.NoError(conn.Close()) })
		}

		publish(env, box, "1")
		env.Equal([]string{"1"}, harness.AwaitN(env, receiveIDs(env, open(env, env.Store()), "g"), 1))
	})
}

func TestAWriteFromInsideALocalStepOnSQLiteIsRefused(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		var published, locked error
		write := func(ctx context.Context, _ *saga.Call[int]) error {
			published = box.PublishNow(ctx, messages("1")...)
			_, locked = store.Acquire(ctx, "x")
			return nil
		}

		sagas, err := saga.Open(env.Ctx, store, "s", []saga.Step[int]{{Name: "write", Local: true, Do: write}})
		env.NoError(err)
		_, err = sagas.Run(env.Ctx, "1", 0)
		env.NoError(err)
		env.ErrorIs(published, dblock.ErrInvalid)
		env.ErrorIs(locked, dblock.ErrInvalid)
	}, testdb.SQLite)
}
