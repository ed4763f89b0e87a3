package scene

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// LeaveBranchInDoubt commits a transaction that puts one row into a new table, "entries", of the participant "ledger".
// The ledger never hears the decision, and the coordinator's store is shut down, so the row appears only after a recovery.
func LeaveBranchInDoubt(env *harness.Env, ledger testdb.Database) {
	env.NoError(ledger.Exec(`CREATE TABLE entries (n INTEGER)`))
	pool, tap, err := faults.OpenTap(ledger.DSN())
	env.NoError(err)
	defer func() { env.NoError(pool.Close()) }()
	tap.Intercept(func(statement faults.Statement) error {
		if strings.HasPrefix(statement.SQL, "COMMIT PREPARED") || strings.HasPrefix(statement.SQL, "XA COMMIT") {
			return faults.ErrCut
		}
		return statement.Run()
	})

	own := env.Pool(4)
	store := env.StoreOn(own)
	coordinator, err := xa.Open(env.Ctx, store, map[string]*sql.DB{"ledger": pool, "own": own})
	env.NoError(err)
	env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
		branch, err := tx.On(ctx, "ledger")
		if err != nil {
			return err
		}
		_, insertErr := branch.ExecContext(ctx, `INSERT INTO entries VALUES (1)`)
		_, ownErr := tx.On(ctx, "own") // with only one branch, nothing would be prepared
		return errors.Join(insertErr, ownErr)
	}))
	env.NoError(store.Shutdown(env.Ctx))
}
