package dblockpgx_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/contrib/dblockpgx"
	"github.com/dblock/dblock/dialect"
)

// An application that has a pgxpool.Pool guards a native pgx transaction. This example needs a Postgres server.
func Example() {
	openStore := func(ctx context.Context, pool *pgxpool.Pool) (*dblock.Store, error) {
		// dblock cannot see a pgxpool's limit, so it has to be told to keep a connection for renewals.
		return dblock.New(ctx, stdlib.OpenDBFromPool(pool), dblock.WithReservedConnection())
	}

	shipOrder := func(ctx context.Context, store *dblock.Store, pool *pgxpool.Pool) error {
		return store.Do(ctx, "order:42", func(ctx context.Context, lock *dblock.Lock) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if err := lock.Guard(ctx, dblockpgx.Tx(tx)); err != nil {
					return err
				}
				_, err := tx.Exec(ctx, `UPDATE orders SET state = 'shipped' WHERE id = 42`)
				return err
			})
		})
	}

	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	exampleCheck(err)
	defer pool.Close()

	store, err := openStore(ctx, pool)
	exampleCheck(err)
	defer store.Close()
	exampleCheck(shipOrder(ctx, store, pool))
}

// Tx lets a lock guard a pgx transaction. So that this example needs no server, its pgx.Tx is a stand-in on SQLite.
func ExampleTx() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dblock-example-")
	exampleCheck(err)
	defer os.RemoveAll(dir)
	db, store := exampleOpen(dir)
	defer db.Close()
	defer store.Close()
	lock, err := store.Acquire(ctx, "order:42")
	exampleCheck(err)

	tx := exampleBegin(ctx, db) // A real program calls pool.Begin(ctx).
	fmt.Println("guarded:", lock.Guard(ctx, dblockpgx.Tx(tx)) == nil)
	exampleCheck(tx.Commit(ctx))
	// Output: guarded: true
}

// Querier lets a Table change a versioned row in a pgx transaction. So that this example needs no server,
// its pgx.Tx is a stand-in on SQLite. A real program gives dialect.Postgres.
func ExampleQuerier() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dblock-example-")
	exampleCheck(err)
	defer os.RemoveAll(dir)
	db, store := exampleOpen(dir, `CREATE TABLE stock AS SELECT 7 AS id, 10 AS units, 1 AS version`)
	defer db.Close()
	defer store.Close()
	stock := dblock.Table{Dialect: dialect.SQLite, Name: "stock"}

	tx := exampleBegin(ctx, db) // A real program calls pool.Begin(ctx).
	version, err := stock.Update(ctx, dblockpgx.Querier(tx), 7, 1, map[string]any{"units": 9})
	exampleCheck(err)
	exampleCheck(tx.Commit(ctx))
	fmt.Println("the new version:", version)
	// Output: the new version: 2
}

// An exampleTx is as much of a pgx.Tx as the examples need, on top of database/sql.
type exampleTx struct {
	pgx.Tx
	sqlTx *sql.Tx
}

func exampleBegin(ctx context.Context, db *sql.DB) pgx.Tx {
	sqlTx, err := db.BeginTx(ctx, nil)
	exampleCheck(err)
	return exampleTx{sqlTx: sqlTx}
}

func (t exampleTx) Conn() *pgx.Conn                { return nil }
func (t exampleTx) Commit(context.Context) error   { return t.sqlTx.Commit() }
func (t exampleTx) Rollback(context.Context) error { return t.sqlTx.Rollback() }

func (t exampleTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	result, err := t.sqlTx.ExecContext(ctx, query, args...)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	rows, err := result.RowsAffected()
	return pgconn.NewCommandTag(fmt.Sprint("UPDATE ", rows)), err
}

// exampleOpen returns a store on a new SQLite file in dir, after it has run the given statements there.
func exampleOpen(dir string, statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, "app.db"))
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
