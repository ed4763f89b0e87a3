package xa_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// loseCommit makes a transfer, and closes the coordinator's connection to a just as a recoverer commits the branch.
func loseCommit(env *harness.Env, id int, bankA, bankB bank) {
	dying := env.Store()
	recovering := env.Store()
	dyingPool, dyingTap := bankA.tapped()
	decided := make(chan struct{})
	hangUp := make(chan struct{})
	dyingTap.Intercept(at(commits, func(faults.Statement) error {
		close(decided)
		<-hangUp
		return faults.ErrCut
	}))

	coordinator := open(env, dying, pools{"a": dyingPool, "b": bankB.pool()})
	done := env.Go(func() error {
		return coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			if err := write(ctx, tx, testdb.SlowToClose(), "a"); err != nil {
				return err
			}
			return transfer(id, "a", "b")(ctx, tx)
		})
	})

	harness.Await(env, decided)
	env.NoError(dying.Close())
	// The dying process must not get to say that its commit failed.
	env.Exec(`DELETE FROM dblock_locks`)
	env.NoError(storePool(dying).Close())

	pool, tap := bankA.tapped()
	closeConnection := sync.OnceFunc(func() { close(hangUp) })
	tap.Intercept(at(commits, func(statement faults.Statement) error {
		closeConnection()
		err := statement.Run()
		began := time.Now()
		for err != nil && time.Since(began) < time.Second {
			err = statement.Run()
		}
		return err
	}))

	recoverer := open(env, recovering, pools{"a": pool, "b": bankB.pool()})
	recoverAll(env, recoverer)
	env.NoError(harness.Await(env, done))
	recoverThoroughly(env, recoverer)
	env.NoError(recovering.Close())
}

func TestACommitThatMariaDBAcknowledgesAndDropsIsMadeAfterItsRestart(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		server, database := env.Engine.Private(env.T)
		bankA := bankOn(env, database)
		bankB := newBank(env)
		var made []int
		for slices.Equal(made, bankA.transfers()) {
			if len(made) == 10 {
				env.T.Skip("this server does not drop such commits")
			}
			made = append(made, len(made))
			loseCommit(env, len(made)-1, bankA, bankB)
		}

		server.Kill()
		env.NoError(server.Restart())
		recoverAll(env, open(env, env.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.Equal(made, bankA.transfers())
		env.Equal(made, bankB.transfers())
	}, testdb.MariaDB)
}

func TestMariaDBWithABinaryLogKeepsWhatWasAcknowledgedBeforeACrash(t *testing.T) {
	t.Parallel()
	harness.On(t, func(shared *harness.Env) {
		server, database := shared.Engine.Private(shared.T, "--log-bin=binlog", "--sync-binlog=1")
		env := harness.New(shared.T, database)
		env.DB.SetMaxIdleConns(0)
		own := bankOn(env, database)
		other := newBank(shared)
		reopen := func() (*dblock.Store, *xa.Coordinator) {
			pool := own.pool()
			store := env.StoreOn(pool)
			return store, open(env, store, pools{"own": pool, "other": other.pool()}, xa.TTL(2*time.Second))
		}
		for id, names := range [][]string{{"own"}, {"own", "other"}} {
			store, coordinator := reopen()
			env.NoError(coordinator.Do(env.Ctx, transfer(id, names...)))
			server.Kill()
			env.NoError(server.Restart())
			env.Contains(own.transfers(), id)
			_ = store.Close() // its connections have been cut
		}

		// This is what a crash makes of an earlier release's branch that carried its decision.
		var name string
		env.NoError(env.DB.QueryRowContext(env.Ctx, `SELECT name FROM dblock_xa_store WHERE id = 0`).Scan(&name))
		tx := "dblock-" + name + "-7-mtpd0y9s-CCCCCCCCCCCCC"
		prepareAs(own, tx, "own", insert(2), `INSERT INTO dblock_xa_decisions VALUES ('`+tx+`', 1, 1, '{"other":"a server"}')`)
		prepareAs(other, tx, "other", insert(2))
		_, coordinator := reopen()
		recoverAll(env, coordinator)
		env.Equal([]int{0, 1, 2}, own.transfers())
		env.Equal([]int{1, 2}, other.transfers())

		lone := own.poolOf(1)
		_, err := xa.Open(env.Ctx, env.StoreOn(lone), pools{"own": lone})
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorContains(err, "two or more")
	}, testdb.MariaDB)
}

func TestAMySQLThatLosesCommitsInACrashIsRefused(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		program, err := env.Engine.Oldest()
		testdb.Skip(env.T, err)
		server, err := testdb.Start(env.Engine, program)
		env.NoError(err)
		env.T.Cleanup(server.Close)
		old := testdb.Database{Engine: env.Engine, URL: server.URL}.Open(env.T)

		for _, store := range []*dblock.Store{env.Store(), env.StoreOn(old)} {
			_, err = xa.Open(env.Ctx, store, pools{"orders": old})
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, "8.0.30")
			env.ErrorContains(err, `"orders"`)
		}
	}, testdb.MySQL)
}

