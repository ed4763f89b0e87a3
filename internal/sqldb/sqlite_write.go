package sqldb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// A file gets a SQLite database's writes through its single write lock.
type file struct {
	db   *DB
	path string // empty in memory
	// identity tells the file from another at the same path. It is nil if the path is not the system's.
	identity os.FileInfo
	gate     *gate
	// folderToSync is set if a commit is durable only once that folder has been synced.
	folderToSync string
	// calm is set while lone writes go through with no transaction around them.
	calm atomic.Bool
}

func openFile(db *DB, path string) *file {
	f := &file{db: db, path: path}
	if path == "" {
		f.gate = newGate()
		return f
	}
	f.gate = gates.join(path, newGate)
	// Opening it would not do: closing any descriptor drops the process's locks on a file.
	f.identity, _ = os.Stat(path)
	return f
}

func (f *file) close() {
	if f.path != "" {
		gates.leave(f.path)
	}
}

// SameFile reports whether both are the one SQLite file.
func (db *DB) SameFile(other *DB) bool {
	return db.file != nil && other.file != nil && db.file.identity != nil && os.SameFile(db.file.identity, other.file.identity)
}

// ErrReplaced means that what was stored is gone: other processes now see another file, or none.
var ErrReplaced = BadSetup(errors.New("the SQLite file has been deleted or replaced since the store was opened"))

// check must pass before each write. A connection that is open goes on working with the old file, unseen by anybody.
func (f *file) check() error {
	if f.identity == nil {
		return nil
	}
	if now, err := os.Stat(f.path); errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(f.identity, now) {
		return ErrReplaced
	}
	return nil
}

// WhileLocked calls op again and again while a SQLite file is locked.
// The pool may have no busy timeout, and setting one is not a guest's business.
func WhileLocked(ctx context.Context, op func() error) error {
	pause := async.Backoff{Next: time.Millisecond, Max: 8 * time.Millisecond}
	for {
		if err := op(); KindOf(err) != Starved || !pause.Sleep(ctx) {
			return err
		}
	}
}

// patiently runs fn on a connection, once the file lets it.
func (f *file) patiently(ctx context.Context, fn func(*Session) error) error {
	return WhileLocked(ctx, func() error {
		return f.db.borrow(ctx, func(s *Session) error {
			if f.path == "" {
				// A driver may drop an interrupted connection, and this one is the database.
				s.ctx = context.WithoutCancel(ctx)
			}
			return f.db.withFreshSchema(s.ctx, s.conn, func() error { return fn(s) })
		})
	})
}

// writeAlone is DB.Prepared. A lone write is quicker with no transaction, but if
// it times out there is no telling whether it was only waiting for the file. So
// that way is taken only while the file is calm.
func (f *file) writeAlone(ctx context.Context, fn func(*Session) error, queries []string) error {
	if f.calm.Load() && !f.db.reserve.pinned() && f.check() == nil {
		if prepared, all := f.db.prepare(ctx, queries); all && f.gate.writers.TryEnter() {
			err := func() error {
				defer f.gate.writers.Leave()
				if err := fn(&Session{db: f.db, ctx: ctx, prepared: prepared}); err != nil {
					return err
				}
				return f.db.MakeCommitDurable()
			}()
			if f.calm.Store(err == nil); KindOf(err) != Starved && !namesUnknown(err) {
				return err
			}
		}
	}
	return f.transact(ctx, fn, queries)
}

// transact is DB.Transact. fn does best to begin with a write: one that has to upgrade a read lock may be run again.
func (f *file) transact(ctx context.Context, fn func(*Session) error, queries []string) (err error) {
	defer func() { f.calm.Store(err == nil && f.path != "") }()
	if err := f.check(); err != nil {
		return err
	}
	prepared, _ := f.db.prepare(ctx, queries)
	// An attempt that ctx ends before the commit has written nothing, and
	// the only thing that SQLite waits for is the file.
	waited := func(err error) error {
		if ctx.Err() == nil {
			return err
		}
		return Mark(Starved, fmt.Errorf("another writer has the SQLite file: %w", err))
	}
	// Every writer takes the gate before its connection, or two could deadlock. But
	// one whose pool is exhausted waits for that outside, so as not to hold up other pools.
	if f.db.free() == 0 && !f.db.reserve.has() {
		if err := f.db.borrow(ctx, func(*Session) error { return nil }); err != nil {
			return err
		}
	}
	if err := f.gate.enter(ctx); err != nil {
		return waited(err)
	}
	defer f.gate.writers.Leave()
	// Renewals wait for whoever is inside the gate, so it may as well have their connection, and must not wait for the pool.
	if err := f.patiently(Urgent(ctx), func(s *Session) error { return s.transact(fn, prepared, waited) }); err != nil {
		return err
	}
	return f.db.MakeCommitDurable()
}
