package xa_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// fill has more requests than the pool has connections wait for the row of transfer 1. Each fails once that has committed.
func fill(ctx context.Context, env *harness.Env, pool *sql.DB) (requests []<-chan error) {
	size := pool.Stats().MaxOpenConnections
	for range 2 * size {
		requests = append(requests, env.Go(func() error {
			_, err := pool.ExecContext(ctx, insert(1))
			return err
		}))
	}
	env.Until("the pool is full", func() bool { return pool.Stats().InUse == size && pool.Stats().WaitCount >= int64(size) })
	return requests
}

func expectDuplicates(env *harness.Env, requests []<-chan error) {
	for _, request := range requests {
		env.Regexp(`(?i)duplicate`, harness.Await(env, request))
	}
}

func TestRecoveryFreesARowWhoseWaitersHaveFilledThePool(t *testing.T) {
	t.Parallel()
	for name, storeShares := range map[string]bool{"a participant's pool": false, "the store's pool": true} {
		t.Run(name, func(t *testing.T) {
			harness.Servers(t, func(env *harness.Env) {
				bankA := bankOn(env, env.Database)
				bankB := newBank(env)
				pool := bankA.poolOf(4)
				store := env.Store()
				if storeShares {
					store = env.StoreOn(pool)
				}
				dying := leaveHalfCommitted(env, 1, bankA, bankB)
				coordinator := open(env, store, pools{"a": pool, "b": bankB.pool()})

				ctx, cancel := context.WithTimeout(env.Ctx, hang)
				defer cancel()
				requests := fill(ctx, env, pool)
				doubts, err := coordinator.InDoubt(ctx)
				env.NoError(err)
				env.Equal("a commit", decisionsOf(doubts))
				env.NoError(dying.Close())
				expectDuplicates(env, requests)
			})
		})
	}
}

func TestADecisionIsStoredWhileItsBranchsWaitersFillTheStoresPool(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		bankA := bankOn(env, env.Database)
		bankB := newBank(env)
		pool := bankA.poolOf(4)
		coordinator := open(env, env.StoreOn(pool), pools{"a": bankA.pool(), "b": bankB.pool()})
		ctx, cancel := context.WithTimeout(env.Ctx, hang)
		defer cancel()
		var requests []<-chan error
		env.NoError(coordinator.Do(ctx, func(inside context.Context, tx *xa.Tx) error {
			err := transfer(1, "a", "b")(inside, tx)
			requests = fill(ctx, env, pool)
			return err
		}))
		expectDuplicates(env, requests)
	})
}

// cross has one transaction take the store's database and then want a row of b, which another has and is about to decide on.
func cross(env *harness.Env, first, second *xa.Coordinator) (firstErr, secondErr error) {
	ctx, cancel := context.WithTimeout(env.Ctx, hang)
	defer cancel()
	const update = `UPDATE transfers SET id = id WHERE id = 0`
	hasRow := make(chan struct{})
	hasStore := make(chan struct{})
	done := env.Go(func() error {
		return second.Do(ctx, func(ctx context.Context, tx *xa.Tx) error {
			err := errors.Join(write(ctx, tx, update, "b"), transfer(2, "b", "c")(ctx, tx))
			close(hasRow)
			select {
			case <-hasStore:
			case <-ctx.Done():
			}
			return err
		})
	})

	harness.Await(env, hasRow)
	firstErr = first.Do(ctx, func(ctx context.Context, tx *xa.Tx) error {
		err := transfer(1, "a")(ctx, tx)
		close(hasStore)
		return errors.Join(err, write(ctx, tx, update, "b"))
	})
	return firstErr, harness.Await(env, done)
}

func TestTransactionsDoNotDeadlockThroughTheStore(t *testing.T) {
	t.Parallel()
	type setup struct {
		size         int
		opts         []dblock.Option
		twoProcesses bool
	}
	reserved := []dblock.Option{dblock.WithReservedConnection()}
	for _, test := range []setup{{size: 1}, {size: 2}, {size: 2, opts: reserved}, {size: 4, twoProcesses: true}} {
		t.Run(fmt.Sprint("a pool of ", test.size, " with ", len(test.opts), " options"), func(t *testing.T) {
			harness.Each(t, func(env *harness.Env) {
				bankA := bankOn(env, env.Database)
				bankB := newBank(env)
				bankC := newBank(env)
				env.NoError(bankB.Exec(insert(0)))
				process := func() (*dblock.Store, *xa.Coordinator) {
					pool := bankA.poolOf(test.size)
					store := env.StoreOn(pool, test.opts...)
					return store, open(env, store, pools{"a": pool, "b": bankB.pool(), "c": bankC.pool()})
				}

				store, first := process()
				second := first
				if test.twoProcesses {
					_, second = process()
				}
				unrelated, err := store.Acquire(env.Ctx, "unrelated", dblock.TTL(10*time.Second))
				env.NoError(err)

				firstErr, secondErr := cross(env, first, second)
				env.NoError(secondErr)
				env.Equal([]int{2}, bankC.transfers())
				if env.Engine == testdb.SQLite || test.size == 1 {
					env.ErrorContains(firstErr, "the store's only writer")
					env.Empty(bankA.transfers())
				} else {
					env.NoError(firstErr)
				}
				env.NoError(unrelated.Context().Err())
			})
		})
	}
}

