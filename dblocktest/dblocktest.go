// Package dblocktest gives unit tests a real store on in-process SQLite, with no server.
//
// Everything is cleaned up with the test, and tests that run in parallel share nothing.
package dblocktest

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

type database struct {
	url string
	db  *sql.DB
}

var databases sync.Map // *dblock.Store to database

// New returns a store on a new, empty database. Its warnings go to the test's log.
func New(t testing.TB, opts ...dblock.Option) *dblock.Store {
	t.Helper()
	return open(t, "sqlite:"+filepath.Join(t.TempDir(), "dblock.db"), opts)
}

// Peer returns another store, with a pool of its own, on the same database as
// store. It plays another process, so it inherits no options.
func Peer(t testing.TB, store *dblock.Store, opts ...dblock.Option) *dblock.Store {
	t.Helper()
	return open(t, find(t, store).url, opts)
}

// DB returns a store's pool, for the application's own tables and guarded transactions.
func DB(t testing.TB, store *dblock.Store) *sql.DB {
	t.Helper()
	return find(t, store).db
}

// Lose makes a lock be lost, as if its lease had run out. When it returns, the
// lock's context has ended with [dblock.ErrLost], and others can acquire it.
// store is any store on the lock's database.
func Lose(t testing.TB, store *dblock.Store, lock *dblock.Lock) {
	t.Helper()
	ctx := context.Background()
	if err := store.ForceRelease(ctx, lock.Name(), lock.Fence()); err != nil {
		t.Fatalf("dblocktest: losing %q: %v", lock.Name(), err)
	}
	if err := lock.Renew(ctx); !errors.Is(err, dblock.ErrLost) {
		t.Fatalf("dblocktest: %q was not lost: %v", lock.Name(), err)
	}
}

func find(t testing.TB, store *dblock.Store) database {
	t.Helper()
	d, ok := databases.Load(store)
	if !ok {
		t.Fatal("dblocktest: the store did not come from dblocktest.New or dblocktest.Peer")
	}
	return d.(database)
}

func open(t testing.TB, url string, opts []dblock.Option) *dblock.Store {
	t.Helper()
	db, err := connect.Open(context.Background(), url)
	if err != nil {
		t.Fatalf("dblocktest: %v", err)
	}
	log := &testLog{t: t}
	t.Cleanup(func() {
		log.close()
		_ = db.Close()
	})
	store, err := dblock.New(context.Background(), db,
		append([]dblock.Option{dblock.WithLogger(slog.New(slog.NewTextHandler(log, nil)))}, opts...)...)
	if err != nil {
		t.Fatalf("dblocktest: %v", err)
	}
	databases.Store(store, database{url, db})
	t.Cleanup(func() {
		databases.Delete(store)
		if err := store.Close(); err != nil {
			t.Errorf("dblocktest: %v", err)
		}
	})
	return store
}

// A testLog drops what comes after its test, which the testing package would panic at.
type testLog struct {
	mu sync.Mutex
	t  testing.TB
}

func (l *testLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.t == nil {
		return len(line), nil
	}
	return l.t.Output().Write(line)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t = nil
}
