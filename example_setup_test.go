package dblock_test

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"sync"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

// An exampleFleet is three stores on one temporary SQLite file. Each store stands for a process.
type exampleFleet struct {
	db     *sql.DB
	stores []*dblock.Store
	dir    string
}

// exampleNewFleet creates the database, runs the given statements on it, and opens the stores.
func exampleNewFleet(statements ...string) *exampleFleet {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dblock-example-")
	exampleCheck(err)
	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, "app.db"))
	exampleCheck(err)

	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	fleet := &exampleFleet{db: db, dir: dir}
	for _, owner := range []string{"node-a", "node-b", "node-c"} {
		store, err := dblock.New(ctx, db, dblock.WithOwner(owner))
		exampleCheck(err)
		fleet.stores = append(fleet.stores, store)
	}
	return fleet
}

// Close closes the stores, and deletes the database.
func (f *exampleFleet) Close() {
	for _, store := range f.stores {
		exampleCheck(store.Close())
	}
	exampleCheck(f.db.Close())
	exampleCheck(os.RemoveAll(f.dir))
}

// concurrently makes the given number of calls at once, spread over the stores, and waits for all of them.
func (f *exampleFleet) concurrently(calls int, fn func(call int, store *dblock.Store) error) {
	var running sync.WaitGroup
	for call := range calls {
		store := f.stores[call%len(f.stores)]
		running.Go(func() { exampleCheck(fn(call, store)) })
	}
	running.Wait()
}

// queryInt runs a query that returns one integer.
func (f *exampleFleet) queryInt(query string) int {
	var result int
	exampleCheck(f.db.QueryRowContext(context.Background(), query).Scan(&result))
	return result
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
