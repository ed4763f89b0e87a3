package harness

import (
	"database/sql"
	"log/slog"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/faults"
)

// OpenStores opens A and B, whose owners are "a" and "b". That also creates dblock's tables.
func (e *Env) OpenStores() {
	e.T.Helper()
	e.A = e.Store(dblock.WithOwner("a"))
	e.B = e.Store(dblock.WithOwner("b"))
}

// Pool returns a new pool of at most size connections.
func (e *Env) Pool(size int) *sql.DB {
	pool := e.Database.Open(e.T)
	pool.SetMaxOpenConns(size)
	return pool
}

// Store returns a new store on a pool of its own, as another process would have.
func (e *Env) Store(opts ...dblock.Option) *dblock.Store {
	e.T.Helper()
	return e.StoreOn(e.Database.Open(e.T), opts...)
}

// Stores calls Store n times.
func (e *Env) Stores(n int, opts ...dblock.Option) []*dblock.Store {
	e.T.Helper()
	stores := make([]*dblock.Store, n)
	for i := range stores {
		stores[i] = e.Store(opts...)
	}
	return stores
}

// StoreOn returns a new store on pool. The store logs to Log, reaps only when asked, and is closed with the test.
func (e *Env) StoreOn(pool *sql.DB, opts ...dblock.Option) *dblock.Store {
	e.T.Helper()
	defaults := []dblock.Option{dblock.WithLogger(slog.New(slog.NewTextHandler(&e.log, nil))), dblock.WithReapInterval(0)}
	store, err := dblock.New(e.Ctx, pool, append(defaults, opts...)...)
	e.NoError(err)
	e.T.Cleanup(func() { _ = store.Close() }) // some tests leave the database broken

	e.mu.Lock()
	defer e.mu.Unlock()
	host.Of(store).Advance(e.advanced)
	e.stores = append(e.stores, store)
	return store
}

// TappedPool returns a new pool, with a tap that counts its statements and lets the test intercept them.
func (e *Env) TappedPool() (*sql.DB, *faults.Tap) {
	e.T.Helper()
	database := e.Database
	if e.Engine.Dialect() == dialect.MySQL {
		database = database.With("interpolateParams", "true") // or each statement would pass the tap twice
	}
	pool, tap, err := faults.OpenTap(database.DSN())
	e.NoError(err)
	pool.SetMaxIdleConns(16)
	e.T.Cleanup(func() { _ = pool.Close() })
	return pool, tap
}

// TappedStore returns a new store on a TappedPool. The tap's counts of statements and writes leave out the store's opening.
func (e *Env) TappedStore(opts ...dblock.Option) (*dblock.Store, *faults.Tap) {
	e.T.Helper()
	pool, tap := e.TappedPool()
	store := e.StoreOn(pool, opts...)
	e.T.Cleanup(func() { tap.Intercept(nil) }) // so that the store can close
	tap.Statements.Store(0)
	tap.Writes.Store(0)
	return store, tap
}

// Reap has B make one pass of the reaper, and returns how many rows it deleted.
func (e *Env) Reap() int {
	e.T.Helper()
	deleted, err := e.B.Reap(e.Ctx)
	e.NoError(err)
	return deleted
}

// Advance moves the time of records, runs, messages and sagas in every store, including later ones. Leases keep the real time.
func (e *Env) Advance(d time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.advanced += d
	AdvanceStores(d, e.stores...)
}

// AdvanceStores is Env.Advance for the given stores alone.
func AdvanceStores(d time.Duration, stores ...*dblock.Store) {
	for _, store := range stores {
		host.Of(store).Advance(d)
	}
}
