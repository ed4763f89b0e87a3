package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// poolSize is the size of the pools that connect.Open makes. The pools that are made in other ways get the same.
const poolSize = 16

// A lab opens servers, pools and clients, and closes them in reverse order. Each part is given one that has the databases.
// A measurement whose clients must be gone before the next one starts opens them in an empty lab of its own.
type lab struct {
	databases []testdb.Database
	closers   []func()
}

func (l *lab) onClose(closer func()) { l.closers = append(l.closers, closer) }

func (l *lab) close() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
}

func (l *lab) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "dblock-bench-")
	if err != nil {
		return "", err
	}
	l.onClose(func() { _ = os.RemoveAll(dir) })
	return dir, nil
}

func (l *lab) startDatabases() error {
	for _, engine := range testdb.Engines() {
		url, err := l.startDatabase(engine)
		if err != nil {
			return err
		}
		l.databases = append(l.databases, testdb.Database{Engine: engine, URL: url})
	}
	return nil
}

// startDatabase returns the URL of an empty database.
func (l *lab) startDatabase(engine testdb.Engine) (string, error) {
	if engine == testdb.SQLite {
		dir, err := l.tempDir()
		if err != nil {
			return "", err
		}
		return "sqlite:" + dir + "/bench.db", nil
	}

	server, err := testdb.Start(engine, "")
	if err != nil {
		return "", err
	}
	l.onClose(server.Close)
	return server.URL, nil
}

// postgres returns the lab's database on Postgres, if it has one.
func (l *lab) postgres() (testdb.Database, bool) {
	for _, database := range l.databases {
		if database.Engine == testdb.Postgres {
			return database, true
		}
	}
	return testdb.Database{}, false
}

// A rowFunc measures one database, and returns the cells that follow the engine's name.
type rowFunc func(context.Context, *lab, testdb.Database) ([]string, error)

// rowPerDatabase returns a table with a row for each database. What a row opens is closed before the next row starts.
func (l *lab) rowPerDatabase(ctx context.Context, header []string, measure rowFunc) (table, error) {
	result := table{header}
	for _, database := range l.databases {
		log.Print(database.Engine)
		rowLab := &lab{}
		cells, err := measure(ctx, rowLab, database)
		rowLab.close()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", database.Engine, err)
		}
		result = append(result, append([]string{string(database.Engine)}, cells...))
	}
	return result, nil
}

// startPeerServer starts a program such as Redis, and returns its address once it accepts connections.
func (l *lab) startPeerServer(ctx context.Context, name string, argsFor func(*testdb.Process) []string) (string, error) {
	program, err := testdb.Find(nil, name)
	if err != nil {
		return "", err
	}
	process, err := testdb.NewProcess()
	if err != nil {
		return "", err
	}
	l.onClose(process.Close)

	tryToConnect := func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", process.Address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return process.Address, process.Serve(tryToConnect, program, argsFor(process)...)
}

// openPool gives every SQL contender the same settings.
func (l *lab) openPool(ctx context.Context, database testdb.Database) (*sql.DB, error) {
	db, err := connect.Open(ctx, database.URL)
	if err != nil {
		return nil, err
	}
	l.onClose(func() { _ = db.Close() })
	return db, nil
}

func (l *lab) newStore(ctx context.Context, db *sql.DB, options ...dblock.Option) (*dblock.Store, error) {
	store, err := dblock.New(ctx, db, options...)
	if err != nil {
		return nil, err
	}
	l.onClose(func() { _ = store.Close() })
	return store, nil
}

// openStore returns a store, and the new pool that it is on.
func (l *lab) openStore(ctx context.Context, database testdb.Database, options ...dblock.Option) (*dblock.Store, *sql.DB, error) {
	db, err := l.openPool(ctx, database)
	if err != nil {
		return nil, nil, err
	}
	store, err := l.newStore(ctx, db, options...)
	return store, db, err
}

// openStores returns stores that each have a pool of their own, as separate processes would.
func (l *lab) openStores(ctx context.Context, database testdb.Database, count int) ([]*dblock.Store, error) {
	var stores []*dblock.Store
	for range count {
		store, _, err := l.openStore(ctx, database)
		if err != nil {
			return nil, err
		}
		stores = append(stores, store)
	}
	return stores, nil
}

// openTappedStore returns a store, and a tap that counts its statements.
func (l *lab) openTappedStore(ctx context.Context, database testdb.Database) (*dblock.Store, *faults.Tap, error) {
	// A tap's pool is not made by connect.Open, so it needs that function's settings spelt out.
	if database.Engine == testdb.SQLite {
		database = database.
			With("_pragma", "busy_timeout(5000)").
			With("_pragma", "journal_mode(WAL)").
			With("_pragma", "synchronous(FULL)").
			With("_txlock", "immediate")
	}
	db, tap, err := faults.OpenTap(database.DSN())
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	l.onClose(func() { _ = db.Close() })

	store, err := l.newStore(ctx, db)
	return store, tap, err
}

// pgxPoolURL returns a database's URL for a peer that makes a pool of its own with pgxpool.
func pgxPoolURL(database testdb.Database) string {
	return database.With("pool_max_conns", fmt.Sprint(poolSize)).URL
}

// inTransaction runs fn and then commits, even if fn has failed. That does no harm, since any error ends the benchmark.
func inTransaction(ctx context.Context, db *sql.DB, fn func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	return errors.Join(fn(tx), tx.Commit())
}
