package dialect_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/xa"
)

// barePool has SQLite's defaults: no busy timeout, and a rollback journal, with which readers and writers shut each other out.
func barePool(env *harness.Env, database testdb.Database) *sql.DB {
	db, err := sql.Open(database.DSN())
	env.NoError(err)
	env.T.Cleanup(func() { _ = db.Close() })
	return db
}

func waitingPool(env *harness.Env, database testdb.Database) *sql.DB {
	return barePool(env, database.With("_pragma", "busy_timeout(60000)"))
}

// lockFileBriefly has another pool begin a transaction with these statements, and end it a moment later.
func lockFileBriefly(env *harness.Env, database testdb.Database, statements string) {
	other := waitingPool(env, database)
	_, err := other.ExecContext(env.Ctx, statements)
	env.NoError(err)
	time.AfterFunc(200*time.Millisecond, func() { _ = other.Close() })
}

// SQLite says "no such table" if a connection has not seen the table yet, and the file is too busy for it to look.
func TestABusyFileIsNotTakenForAMissingTable(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		for name, use := range map[string]func(*outbox.Box, *sql.DB){
			"a read": func(box *outbox.Box, _ *sql.DB) {
				_, err := box.Stats(env.Ctx)
				env.NoError(err)
			},
			"a write": func(box *outbox.Box, _ *sql.DB) {
				env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t"}))
			},
			"the caller's transaction": func(box *outbox.Box, db *sql.DB) {
				tx, err := db.BeginTx(env.Ctx, nil)
				env.NoError(err)
				defer func() { _ = tx.Rollback() }()
				env.NotErrorIs(box.Publish(env.Ctx, tx, outbox.Message{Topic: "t"}), dblock.ErrSchema)
			},
		} {
			env.T.Log(name)
			database := testdb.SQLite.New(env.T)
			db := barePool(env, database)
			store := env.StoreOn(db)
			// This connection reads the schema now, and is the pool's only one once there are more tables.
			behind, err := db.Conn(env.Ctx)
			env.NoError(err)
			env.Eventually(func() bool {
				_, err := behind.ExecContext(env.Ctx, `SELECT 1 FROM dblock_locks`)
				return err == nil
			}, time.Minute, time.Millisecond)
			box, err := outbox.Open(env.Ctx, store)
			env.NoError(err)
			db.SetMaxIdleConns(0)
			db.SetMaxIdleConns(1)
			lockFileBriefly(env, database, `BEGIN EXCLUSIVE`)
			env.NoError(behind.Close())
			use(box, db)
		}
	}, testdb.SQLite)
}

func TestSQLitesBranchWaitsForAReaderToCommit(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		database := testdb.SQLite.New(env.T)
		db := barePool(env, database)
		_, err := db.ExecContext(env.Ctx, `CREATE TABLE orders (id INTEGER)`)
		env.NoError(err)
		coordinator, err := xa.Open(env.Ctx, env.StoreOn(db), map[string]*sql.DB{"own": db})
		env.NoError(err)
		env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			branch, err := tx.On(ctx, "own")
			if err == nil {
				lockFileBriefly(env, database, `BEGIN; SELECT 1 FROM orders`)
				_, err = branch.ExecContext(ctx, `INSERT INTO orders VALUES (1)`)
			}
			return err
		}))
		env.NoError(waitingPool(env, database).QueryRowContext(env.Ctx, `SELECT id FROM orders`).Scan(new(int)))
	}, testdb.SQLite)
}
