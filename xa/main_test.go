package xa_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	prepares = regexp.MustCompile(`PREPARE TRANSACTION|XA PREPARE`)
	commits  = regexp.MustCompile(`COMMIT PREPARED|XA COMMIT`)
	ends     = regexp.MustCompile(`(COMMIT|ROLLBACK) PREPARED|XA (COMMIT|ROLLBACK)`)

	deletesDecisions = regexp.MustCompile(`(?s)DELETE.*xa_decisions`)
)

// hang is longer than anything takes that is not stuck, and shorter than the default TTL.
const hang = 15 * time.Second

// pools are a coordinator's databases.
type pools = map[string]*sql.DB

// A bank is a participant, with a table of transfers.
type bank struct {
	testdb.Database
	env *harness.Env
}

func bankOn(env *harness.Env, database testdb.Database) bank {
	env.NoError(database.Exec(`CREATE TABLE transfers (id BIGINT PRIMARY KEY)`))
	return bank{database, env}
}

// newBank makes a bank on the test's engine, or on Postgres if that is SQLite.
func newBank(env *harness.Env) bank {
	engine := env.Engine
	if engine == testdb.SQLite {
		engine = testdb.Postgres
	}
	return bankOn(env, engine.New(env.T))
}

func (b bank) pool() *sql.DB { return b.Open(b.env.T) }

func (b bank) poolOf(size int) *sql.DB {
	pool := b.pool()
	pool.SetMaxOpenConns(size)
	return pool
}

func (b bank) tapped() (*sql.DB, *faults.Tap) { return tapped(b.env, b.Database) }

func tapped(env *harness.Env, database testdb.Database) (*sql.DB, *faults.Tap) {
	pool, tap, err := faults.OpenTap(database.DSN())
	env.NoError(err)
	env.T.Cleanup(func() { _ = pool.Close() })
	return pool, tap
}

// transfers returns those that have committed.
func (b bank) transfers() (ids []int) {
	pool := b.pool()
	defer pool.Close()
	rows, err := pool.QueryContext(b.env.Ctx, `SELECT id FROM transfers ORDER BY id`)
	b.env.NoError(err)
	defer rows.Close()
	for rows.Next() {
		var id int
		b.env.NoError(rows.Scan(&id))
		ids = append(ids, id)
	}
	b.env.NoError(rows.Err())
	return ids
}

// open returns a coordinator, whose store is closed before the pools are.
func open(env *harness.Env, store *dblock.Store, databases pools, opts ...xa.Option) *xa.Coordinator {
	env.T.Helper()
	coordinator, err := xa.Open(env.Ctx, store, databases, opts...)
	if os.Getenv("DBLOCK_TEST_OLDEST") != "" && err != nil && strings.Contains(err.Error(), "8.0.30") {
		env.T.Skip("the oldest MySQL cannot take part")
	}
	env.NoError(err)
	env.T.Cleanup(func() { _ = store.Close() })
	return coordinator
}

func insert(id int) string { return fmt.Sprint(`INSERT INTO transfers VALUES (`, id, `)`) }

// write runs a statement in each of the named databases.
func write(ctx context.Context, tx *xa.Tx, statement string, names ...string) error {
	for _, name := range names {
		branch, err := tx.On(ctx, name)
		if err != nil {
			return err
		}
		if _, err := branch.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func transfer(id int, names ...string) func(context.Context, *xa.Tx) error {
	return func(ctx context.Context, tx *xa.Tx) error { return write(ctx, tx, insert(id), names...) }
}

// at has hook run the statements that match.
func at(pattern *regexp.Regexp, hook func(faults.Statement) error) func(faults.Statement) error {
	return func(statement faults.Statement) error {
		if pattern.MatchString(statement.SQL) {
			return hook(statement)
		}
		return statement.Run()
	}
}

// leaveHalfCommitted has a process make a transfer that commits in b and stays prepared in a.
// The process cannot repair that, and lives until its store is closed.
func leaveHalfCommitted(env *harness.Env, id int, bankA, bankB bank) *dblock.Store {
	store := env.Store()
	pool, tap := bankA.tapped()
	tap.Intercept(at(ends, faults.DropRequest))
	env.NoError(open(env, store, pools{"a": pool, "b": bankB.pool()}).Do(env.Ctx, transfer(id, "a", "b")))
	return store
}

// leaveUndecided has a process prepare a branch in a, store no decision, and go.
func leaveUndecided(env *harness.Env, id int, bankA, bankB bank) {
	store := env.Store()
	pool, tap := bankA.tapped()
	other, otherTap := bankB.tapped()
	tap.Intercept(at(ends, faults.DropRequest))
	otherTap.Intercept(at(prepares, faults.DropRequest))
	env.Error(open(env, store, pools{"a": pool, "b": other}).Do(env.Ctx, transfer(id, "a", "b")))
	env.NoError(store.Close())
}

// recoverThoroughly makes enough passes, at a late enough time, for any decision that can be reaped to have been.
func recoverThoroughly(env *harness.Env, coordinator *xa.Coordinator) {
	env.Advance(1000 * time.Hour)
	for range 3 {
		_, err := coordinator.Recover(env.Ctx)
		env.NoError(err)
	}
}

// recoverAll waits until nothing is in doubt.
func recoverAll(env *harness.Env, coordinator *xa.Coordinator) {
	env.T.Helper()
	env.Until("nothing is in doubt", func() bool {
		_, failure := coordinator.Recover(env.Ctx)
		doubts, err := coordinator.InDoubt(env.Ctx)
		return errors.Join(failure, err) == nil && len(doubts) == 0
	})
}

func decisionsOf(doubts []xa.Doubt) string {
	var each []string
	for _, doubt := range doubts {
		each = append(each, doubt.Database+" "+string(doubt.Decision))
	}
	slices.Sort(each)
	return strings.Join(each, ", ")
}

func storedDecisions(env *harness.Env) int64 {
	return env.Number(`SELECT COUNT(*) FROM dblock_xa_decisions WHERE commits = 1`)
}

// prepareAs prepares a branch in a MySQL bank by hand, as a release that registered no tags did for a participant of this name.
func prepareAs(bankB bank, tx, name string, statements ...string) {
	branch := fmt.Sprintf(`'%s', '%.8x'`, tx, sha256.Sum256([]byte(name+"\x00"+bankB.Name())))
	bankB.env.NoError(bankB.Exec(slices.Concat([]string{`XA START ` + branch}, statements,
		[]string{`XA END ` + branch, `XA PREPARE ` + branch})...))
	time.Sleep(200 * time.Millisecond) // MariaDB may drop a commit that comes while it is closing the connection
}

func storePool(store *dblock.Store) *sql.DB { return host.Of(store).DB().Pool() }

var errBoom = errors.New("boom")
