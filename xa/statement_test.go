package xa_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// onOwnBranch runs fn in a transaction's branch in the store's database, and returns the transfers that have then committed there.
func onOwnBranch(env *harness.Env, fn func(context.Context, *xa.Branch)) ([]int, error) {
	own := bankOn(env, env.Database)
	pool := own.poolOf(1)
	err := open(env, env.StoreOn(pool), pools{"own": pool}).Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
		branch, err := tx.On(ctx, "own")
		env.NoError(err)
		fn(ctx, branch)
		return nil
	})
	return own.transfers(), err
}

func TestAPreparedStatementCommitsNothingAfterAnErrorHasEndedSQLitesBranch(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		committed, err := onOwnBranch(env, func(ctx context.Context, branch *xa.Branch) {
			add, err := branch.PrepareContext(ctx, `INSERT OR ROLLBACK INTO transfers VALUES (?) RETURNING id`)
			env.NoError(err)
			_, err = add.ExecContext(env.Ctx, 1)
			env.NoError(err)
			_, err = add.ExecContext(env.Ctx, 1)
			env.Error(err)

			_, err = add.ExecContext(env.Ctx, 2)
			env.ErrorContains(err, "an earlier error")
			env.Error(add.QueryRowContext(env.Ctx, 3).Scan(new(int)))
		})
		env.Error(err)
		env.Empty(committed)
	}, testdb.SQLite)
}

func TestABranchsStatementsBehaveAsTheDriversOwn(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		committed, err := onOwnBranch(env, func(ctx context.Context, branch *xa.Branch) {
			add, err := branch.PrepareContext(ctx, env.Engine.Rebind(`INSERT INTO transfers VALUES (?)`))
			env.NoError(err)
			for _, id := range []any{1, sql.NullInt64{Int64: 2, Valid: true}} {
				result, err := add.ExecContext(ctx, id)
				env.NoError(err)
				n, err := result.RowsAffected()
				env.NoError(err)
				env.EqualValues(1, n)
			}
			for _, statement := range []string{`SAVEPOINT mine`, insert(3), `ROLLBACK TO SAVEPOINT mine`} {
				_, err := branch.ExecContext(ctx, statement)
				env.NoError(err)
			}

			find, err := branch.PrepareContext(ctx, env.Engine.Rebind(`SELECT id, NULL AS absent FROM transfers WHERE id > ?`))
			env.NoError(err)
			env.ErrorIs(find.QueryRowContext(ctx, 2).Scan(new(int), new(any)), sql.ErrNoRows)
			rows, err := find.QueryContext(ctx, 1)
			env.NoError(err)
			defer rows.Close()
			columns, err := rows.ColumnTypes()
			env.NoError(err)
			env.Contains(columns[0].DatabaseTypeName(), "INT")
			var id int
			var absent sql.NullString
			env.True(rows.Next())
			env.NoError(rows.Scan(&id, &absent))
			env.Equal(2, id)
			env.False(absent.Valid)
			env.False(rows.Next())
			env.NoError(rows.Err())
		})
		env.NoError(err)
		env.Equal([]int{1, 2}, committed)
	})
}
