package dialect_test

import (
	"context"
	"database/sql"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A shop has ten units of each item, whose name is also that of its lock.
type shop struct {
	*harness.Env
	store *dblock.Store
}

func newShop(env *harness.Env, items ...string) shop {
	env.Exec(`CREATE TABLE stock (item VARCHAR(10) PRIMARY KEY, units INT NOT NULL)`)
	env.Exec(`CREATE TABLE visits (n INT)`)
	for _, item := range items {
		env.Exec(`INSERT INTO stock VALUES (?, 10)`, item)
	}
	return shop{env, env.Store()}
}

// eachMySQL runs test on MySQL and MariaDB, with both ways in which their driver can count rows.
func eachMySQL(t *testing.T, test func(*harness.Env)) {
	for _, foundRows := range []string{"false", "true"} {
		t.Run("clientFoundRows="+foundRows, func(t *testing.T) {
			harness.On(t, func(env *harness.Env) {
				test(harness.New(env.T, env.Database.With("clientFoundRows", foundRows)))
			}, testdb.MySQL, testdb.MariaDB)
		})
	}
}

func (s shop) acquire(item string) *dblock.Lock {
	lock, err := s.store.Acquire(s.Ctx, item)
	s.NoError(err)
	return lock
}

// sellIn reads the stock and writes it back, which loses an update if the read is stale.
func (s shop) sellIn(tx *sql.Tx, item string) error {
	var units int
	if err := tx.QueryRowContext(s.Ctx, s.Engine.Rebind(`SELECT units FROM stock WHERE item = ?`), item).Scan(&units); err != nil {
		return err
	}
	_, err := tx.ExecContext(s.Ctx, s.Engine.Rebind(`UPDATE stock SET units = ? WHERE item = ?`), units-1, item)
	return err
}

func (s shop) sellUnder(lock *dblock.Lock) error {
	return s.Transact(func(tx *sql.Tx) error {
		if err := lock.Guard(s.Ctx, tx); err != nil {
			return err
		}
		return s.sellIn(tx, lock.Name())
	})
}

func (s shop) sell(item string) {
	s.NoError(s.store.Do(s.Ctx, item, func(_ context.Context, lock *dblock.Lock) error { return s.sellUnder(lock) }))
}

func (s shop) units(item string) int64 {
	return s.Number(`SELECT units FROM stock WHERE item = ?`, item)
}

// snapshot returns a transaction that has read another table, and will go on reading from that moment.
func (s shop) snapshot() *sql.Tx {
	database, level := s.Database, sql.LevelRepeatableRead
	if s.Engine == testdb.SQLite {
		database, level = database.With("_txlock", "deferred"), sql.LevelDefault
	}
	tx, err := database.Open(s.T).BeginTx(s.Ctx, &sql.TxOptions{Isolation: level})
	s.NoError(err)
	s.T.Cleanup(func() { _ = tx.Rollback() })
	s.NoError(tx.QueryRowContext(s.Ctx, `SELECT COUNT(*) FROM visits`).Scan(new(int)))
	return tx
}

func TestGuardRefusesASnapshotFromBeforeTheLastHolder(t *testing.T) {
	test := func(env *harness.Env) {
		s := newShop(env, "tea")
		for range 2 { // the first snapshot has no guard row, and the second an old one
			tx := s.snapshot()
			s.sell("tea")
			lock := s.acquire("tea")
			s.ErrorIs(lock.Guard(s.Ctx, tx), dblock.ErrConflict)
			s.ErrorIs(tx.Commit(), sql.ErrTxDone)
			s.NoError(s.sellUnder(lock), "the lock is still held")
			s.NoError(lock.Release(s.Ctx))
		}
		s.EqualValues(6, s.units("tea"))
	}
	harness.On(t, test, testdb.SQLite, testdb.Postgres)
	eachMySQL(t, test)
}

func TestGuardRefusesASnapshotFromBeforeItsOwnLocksCommit(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		s := newShop(env, "tea")
		lock := s.acquire("tea")
		s.NoError(s.sellUnder(lock))
		tx := s.snapshot()
		s.NoError(s.sellUnder(lock))
		s.ErrorIs(lock.Guard(s.Ctx, tx), dblock.ErrConflict)
	})
}

func TestCompleteRefusesASnapshotFromBeforeTheLastHolder(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		s := newShop(env, "tea")
		tx := s.snapshot()
		s.sell("tea")
		_, err := s.store.Once(s.Ctx, "tea", "run", func(ctx context.Context, attempt *dblock.Attempt) error {
			s.ErrorIs(attempt.Complete(ctx, tx, nil), dblock.ErrConflict)
			s.ErrorIs(tx.Commit(), sql.ErrTxDone)
			return s.Transact(func(tx *sql.Tx) error { return attempt.Complete(ctx, tx, nil) })
		})
		s.NoError(err)
	})
}

