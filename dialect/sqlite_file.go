package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock/internal/storage"
)

// A file is a SQLite backend. This half gets its transactions through the file's single write lock.
type file struct {
	*base
	path string // empty in memory
	gate *gate

	mu       sync.Mutex
	prepared map[string]*sql.Stmt // nil once closed
}

// A gate lines up one process's writers to one file. SQLite's own busy handler
// sleeps and races, and can starve a renewal for seconds.
type gate struct {
	turn  chan struct{}
	users int
}

var gates = struct {
	sync.Mutex
	byPath map[string]*gate
}{byPath: map[string]*gate{}}

func openFile(b *base, path string) *file {
	f := &file{base: b, path: path, prepared: map[string]*sql.Stmt{}}
	gates.Lock()
	defer gates.Unlock()
	if f.gate = gates.byPath[path]; f.gate == nil || path == "" {
		f.gate = &gate{turn: make(chan struct{}, 1)}
		gates.byPath[path] = f.gate
	}
	f.gate.users++
	b.read = f.patiently
	b.write = func(ctx context.Context, fn func(*session) error) error {
		return f.transact(ctx, nil, func(s *session, _ []*sql.Stmt) error { return fn(s) })
	}
	return f
}

func (f *file) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.prepared == nil {
		return
	}
	for _, stmt := range f.prepared {
		_ = stmt.Close()
	}
	f.prepared = nil
	gates.Lock()
	defer gates.Unlock()
	if f.gate.users--; f.gate.users == 0 && gates.byPath[f.path] == f.gate {
		delete(gates.byPath, f.path)
	}
}

// patiently runs fn on a connection, again and again while the file is locked.
// The pool may have no busy timeout, and setting one is not a guest's business.
func (f *file) patiently(ctx context.Context, fn func(*session) error) error {
	pause := storage.Backoff{Next: time.Millisecond, Max: 8 * time.Millisecond}
	for {
		err := f.borrow(ctx, func(s *session) error {
			if f.path == "" {
				// A driver may drop an interrupted connection, and this one is the database.
				s.ctx = context.WithoutCancel(ctx)
			}
			return fn(s)
		})
		if storage.KindOf(err) != storage.Starved || !pause.Sleep(ctx) {
			return err
		}
	}
}

// settledError is an error whose kind is already known.
type settledError struct{ error }

func (e settledError) Unwrap() error { return e.error }

// transact runs fn in a transaction, with the templates prepared. Every fn
// begins with a write, so the transaction never has to upgrade a read lock.
func (f *file) transact(ctx context.Context, templates []string, fn func(*session, []*sql.Stmt) error) error {
	kept, err := f.prepare(ctx, templates)
	if err != nil {
		return err
	}
	return f.patiently(ctx, func(s *session) error {
		// An attempt that ctx ends before the commit has written nothing, and
		// the only thing that SQLite waits for is the file.
		waited := func(err error) error {
			if ctx.Err() == nil {
				return err
			}
			return settledError{storage.Mark(storage.Starved, fmt.Errorf("another writer has the SQLite file: %w", err))}
		}
		select {
		case f.gate.turn <- struct{}{}:
			defer func() { <-f.gate.turn }()
		case <-ctx.Done():
			return waited(ctx.Err())
		}
		tx, err := s.on.(*sqlx.Conn).BeginTxx(s.ctx, nil)
		if err != nil {
			return waited(err)
		}
		// After an error SQLite may have ended the transaction, so nothing more is run in it.
		defer func() { _ = tx.Rollback() }()
		stmts := make([]*sql.Stmt, len(templates))
		for i, stmt := range kept {
			if stmt != nil {
				stmts[i] = tx.StmtContext(s.ctx, stmt)
			} else if stmts[i], err = tx.PrepareContext(s.ctx, f.sql(templates[i])); err != nil {
				return waited(err)
			}
		}
		if err := fn(&session{base: f.base, ctx: s.ctx, on: tx}, stmts); err != nil {
			return waited(err)
		}
		if err = tx.Commit(); errors.Is(err, sql.ErrTxDone) { // ctx has had it rolled back
			return waited(err)
		}
		return err
	})
}

// prepare returns the kept statements. One that cannot be kept is nil, and is
// left to the transaction, which retries and reports errors properly.
func (f *file) prepare(ctx context.Context, templates []string) ([]*sql.Stmt, error) {
	stmts := make([]*sql.Stmt, len(templates))
	for i, template := range templates {
		f.mu.Lock()
		stmt, open := f.prepared[template], f.prepared != nil
		f.mu.Unlock()
		if stmt == nil && open {
			fresh, err := f.db.PrepareContext(ctx, f.sql(template))
			if err == nil {
				stmt = f.keep(template, fresh)
			} else if ctx.Err() != nil {
				return nil, f.unreached(ctx, err)
			}
		}
		stmts[i] = stmt
	}
	return stmts, nil
}

func (f *file) keep(template string, stmt *sql.Stmt) *sql.Stmt {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.prepared != nil && f.prepared[template] == nil {
		f.prepared[template] = stmt
	} else {
		_ = stmt.Close()
	}
	return f.prepared[template]
}
