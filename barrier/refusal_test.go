package barrier_test

import (
	"database/sql"
	"testing"

	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/testing/harness"
)

// This is how the manual has a participant refuse.
func TestARefusalThatIsCommittedAsACancelledKeyStopsALateCopy(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		gates, err := barrier.Open(env.Ctx, env.Store())
		env.NoError(err)
		env.Exec(`CREATE TABLE reservations (n INT)`)

		tx := env.Begin()
		first, err := gates.Do(env.Ctx, tx, "copied")
		env.NoError(err)
		env.True(first)
		for _, statement := range []string{`SAVEPOINT work`, `INSERT INTO reservations VALUES (1)`, `ROLLBACK TO SAVEPOINT work`} {
			_, err := tx.ExecContext(env.Ctx, statement)
			env.NoError(err)
		}
		_, err = gates.Cancel(env.Ctx, tx, "copied")
		env.NoError(err)
		env.NoError(tx.Commit())

		env.Zero(env.Number(`SELECT COUNT(*) FROM reservations`))
		env.ErrorIs(env.Transact(func(tx *sql.Tx) error {
			_, err := gates.Do(env.Ctx, tx, "copied")
			return err
		}), barrier.ErrCancelled)
	})
}