func TestBranchesLeaveASmallPoolAConnectionForDecisions(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		bankA := bankOn(env, env.Database)
		bankB := newBank(env)
		bankC := newBank(env)
		env.NoError(bankB.Exec(insert(0)))
		pool := bankA.poolOf(3)
		coordinator := open(env, env.StoreOn(pool), pools{"a": pool, "b": bankB.pool(), "c": bankC.pool()}, xa.Timeout(hang))
		var all []<-chan error
		for id := 1; id <= 12; id++ {
			other := []string{"a", "a", "c"}[id%3]
			all = append(all, env.Go(func() error {
				return coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
					return errors.Join(transfer(id, other)(ctx, tx),
						write(ctx, tx, `UPDATE transfers SET id = id WHERE id = 0`, "b"))
				})
			}))
		}
		for _, done := range all {
			env.NoError(harness.Await(env, done))
		}
	})
}

func TestASlowStatementBesideSQLitesBranchIsNoDeadlock(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		bankA := bankOn(env, env.Database)
		bankB := newBank(env)
		pool := bankA.pool()
		coordinator := open(env, env.StoreOn(pool), pools{"a": pool, "b": bankB.pool()})
		env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			return errors.Join(transfer(1, "a", "b")(ctx, tx), write(ctx, tx, `SELECT pg_sleep(1.5)`, "b"))
		}))

		err := coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			env.NoError(transfer(2, "a")(ctx, tx))
			return coordinator.Do(ctx, transfer(3, "a"))
		})
		env.ErrorIs(err, dblock.ErrInvalid, "a transaction that would wait for itself is told so")
	}, testdb.SQLite)
}

func TestASlowStatementIsNoDeadlockEvenWhileAnotherTransactionNeedsTheStore(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		// No other test's lock waits may show on the server.
		_, private := testdb.Postgres.Private(env.T)
		bankA := bankOn(env, env.Database)
		bankB := bankOn(env, private)
		bankC := newBank(env)
		pool := bankA.pool()
		coordinator := open(env, env.StoreOn(pool), pools{"a": pool, "b": bankB.pool(), "c": bankC.pool()})
		var other <-chan error
		env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			env.NoError(transfer(1, "a")(ctx, tx))
			other = env.Go(func() error { return coordinator.Do(env.Ctx, transfer(2, "b", "c")) })
			return write(ctx, tx, `SELECT pg_sleep(2)`, "b")
		}))
		env.NoError(harness.Await(env, other))
	}, testdb.SQLite)
}

func TestRecoveryDoesNotWaitForAFrozenCoordinatorOnTheReservedConnection(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		bankA := bankOn(env, env.Database)
		bankB := newBank(env)
		leaveUndecided(env, 1, bankB, newBank(env))
		doubts, err := inspect(env, pools{"b": bankB.pool()}).InDoubt(env.Ctx)
		env.NoError(err)
		// This is the frozen coordinator's own branch, which has written a row of the application's and the decision.
		frozen := env.Begin()
		_, err = frozen.ExecContext(env.Ctx, insert(1))
		env.NoError(err)
		decide := env.Engine.Rebind(`INSERT INTO dblock_xa_decisions (id, commits, created, participants) VALUES (?, 1, 0, ?)`)
		_, err = frozen.ExecContext(env.Ctx, decide, []byte(doubts[0].ID), []byte(`{"a": "the branch that is prepared"}`))
		env.NoError(err)

		pool := bankA.poolOf(4)
		store := env.StoreOn(pool)
		const ttl = 3 * time.Second
		unrelated, err := store.Acquire(env.Ctx, "unrelated", dblock.TTL(ttl))
		env.NoError(err)
		coordinator := open(env, store, pools{"a": pool, "b": bankB.pool()})
		requests := fill(env.Ctx, env, pool)
		began := time.Now()
		// A pass has no error if it meets the background pass while that is making sure that the coordinator has gone.
		// It then leaves the transaction to the other pass. So the passes go on until one has reached the decision.
		reachedDecision := false
		for time.Since(began) < ttl || !reachedDecision {
			env.NoError(env.Ctx.Err())
			recovered, err := coordinator.Recover(env.Ctx)
			env.Zero(recovered, "the decision cannot be read yet")
			reachedDecision = reachedDecision || err != nil
		}
		env.NoError(context.Cause(unrelated.Context()))

		env.NoError(frozen.Commit())
		expectDuplicates(env, requests)
		recoverAll(env, coordinator)
		env.Equal([]int{1}, bankB.transfers())
	})
}
