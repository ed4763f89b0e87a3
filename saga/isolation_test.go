package saga_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestALocalStepCanChooseItsIsolationLevelOnPostgres(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		var seen []string
		choose := func(ctx context.Context, c *call) error {
			if _, err := c.Tx.ExecContext(ctx, `SET TRANSACTION ISOLATION LEVEL `+c.ID); err != nil {
				return err
			}
			var level string
			err := c.Tx.QueryRowContext(ctx, `SHOW transaction_isolation`).Scan(&level)
			seen = append(seen, strings.ToUpper(level))
			return err
		}

		orders := open(env, env.Store(), []step{{Name: "a", Local: true, Do: choose, Backoff: []time.Duration{}}})
		levels := []string{"REPEATABLE READ", "SERIALIZABLE", "READ COMMITTED"}
		for _, level := range levels {
			_, err := orders.Run(env.Ctx, level, 0)
			env.NoError(err)
		}
		env.Equal(levels, seen)
	}, testdb.Postgres)
}
