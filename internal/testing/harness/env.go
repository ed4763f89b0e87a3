package harness

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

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
	// A and B are stores that play two processes. They are nil until the test calls OpenStores or Use.
	A, B *dblock.Store

	log LogBuffer

	mu       sync.Mutex
	stores   []*dblock.Store
	advanced time.Duration
}

// New returns an Env on a database that the test has made itself.
func New(t *testing.T, database testdb.Database) *Env { return newEnv(t, database, testTimeLimit) }

func newEnv(t *testing.T, database testdb.Database, timeLimit time.Duration) *Env {
	ctx, cancel := context.WithTimeout(t.Context(), timeLimit)
	t.Cleanup(cancel)
	env := &Env{
		Assertions: require.New(t),
		T:          t,
		Ctx:        ctx,
		Engine:     database.Engine,
		Database:   database,
		DB:         database.Open(t),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the stores logged:\n" + env.Log())
		}
	})
	return env
}

// Assert returns assertions that let the test go on after a failure. Unlike the Env's own, they suit any goroutine.
func (e *Env) Assert() *assert.Assertions { return assert.New(e.T) }

// OnServer reports whether the engine is anything but SQLite.
func (e *Env) OnServer() bool { return e.Engine != testdb.SQLite }

// Scaled returns the size for a large load, which is n except on SQLite under the race detector.
func (e *Env) Scaled(n int) int {
	if e.OnServer() {
		return n
	}
	return n / sqliteSlowdown
}

// Use moves the test to another database, and opens A and B there.
func (e *Env) Use(database testdb.Database) {
	e.T.Helper()
	e.Database = database
	e.DB = database.Open(e.T)
	e.OpenStores()
}

// Fixture returns a new database with the stored data of a folder in the module's testdata.
// moduleRoot is the path from the test's package to the module.
func (e *Env) Fixture(moduleRoot, folder string) testdb.Database {
	e.T.Helper()
	script, err := os.ReadFile(filepath.Join(moduleRoot, "testdata", folder, e.Engine.Dialect().String()+".sql"))
	e.NoError(err)
	database := e.Engine.New(e.T)
	e.NoError(database.Script(string(script)))
	return database
}

// FixtureTime is when the rows of the fixtures were written.
var FixtureTime = time.UnixMicro(1_790_000_000_000_000).UTC()

// Exec runs a statement that has ? for each argument.
func (e *Env) Exec(query string, args ...any) {
	e.T.Helper()
	_, err := e.DB.ExecContext(e.Ctx, e.Engine.Rebind(query), args...)
	e.NoError(err)
}

// Number runs a query that returns one integer.
func (e *Env) Number(query string, args ...any) int64 {
	e.T.Helper()
	var number int64
	e.NoError(e.DB.QueryRowContext(e.Ctx, e.Engine.Rebind(query), args...).Scan(&number))
	return number
}

// CountRows returns the number of rows in a table.
func (e *Env) CountRows(table string) int {
	e.T.Helper()
	return int(e.Number("SELECT COUNT(*) FROM " + table))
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

// Log returns what the stores have logged so far.
func (e *Env) Log() string { return e.log.String() }

// Logged waits until a store has logged text.
func (e *Env) Logged(text string) {
	e.T.Helper()
	e.Until("the log says "+text, func() bool { return strings.Contains(e.Log(), text) })
}

// A LogBuffer collects text from several goroutines.
type LogBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *LogBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *LogBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
