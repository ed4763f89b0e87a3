package xa_test

import (
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

func inspect(env *harness.Env, databases pools) *xa.Inspector {
	inspector, err := xa.Inspect(env.Ctx, env.Store(), databases)
	env.NoError(err)
	return inspector
}

func listed(env *harness.Env, inspector *xa.Inspector) string {
	doubts, err := inspector.InDoubt(env.Ctx)
	env.NoError(err)
	return decisionsOf(doubts)
}

func TestAMovedStoreShowsItsBranchesAndEndsThemOnceAdopted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		env.NoError(leaveHalfCommitted(env, 1, bankA, bankB).Close())

		// The store is moved twice, and leaves a branch in each place.
		halfway := copyOfStore(env)
		env.NoError(leaveHalfCommitted(halfway, 2, bankA, bankB).Close())
		moved := copyOfStore(halfway)
		coordinator := open(moved, moved.Store(), pools{"a": bankA.pool(), "b": bankB.pool()})
		recoverThoroughly(moved, coordinator)
		moved.Logged("may not be this store's to end")
		inspector := inspect(moved, pools{"a": bankA.pool()})
		env.Equal("a elsewhere, a elsewhere", listed(moved, inspector))

		env.NoError(inspector.Adopt(env.Ctx))
		recoverAll(moved, coordinator)
		env.Equal([]int{1, 2}, bankA.transfers())
	})
}

func TestAnEarlierReleasesBranchUnderAnotherNameIsEndedOrShown(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		bankA := newBank(env)
		coordinator := open(env, env.Store(), pools{"ledger": bankA.pool()})
		var name string
		env.NoError(env.DB.QueryRowContext(env.Ctx, `SELECT name FROM dblock_xa_store WHERE id = 0`).Scan(&name))
		decided := "dblock-" + name + "-7-1-CCCCCCCCCCCCC"
		undecided := "dblock-" + name + "-7-1-UUUUUUUUUUUUU"
		prepareAs(bankA, decided, "a", insert(1))
		prepareAs(bankA, undecided, "a", insert(2))
		env.Exec(`INSERT INTO dblock_xa_decisions VALUES (?, 1, 1, '{"a":"a server"}')`, decided)

		recoverThoroughly(env, coordinator)
		env.Equal([]int{1}, bankA.transfers())
		doubts, err := coordinator.InDoubt(env.Ctx)
		env.NoError(err)
		env.Equal("ledger elsewhere", decisionsOf(doubts), "nothing says which database the other is in")

		n, err := inspect(env, pools{"a": bankA.pool()}).Recover(env.Ctx)
		env.NoError(err)
		env.Equal(1, n)
	}, testdb.MySQL, testdb.MariaDB)
}

func TestAnInspectorOnlyReads(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		env.NoError(leaveHalfCommitted(env, 1, bankA, bankB).Close())
		down := bankB.pool()
		env.NoError(down.Close())

		pool, tap := tapped(env, env.Database)
		store := env.StoreOn(pool)
		inspector, err := xa.Inspect(env.Ctx, store, pools{"a": bankA.pool(), "b": down})
		env.NoError(err)
		time.Sleep(1500 * time.Millisecond) // a coordinator would have made a pass by now
		doubts, err := inspector.InDoubt(env.Ctx)
		env.Equal("a commit", decisionsOf(doubts))
		env.ErrorContains(err, `"b"`)
		env.NoError(store.Close())
		env.Zero(tap.Writes.Load())

		recoverAll(env, open(env, env.Store(), pools{"a": bankA.pool()}))
	})
}

func TestAnInspectorSaysIfItCannotSeeTheBranchesInTheStoresDatabase(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		open(env, env.Store(), pools{"own": env.Pool(4)})
		_, limited := env.Database.WithoutDDL(env.T)
		pool := limited.Open(env.T)
		inspector, err := xa.Inspect(env.Ctx, env.StoreOn(pool), pools{"own": pool})
		env.NoError(err)
		_, err = inspector.InDoubt(env.Ctx)
		env.ErrorContains(err, "XA_RECOVER_ADMIN")
	}, testdb.MySQL)
}

func TestABranchThatEndsDuringAListingIsNotShown(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		slow, slowTap := bankA.tapped()
		working := env.Store()
		coordinator := open(env, working, pools{"a": slow, "b": bankB.pool()})
		committing := make(chan struct{})
		goOn := make(chan struct{})
		slowTap.Intercept(at(commits, func(statement faults.Statement) error {
			close(committing)
			<-goOn
			return statement.Run()
		}))

		done := env.Go(func() error { return coordinator.Do(env.Ctx, transfer(1, "a", "b")) })
		harness.Await(env, committing)
		env.Until("its own coordinator shows the commit that hangs", func() bool {
			doubts, err := coordinator.InDoubt(env.Ctx)
			return err == nil && decisionsOf(doubts) == "a commit"
		})

		pool, tap := tapped(env, env.Database)
		inspector, err := xa.Inspect(env.Ctx, env.StoreOn(pool), pools{"a": bankA.pool(), "b": bankB.pool()})
		env.NoError(err)
		finish := sync.OnceValue(func() error {
			close(goOn)
			err := <-done
			_ = working.Shutdown(env.Ctx) // this deletes the decision
			return err
		})

		tap.Intercept(at(regexp.MustCompile(`xa_decisions`), func(statement faults.Statement) error {
			if err := finish(); err != nil {
				return err
			}
			return statement.Run()
		}))
		env.Empty(listed(env, inspector))
	})
}
