package saga_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestSagasArePagedAcrossNamesAndStandings(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for _, name := range []string{"a", "b"} {
			sagas, err := saga.Open(env.Ctx, store, name, []saga.Step[int]{{Name: "only", Do: func(context.Context, *saga.Call[int]) error { return nil }}})
			env.NoError(err)
			for i := range 4 {
				_, err := sagas.Run(env.Ctx, fmt.Sprint("done", i), 0)
				env.NoError(err)
				env.NoError(env.Transact(func(tx *sql.Tx) error { return sagas.Start(env.Ctx, tx, fmt.Sprint("new", i), 0) }))
			}
		}
		inspector, err := saga.Inspect(env.Ctx, store)
		env.NoError(err)

		for name, count := range map[string]int{"": 16, "b": 8} {
			whole, err := inspector.List(env.Ctx, name, "", 100)
			env.NoError(err)
			env.Len(whole, count)
			paged, pages := harness.AllPages(env, func(cursor dblock.ListOption) ([]saga.Info, error) {
				return inspector.List(env.Ctx, name, "", 3, cursor)
			})
			env.Equal(whole, paged)
			env.Equal(count/3+1, pages)
		}
	})
}
