package saga_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestLoadAnOldSnapshotDoesNotSlowAWorker(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.RequireFlatUnderSnapshot(func(store *dblock.Store) func(int) {
			called := make(chan struct{}, 1000)
			orders := open(env, store, []step{{Name: "a", Do: func(context.Context, *call) error {
				called <- struct{}{}
				return nil
			}}})
			work(env, orders)
			return func(count int) {
				env.NoError(env.Transact(func(tx *sql.Tx) error {
					for range count {
						env.NoError(orders.Start(env.Ctx, tx, rand.Text(), 0))
					}
					return nil
				}))
				harness.AwaitN(env, called, count)
			}
		})
	}, testdb.Postgres)
}