func TestALostLockIsReportedBeforeAnOldSnapshot(t *testing.T) {
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea")
		lock, tx := s.acquire("tea"), s.snapshot()
		s.NoError(env.Store().ForceRelease(s.Ctx, "tea", lock.Fence()))
		s.NoError(env.Store().Do(s.Ctx, "tea", func(_ context.Context, lock *dblock.Lock) error { return s.sellUnder(lock) }))
		s.ErrorIs(lock.Guard(s.Ctx, tx), dblock.ErrLost)
	})
}

func TestGuardTakesASnapshotThatHasMissedNothing(t *testing.T) {
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea", "rum")
		for range 2 {
			tx := s.snapshot()
			s.sell("rum")
			lock := s.acquire("tea")
			s.NoError(lock.Guard(s.Ctx, tx))
			s.NoError(lock.Guard(s.Ctx, tx))
			s.NoError(s.sellIn(tx, "tea"))
			s.NoError(tx.Commit())
			s.NoError(lock.Release(s.Ctx))
		}
		s.EqualValues(8, s.units("tea"))
	})
}

func TestGuardLeavesNoSnapshotToSpoilASecondLock(t *testing.T) {
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea", "rum")
		for range 2 {
			tea, tx := s.acquire("tea"), s.Begin()
			s.NoError(tea.Guard(s.Ctx, tx))
			s.sell("rum")
			rum := s.acquire("rum")
			s.NoError(rum.Guard(s.Ctx, tx))
			s.NoError(s.sellIn(tx, "rum"))
			s.NoError(tx.Commit())
			s.NoError(tea.Release(s.Ctx))
			s.NoError(rum.Release(s.Ctx))
		}
		s.EqualValues(6, s.units("rum"))
	})
}

func TestASecondGuardRefusesAReadFromBeforeItsLastHolder(t *testing.T) {
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea", "rum")
		tx := s.Begin()
		s.NoError(s.acquire("tea").Guard(s.Ctx, tx))
		s.NoError(s.sellIn(tx, "tea"))
		s.sell("rum")
		s.ErrorIs(s.acquire("rum").Guard(s.Ctx, tx), dblock.ErrConflict)
	})
}

func TestGuardsThatWaitForEachOtherMeetNoConflict(t *testing.T) {
	const sellers, sales = 3, 5
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea", "rum")
		tea, rum := s.acquire("tea"), s.acquire("rum")
		ways := []func(*sql.Tx) error{
			func(*sql.Tx) error { return nil },
			func(tx *sql.Tx) error { return rum.Guard(s.Ctx, tx) },
			func(tx *sql.Tx) error {
				_, err := tx.ExecContext(s.Ctx, `INSERT INTO visits VALUES (1)`)
				return err
			},
		}
		sell := func(before func(*sql.Tx) error) error {
			return s.Transact(func(tx *sql.Tx) error {
				if err := before(tx); err != nil {
					return err
				}
				if err := tea.Guard(s.Ctx, tx); err != nil {
					return err
				}
				return s.sellIn(tx, "tea")
			})
		}
		var results []<-chan error
		for _, before := range slices.Repeat(ways, sellers) {
			results = append(results, s.Go(func() (err error) {
				for i := 0; i < sales && err == nil; i++ {
					err = sell(before)
				}
				return err
			}))
		}
		for _, result := range results {
			s.NoError(harness.Await(env, result))
		}
		s.EqualValues(10-len(ways)*sellers*sales, s.units("tea"))
		s.EqualValues(sellers*sales, s.Number(`SELECT COUNT(*) FROM visits`), "a write before Guard is kept")
	})
}

// A preparingTx prepares every statement, as GORM does with PrepareStmt.
type preparingTx struct{ *sql.Tx }

func (tx preparingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	stmt, err := tx.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer stmt.Close()
	return stmt.ExecContext(ctx, args...)
}

func TestGuardWorksThroughAWrapperThatPreparesEverything(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		s := newShop(env, "tea")
		lock := s.acquire("tea")
		for range 2 {
			s.NoError(s.Transact(func(tx *sql.Tx) error { return lock.Guard(s.Ctx, preparingTx{tx}) }))
		}
		tx := s.snapshot()
		s.NoError(s.sellUnder(lock))
		s.ErrorIs(lock.Guard(s.Ctx, preparingTx{tx}), dblock.ErrConflict)
	})
}

func BenchmarkGuard(b *testing.B) {
	for _, engine := range testdb.Engines() {
		b.Run(string(engine), func(b *testing.B) {
			ctx, must := b.Context(), require.New(b)
			db := engine.New(b).Open(b)
			store, err := dblock.New(ctx, db)
			must.NoError(err)
			defer store.Close()
			lock, err := store.Acquire(ctx, "x")
			must.NoError(err)
			for b.Loop() {
				tx, err := db.BeginTx(ctx, nil)
				must.NoError(err)
				must.NoError(lock.Guard(ctx, tx))
				must.NoError(tx.Commit())
			}
		})
	}
}
