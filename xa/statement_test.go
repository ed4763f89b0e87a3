package xa_test

import (
	"context"
	"database/sql"
	"errors"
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

func TestABranchsStatementGivesEveryResultSetAndIsFreedByClose(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.Exec(`CREATE PROCEDURE two() BEGIN SELECT 1; SELECT 2, 3; END`)
		_, err := onOwnBranch(env, func(ctx context.Context, branch *xa.Branch) {
			closedStatements := func() (n int) {
				env.NoError(branch.QueryRowContext(ctx, `SHOW SESSION STATUS LIKE 'Com_stmt_close'`).Scan(new(string), &n))
				return n
			}
			call, err := branch.PrepareContext(ctx, `CALL two()`)
			env.NoError(err)
			rows, err := call.QueryContext(ctx)
			env.NoError(err)
			var got [3]int
			env.True(rows.Next())

			env.NoError(rows.Scan(&got[0]))
			env.False(rows.Next())
			env.True(rows.NextResultSet())
			env.True(rows.Next())
			env.NoError(rows.Scan(&got[1], &got[2]))
			env.False(rows.NextResultSet())
			env.NoError(errors.Join(rows.Err(), rows.Close()))
			env.Equal([3]int{1, 2, 3}, got)

			before := closedStatements()
			env.NoError(call.Close())
			env.Equal(before+1, closedStatements())
		})
		env.NoError(err)
	}, testdb.MySQL, testdb.MariaDB)
}
