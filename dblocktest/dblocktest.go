// Package dblocktest gives unit tests a real store on in-process SQLite, with no server.
//
// Everything is cleaned up with the test, and tests that run in parallel share nothing.
package dblocktest

import (
	"context"
	"database/sql"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/host"
)

// A database is one SQLite file, and the stores that are open on it.
type database struct {
	url string

	mu sync.Mutex
	// pools has each store's own pool.
	pools map[*dblock.Store]*sql.DB
	// ahead is how far Advance has moved the time.
	ahead time.Duration
}

// databases maps each *dblock.Store that this package has opened to its *database.
var databases sync.Map

// New returns a store on a new, empty database. Its warnings go to the test's log.
func New(t testing.TB, opts ...dblock.Option) *dblock.Store {
	t.Helper()
	db := &database{
		url:   "sqlite:" + filepath.Join(t.TempDir(), "dblock.db"),
		pools: map[*dblock.Store]*sql.DB{},
	}
	return db.openStore(t, opts)
}

// Peer returns another store, with a pool of its own, on the same database as
// store. It plays another process, so it inherits no options.
func Peer(t testing.TB, store *dblock.Store, opts ...dblock.Option) *dblock.Store {
	t.Helper()
	return databaseOf(t, store).openStore(t, opts)
}

// DB returns a store's pool, for the application's own tables and guarded transactions.
func DB(t testing.TB, store *dblock.Store) *sql.DB {
	t.Helper()
	db := databaseOf(t, store)
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.pools[store]
}

func databaseOf(t testing.TB, store *dblock.Store) *database {
	t.Helper()
	db, ok := databases.Load(store)
	if !ok {
		t.Fatal("dblocktest: the store did not come from dblocktest.New or dblocktest.Peer")
	}
	return db.(*database)
}

// openStore opens a pool and a store. When the test ends, the store is closed, and then the pool.
func (db *database) openStore(t testing.TB, opts []dblock.Option) *dblock.Store {
	t.Helper()
	pool, err := connect.Open(context.Background(), db.url)
	if err != nil {
		t.Fatalf("dblocktest: %v", err)
	}
	log := &testLog{t: t}
	t.Cleanup(func() {
		log.close()
		_ = pool.Close()
	})

	// The caller's options come last, so that they can replace the logger.
	logToTest := dblock.WithLogger(slog.New(slog.NewTextHandler(log, nil)))
	store, err := dblock.New(context.Background(), pool, append([]dblock.Option{logToTest}, opts...)...)
	if err != nil {
		t.Fatalf("dblocktest: %v", err)
	}
	db.add(store, pool)
	t.Cleanup(func() {
		db.remove(store)
		if err := store.Close(); err != nil {
			t.Errorf("dblocktest: %v", err)
		}
	})
	return store
}

// add registers a new store, and moves its time to where that of its peers is.
func (db *database) add(store *dblock.Store, pool *sql.DB) {
	db.mu.Lock()
	defer db.mu.Unlock()
	host.Of(store).Advance(db.ahead)
	db.pools[store] = pool
	databases.Store(store, db)
}

func (db *database) remove(store *dblock.Store) {
	db.mu.Lock()
	delete(db.pools, store)
	db.mu.Unlock()
	databases.Delete(store)
}
