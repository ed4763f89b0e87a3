package dialect_test

import (
	"encoding/hex"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestAListenerLearnsNothingOfANameFromItsReleases(t *testing.T) {
	const name, waiters = "reset:alice@example.com", 3
	harness.On(t, func(env *harness.Env) {
		_, stranger := env.Database.WithoutDDL(env.T) // there is no table yet, so it has no grant
		store := env.Store()
		listener, err := pgx.Connect(env.Ctx, stranger.URL)
		env.NoError(err)
		defer listener.Close(env.Ctx)
		_, err = listener.Exec(env.Ctx, `LISTEN dblock_wake`)
		env.NoError(err)

		holder, err := store.Acquire(env.Ctx, name)
		env.NoError(err)
		granted := make(chan *dblock.Lock, waiters)
		for range waiters {
			env.Go(func() error {
				lock, err := store.Acquire(env.Ctx, name)
				granted <- lock
				return err
			})
		}
		env.Until("all are in line", func() bool { return env.Number(`SELECT COUNT(*) FROM dblock_locks WHERE state = 2`) == waiters })

		// The first release is from the key row, and the others are from ticket rows.
		for range waiters {
			mark := env.Number(`SELECT CASE slot WHEN 0 THEN fence ELSE slot END FROM dblock_locks WHERE fence = ?`, holder.Fence())
			env.NoError(holder.Release(env.Ctx))
			heard, err := listener.WaitForNotification(env.Ctx)
			env.NoError(err)
			env.NotContains(heard.Payload, hex.EncodeToString([]byte(name)))
			env.Equal(fmt.Sprint("0 #", mark), heard.Payload, "neither a time nor a random slot depends on the name")
			holder = harness.Await(env, granted)
		}
	}, testdb.Postgres)
}
