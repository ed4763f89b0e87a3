package dblock_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

// commitGuarded commits an empty transaction under l.
func commitGuarded(env *harness.Env, lock *dblock.Lock) error {
	tx, err := env.DB.BeginTx(env.Ctx, nil)
	if err != nil {
		return err
	}
	if err := lock.Guard(env.Ctx, tx); err != nil {
		env.Assert().ErrorIs(tx.Commit(), sql.ErrTxDone, "an error rolls back")
		return err
	}
	return tx.Commit()
}

func TestGuard(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		lock := env.MustAcquire(env.A, "x")
		env.NoError(commitGuarded(env, lock))
		tx, err := sqlx.NewDb(env.DB, "any").BeginTxx(env.Ctx, nil)
		env.NoError(err)
		env.NoError(lock.Guard(env.Ctx, tx))
		env.NoError(lock.Guard(env.Ctx, tx))
		env.NoError(tx.Commit())
		env.MustRelease(lock)
		env.ErrorIs(commitGuarded(env, lock), dblock.ErrLost)

		env.ErrorIs(commitGuarded(env, env.MustAcquire(env.A, "shared", dblock.Shared())), dblock.ErrInvalid)
		env.ErrorIs(commitGuarded(env, env.MustAcquire(env.A, "part", dblock.Limit(2))), dblock.ErrInvalid)
		env.NoError(commitGuarded(env, env.MustAcquire(env.A, "whole", dblock.Limit(2), dblock.Weight(2))))
	})
}

// The old holder's rows are all deleted while it believes that it holds the lock. Its fence must still be refused.
func TestGuardRefusesAPausedHolderWhoseRowWasReaped(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		old := env.MustAcquire(env.A, "x", dblock.TTL(time.Hour))
		env.NoError(commitGuarded(env, old))
		ageRows(env, 2*time.Hour)
		env.Equal(2, env.Reap())

		successor := env.MustAcquire(env.B, "x")
		env.Greater(successor.Fence(), old.Fence())
		env.NoError(commitGuarded(env, successor))
		env.ErrorIs(commitGuarded(env, old), dblock.ErrLost)
		env.ErrorIs(context.Cause(old.Context()), dblock.ErrLost)
	})
}

// Another process ends the claim, so the old holder's lease still looks good to it. The successor's guard row must outlive that
// lease.
func TestGuardOutlastsAClaimRemovedFromElsewhere(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for name, remove := range map[string]func(*dblock.Lock){
			"forced": func(l *dblock.Lock) { env.NoError(env.B.ForceRelease(env.Ctx, l.Name(), l.Fence())) },
			"resumed": func(lock *dblock.Lock) {
				other, err := env.B.Resume(env.Ctx, lock.Name(), lock.Token())
				env.NoError(err)
				env.MustRelease(other)
			},
		} {
			old := env.MustAcquire(env.A, name, dblock.TTL(time.Hour), dblock.NoRenew())
			remove(old)
			env.NoError(env.B.Do(env.Ctx, name, func(_ context.Context, l *dblock.Lock) error { return commitGuarded(env, l) }))
			ageRows(env, 10*time.Minute)
			env.Zero(env.Reap())
			env.ErrorIs(commitGuarded(env, old), dblock.ErrLost)
		}
	})
}

// The old holder has passed its guard and not yet committed. The successor's guard must wait, and then see the old holder's
// write.
func TestALaterGuardWaitsForAnEarlierTransaction(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE writes (fence BIGINT)`)
		old := env.MustAcquire(env.A, "x", dblock.TTL(time.Hour))
		expireClaim(env, old)
		successor := env.MustAcquire(env.B, "x")
		tx := env.Begin()
		env.NoError(old.Guard(env.Ctx, tx))

		var seen int
		later := env.Go(func() error {
			tx, err := env.DB.BeginTx(env.Ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if err := successor.Guard(env.Ctx, tx); err != nil {
				return err
			}
			return tx.QueryRowContext(env.Ctx, `SELECT COUNT(*) FROM writes`).Scan(&seen)
		})

		time.Sleep(200 * time.Millisecond) // for it to pass, if it could
		_, err := tx.ExecContext(env.Ctx, `INSERT INTO writes VALUES (1)`)
		env.NoError(err)
		env.NoError(tx.Commit())
		env.NoError(harness.Await(env, later))
		env.Equal(1, seen)
	})
}

func TestAnOpenGuardDelaysNothingElse(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		if !env.OnServer() { // on SQLite it delays every writer, which is no error if it ends in time
			lock := env.MustAcquire(env.A, "m")
			tx := env.Begin()
			env.NoError(lock.Guard(env.Ctx, tx))
			other := env.Go(func() error { return env.B.Do(env.Ctx, "n", doNothing, dblock.TTL(time.Second)) })
			time.Sleep(1500 * time.Millisecond)
			env.NoError(tx.Commit())
			env.NoError(harness.Await(env, other))
			return
		}

		lock := env.MustAcquire(env.A, "m", dblock.TTL(1500*time.Millisecond))
		tx := env.Begin()
		env.NoError(lock.Guard(env.Ctx, tx))
		env.NoError(commitGuarded(env, env.MustAcquire(env.A, "l")))
		env.NoError(commitGuarded(env, env.MustAcquire(env.B, "n")))
		_, err := env.B.Acquire(env.Ctx, "m", dblock.MaxWait(2*time.Second))
		env.ErrorIs(err, dblock.ErrHeld)
		env.Reap()
		env.NoError(tx.Commit())
		env.MustRelease(lock)
	})
}
