//go:build linux

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

const ttl = protocol.TTL

// A worker is what the process's goroutines share.
type worker struct {
	engine testdb.Engine
	db     *sql.DB
	store  *dblock.Store
	// box is nil unless the workloads include messages.
	box *outbox.Box
	// tap is set on SQLite, which has no network to break.
	tap *faults.Tap

	lastID atomic.Int64
	// draining is set before the drain starts its loops. Handlers and participants then no longer fail on purpose.
	draining bool
	// stopping is set once a graceful stop has begun, after which the workloads' loops are meant to return.
	stopping atomic.Bool

	// Only the main goroutine makes agents, so the seed fixes the choices of each.
	seed       uint64
	agentsMade uint64

	outputMu sync.Mutex
	output   *json.Encoder
}

func (w *worker) openStore(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()

	var err error
	if w.engine == testdb.SQLite {
		w.db, w.tap, err = faults.OpenTap(testdb.Database{Engine: w.engine, URL: url}.DSN())
	} else {
		w.db, err = connect.Open(ctx, url)
	}
	if err != nil {
		return err
	}
	w.db.SetMaxOpenConns(12)
	w.db.SetMaxIdleConns(12)

	w.store, err = dblock.New(ctx, w.db,
		dblock.WithDefaultTTL(ttl),
		dblock.WithReapInterval(2*time.Second),
		dblock.WithObserver(w.reportSagaEnd),
		dblock.WithLogger(slog.New(slog.DiscardHandler)),
	)
	if err != nil {
		_ = w.db.Close()
	}
	return err
}

// newID returns a text that no other call, in any worker, has returned.
func (w *worker) newID() string { return fmt.Sprint(os.Getpid(), ".", w.lastID.Add(1)) }

var errOnPurpose = errors.New("a failure on purpose")

// misbehaves reports true once in n calls, unless the work is being drained.
func (w *worker) misbehaves(n int) bool { return !w.draining && rand.IntN(n) == 0 }

// An appTx is a transaction of the application's.
type appTx struct {
	// ctx bounds the whole transaction.
	ctx    context.Context
	sql    *sql.Tx
	engine testdb.Engine
}

// exec runs a statement whose placeholders are question marks.
func (tx appTx) exec(query string, args ...any) error {
	_, err := tx.sql.ExecContext(tx.ctx, tx.engine.Rebind(query), args...)
	return err
}

// transact commits fn's work unless fn fails. It takes no context, so it goes on after a lock is lost, as a careless holder would.
func (w *worker) transact(fn func(appTx) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()

	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	if err := fn(appTx{ctx: ctx, sql: tx, engine: w.engine}); err != nil {
		return err
	}
	return tx.Commit()
}