func TestAPhysicalCopyOfAParticipantReapsNoDecision(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		server, database := env.Engine.Private(env.T)
		bankA := bankOn(env, database)
		bankB := newBank(env)
		// The copy has the first transfer's branch, and is too old for the second's.
		env.NoError(leaveHalfCommitted(env, 1, bankA, bankB).Close())
		copied, err := server.Standby()
		env.NoError(err)
		env.T.Cleanup(copied.Close)
		impostor := testdb.Database{Engine: env.Engine, URL: copied.URL}

		misled := env.Store()
		coordinator := open(env, misled, pools{"a": impostor.Open(env.T), "b": bankB.pool()})
		_, standbyErr := coordinator.InDoubt(env.Ctx)

		env.NoError(impostor.Exec(`SELECT pg_promote()`))
		env.NoError(leaveHalfCommitted(env, 2, bankA, bankB).Close())
		recoverThoroughly(env, coordinator)
		env.NoError(misled.Close())

		recoverAll(env, open(env, env.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.Equal([]int{1, 2}, bankA.transfers())
		env.ErrorContains(standbyErr, "standby", "a standby's empty listing is not good news")
	}, testdb.Postgres)
}

func TestDecisionsThatADeadCoordinatorHadCarriedOutAreReaped(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		bankA := newBank(env)
		bankB := newBank(env)
		pool, tap := tapped(env, env.Database)
		dying := env.StoreOn(pool)
		coordinator := open(env, dying, pools{"a": bankA.pool(), "b": bankB.pool()})
		tap.Intercept(at(deletesDecisions, faults.DropRequest))
		for id := range 3 {
			env.NoError(coordinator.Do(env.Ctx, transfer(id, "a", "b")))
		}
		env.NoError(dying.Close())
		env.EqualValues(3, storedDecisions(env))

		recoverThoroughly(env, open(env, env.Store(), pools{"renamed": bankA.pool(), "b": bankB.pool()}))
		env.Zero(storedDecisions(env))
	})
}

func TestDecisionsThatStayMakeNoPassCostly(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		const stayed = 3000
		bankA := newBank(env)
		bankB := newBank(env)
		pool, tap := tapped(env, env.Database)
		store := env.StoreOn(pool)
		coordinator := open(env, store, pools{"a": bankA.pool(), "b": bankB.pool()})
		// These sort before the one that can be reaped, which names no server.
		addDecisions(env, "dblock-ABCDEFGHIJKL-1-", stayed, `{"a":"a server that has been replaced"}`)
		addDecisions(env, "dblock-ABCDEFGHIJKL-2-", 1, `{}`)

		env.Until("the last decision is reaped", func() bool {
			before := tap.Rows.Load()
			_, err := coordinator.Recover(env.Ctx)
			env.NoError(err)
			env.Less(tap.Rows.Load()-before, int64(stayed))
			return storedDecisions(env) == stayed
		})
	})
}

func addDecisions(env *harness.Env, idStart string, n int, participants string) {
	env.NoError(env.Transact(func(tx *sql.Tx) error {
		const page = 500
		for from := 0; from < n; from += page {
			var args []any
			for i := from; i < min(from+page, n); i++ {
				args = append(args, fmt.Appendf(nil, "%s%d-AAAAAAAAAAAAA", idStart, i), []byte(participants))
			}
			query := `INSERT INTO dblock_xa_decisions VALUES (?, 1, 1, ?)` + strings.Repeat(`, (?, 1, 1, ?)`, len(args)/2-1)
			if _, err := tx.ExecContext(env.Ctx, env.Engine.Rebind(query), args...); err != nil {
				return err
			}
		}
		return nil
	}))
}

func TestWithSynchronousStandbysOnlyItsCoordinatorDeletesADecision(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		// The server names a standby, and its commits do not wait for one.
		_, database := env.Engine.Private(env.T, "-c", "synchronous_standby_names=standby", "-c", "synchronous_commit=local")
		bankA := bankOn(env, database)
		bankB := newBank(env)
		pool, tap := tapped(env, env.Database)
		dying := env.StoreOn(pool)
		coordinator := open(env, dying, pools{"a": bankA.pool(), "b": bankB.pool()})
		env.NoError(coordinator.Do(env.Ctx, transfer(1, "a", "b")))
		env.Until("the decision has been deleted", func() bool { return storedDecisions(env) == 0 })

		// A successor cannot know whether the coordinator's commit was one that a failover may undo.
		tap.Intercept(at(deletesDecisions, faults.DropRequest))
		env.NoError(coordinator.Do(env.Ctx, transfer(2, "a", "b")))
		env.NoError(dying.Close())
		recoverThoroughly(env, open(env, env.Store(), pools{"a": bankA.pool(), "b": bankB.pool()}))
		env.EqualValues(1, storedDecisions(env))
	}, testdb.Postgres)
}
