// Package harness runs a test on every database engine, each time with an empty database.
package harness

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// patience is how long one test may wait for what it expects.
const patience = 90 * time.Second

// Main is the body of a TestMain. It stops the servers that the tests have started, and fails if a goroutine has leaked.
func Main(m *testing.M) {
	code := m.Run()
	testdb.StopShared()
	if code != 0 {
		os.Exit(code)
	}
	if err := goleak.Find(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// An Env is one test's database, with the assertions and helpers that most tests need.
type Env struct {
	*require.Assertions
	T *testing.T
	// Ctx ends with the test, or once the test has waited too long.
	Ctx      context.Context
	Engine   testdb.Engine
	Database testdb.Database
	// DB is a pool for the test's own statements. No store uses it unless the test says so.
	DB *sql.DB

	log logBuffer

	mu       sync.Mutex
	stores   []*dblock.Store
	advanced time.Duration
}

// Each runs test on every engine, side by side.
func Each(t *testing.T, test func(*Env)) { On(t, test, testdb.Engines()...) }

// Servers runs test on every engine but SQLite.
func Servers(t *testing.T, test func(*Env)) {
	On(t, test, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

// On runs test on those of the given engines that the environment asks for, side by side.
func On(t *testing.T, test func(*Env), engines ...testdb.Engine) {
	var wg sync.WaitGroup
	for _, engine := range engines {
		if !slices.Contains(testdb.Engines(), engine) {
			continue
		}
		wg.Go(func() {
			t.Run(string(engine), func(t *testing.T) { test(New(t, engine.New(t))) })
		})
	}
	wg.Wait()
}

// New returns an Env on a database that the test has made itself.
func New(t *testing.T, database testdb.Database) *Env {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	env := &Env{Assertions: require.New(t), T: t, Ctx: ctx, Engine: database.Engine, Database: database, DB: database.Open(t)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the stores logged:\n" + env.Log())
		}
	})
	return env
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

// Advance moves the time of records, runs, messages and sagas in every store, including later ones. Leases keep the real time.
func (e *Env) Advance(d time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.advanced += d
	for _, store := range e.stores {
		host.Of(store).Advance(d)
	}
}

// Exec runs a statement that has ? for each argument.
func (e *Env) Exec(query string, args ...any) {
	e.T.Helper()
	_, err := e.DB.ExecContext(e.Ctx, e.Engine.Rebind(query), args...)
	e.NoError(err)
}

// Number runs a query that returns one integer.
func (e *Env) Number(query string, args ...any) (n int64) {
	e.T.Helper()
	e.NoError(e.DB.QueryRowContext(e.Ctx, e.Engine.Rebind(query), args...).Scan(&n))
	return n
}

// Begin opens a transaction, which is rolled back with the test unless it has ended.
func (e *Env) Begin() *sql.Tx {
	e.T.Helper()
	tx, err := e.DB.BeginTx(e.Ctx, nil)
	e.NoError(err)
	e.T.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// Transact calls fn in a transaction, and commits unless fn fails. Any goroutine may call it.
func (e *Env) Transact(fn func(*sql.Tx) error) error {
	tx, err := e.DB.BeginTx(e.Ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Go runs fn on another goroutine, and returns a channel for its result. The test's clean-up waits for fn, after Ctx has ended.
func (e *Env) Go(fn func() error) <-chan error {
	result := make(chan error, 1)
	var wg sync.WaitGroup
	wg.Go(func() { result <- fn() })
	e.T.Cleanup(wg.Wait)
	return result
}

// Until waits for something that gives no signal.
func (e *Env) Until(what string, done func() bool) {
	e.T.Helper()
	pause := async.Backoff{Next: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for !done() {
		e.NoError(e.Ctx.Err(), "waiting until "+what)
		pause.Sleep(e.Ctx)
	}
}

// Await receives from c, unless the test runs out of time.
func Await[T any](e *Env, c <-chan T) (value T) {
	e.T.Helper()
	select {
	case value = <-c:
	case <-e.Ctx.Done():
		e.FailNow("nothing came")
	}
	return value
}

// Log returns what the stores have logged so far.
func (e *Env) Log() string { return e.log.String() }

// Logged waits until a store has logged text.
func (e *Env) Logged(text string) {
	e.T.Helper()
	e.Until("the log says "+text, func() bool { return strings.Contains(e.Log(), text) })
}

// A logBuffer collects text from several goroutines.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
