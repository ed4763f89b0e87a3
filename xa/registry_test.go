package xa_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

// copyOfStore returns another database that has the rows which the store's xa tables have now.
func copyOfStore(env *harness.Env) *harness.Env {
	copied := harness.New(env.T, env.Engine.New(env.T))
	env.NoError(migrations.XA.Apply(env.Ctx, copied.DB, env.Engine.Dialect(), ""))
	copyRows(env, copied, "dblock_xa_store", "?, ?")
	copyRows(env, copied, "dblock_xa_decisions", "?, ?, ?, ?")
	return copied
}

func copyRows(from, to *harness.Env, table, placeholders string) {
	rows, err := from.DB.QueryContext(from.Ctx, `SELECT * FROM `+table)
	from.NoError(err)
	defer rows.Close()
	columns, err := rows.Columns()
	from.NoError(err)
	for rows.Next() {
		values := make([]any, len(columns))
		into := make([]any, len(columns))
		for i := range values {
			into[i] = &values[i]
		}
		from.NoError(rows.Scan(into...))
		to.Exec(`INSERT INTO `+table+` VALUES (`+placeholders+`)`, values...)
	}
	from.NoError(rows.Err())
}

func TestACopyOfTheStoreLeavesALiveBranchAlone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		pool, tap := bankA.tapped()
		original := open(env, env.Store(), pools{"a": pool, "b": bankB.pool()})
		copied := copyOfStore(env)

		// The coordinator lives, but for a while cannot commit, so the branch is free for anybody to end.
		tap.Intercept(at(commits, faults.DropRequest))
		env.NoError(original.Do(env.Ctx, transfer(1, "a", "b")))

		coordinator := open(copied, copied.Store(), pools{"a": bankA.pool(), "b": bankB.pool()})
		recoverThoroughly(copied, coordinator)
		env.NoError(coordinator.Do(env.Ctx, transfer(2, "a", "b")), "the copy can do work of its own")
		tap.Intercept(nil)
		recoverAll(env, original)
		env.Equal([]int{1, 2}, bankA.transfers())
		env.Equal([]int{1, 2}, bankB.transfers())
	})
}

func TestTheOriginalStoreLeavesItsCopysBranchesAlone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		original := open(env, env.Store(), pools{"a": bankA.pool(), "b": bankB.pool()})
		copied := copyOfStore(env)
		env.NoError(leaveHalfCommitted(copied, 1, bankA, bankB).Close())

		recoverThoroughly(env, original)
		recoverAll(copied, open(copied, copied.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.Equal([]int{1}, bankA.transfers())
	})
}

func TestASQLiteStoreKnowsItsFileUnderAnotherPath(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		store := leaveHalfCommitted(env, 1, bankA, bankB)
		env.NoError(store.Close())
		env.NoError(storePool(store).Close())
		env.NoError(env.DB.Close())

		path := filepath.Join(env.T.TempDir(), "mounted.db")
		env.NoError(os.Rename(env.Database.Name(), path))
		mounted := harness.New(env.T, testdb.Database{Engine: testdb.SQLite, URL: "sqlite:" + path})
		recoverAll(mounted, open(mounted, mounted.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.Equal([]int{1}, bankA.transfers())
	}, testdb.SQLite)
}

func TestARenamedParticipantsBranchesAreEnded(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		env.NoError(leaveHalfCommitted(env, 1, bankA, bankB).Close())
		leaveUndecided(env, 2, bankA, bankB)

		recoverAll(env, open(env, env.Store(), pools{"ledger": bankA.pool(), "b": bankB.pool()}))
		env.Equal([]int{1}, bankA.transfers())
		ctx, cancel := context.WithTimeout(env.Ctx, hang)
		defer cancel()
		_, err := bankA.pool().ExecContext(ctx, insert(2))
		env.NoError(err, "the undecided branch's row is free")
	})
}

func TestACopyAtAPlaceThatTheStoreHasLeftTakesANameOfItsOwn(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(home *harness.Env) {
		bankA := newBank(home)
		bankB := newBank(home)
		register := func(at *harness.Env) {
			store := at.Store()
			open(at, store, pools{"a": bankA.pool(), "b": bankB.pool()})
			at.NoError(store.Close())
		}

		overwrite := func(from, to *harness.Env) {
			to.Exec(`DELETE FROM dblock_xa_store`)
			copyRows(from, to, "dblock_xa_store", "?, ?")
		}
		// The store moves away and back again, and is then copied to the place that it has left.
		register(home)
		away := copyOfStore(home)
		register(away)
		overwrite(away, home)
		home.NoError(inspect(home, pools{"a": bankA.pool()}).Adopt(home.Ctx))
		overwrite(home, away)

		original := open(home, home.Store(), pools{"a": bankA.pool(), "b": bankB.pool()})
		pool, tap := bankA.tapped()
		tap.Intercept(at(commits, faults.DropRequest))
		copied := open(away, away.Store(), pools{"a": pool, "b": bankB.pool()})
		home.NoError(copied.Do(home.Ctx, transfer(1, "a", "b")))
		recoverThoroughly(home, original)
		tap.Intercept(nil)
		recoverAll(away, copied)
		home.Equal([]int{1}, bankA.transfers())
	})
}
