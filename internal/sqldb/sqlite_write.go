package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/retry"
)

// A SQLite file has one write lock. This file has how statements wait for it: behind the process's
// other writers in the file's writer queue, and then by retrying while another process has the lock.

// RetryWhileLocked calls op again and again while op finds a SQLite file locked, until ctx ends.
// The pool may have no busy timeout, and dblock must not change the settings of the application's connections.
func RetryWhileLocked(ctx context.Context, op func() error) error {
	backoff := retry.Backoff{Next: time.Millisecond, Max: 8 * time.Millisecond}
	for {
		err := op()
		if KindOf(err) != Starved || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// withSession runs fn on one connection, again and again while fn finds the file locked.
func (f *sqliteFile) withSession(ctx context.Context, fn func(*Session) error) error {
	attempt := func(s *Session) error {
		if f.inMemory() {
			// A driver may drop a connection that is interrupted, and this connection is the database.
			s.ctx = context.WithoutCancel(ctx)
		}
		return f.db.withFreshSchema(s.ctx, s.conn, func() error { return fn(s) })
	}
	return RetryWhileLocked(ctx, func() error { return f.db.withSession(ctx, attempt) })
}

// writePrepared implements [DB.Prepared].
//
// A single write is quicker with no transaction around it. But if such a write times out, there is no telling whether
// it was only waiting for the file. So the quick way is taken only while nobody else seems to be writing.
func (f *sqliteFile) writePrepared(ctx context.Context, fn func(*Session) error, queries []string) error {
	mayGoWithoutTx := f.lastWriteSucceeded.Load() && !f.db.reserve.isPermanent() && f.checkNotReplaced() == nil
	if !mayGoWithoutTx {
		return f.transact(ctx, fn, queries)
	}
	prepared, complete := f.db.cachedStatements(ctx, queries)
	if !complete || !f.queue.writer.TryAcquire() {
		return f.transact(ctx, fn, queries)
	}

	err := f.writeWithoutTx(ctx, fn, prepared)
	f.lastWriteSucceeded.Store(err == nil)

	// After either of these errors nothing has been written, and transact knows how to wait for the file.
	if KindOf(err) == Starved || isSQLiteUnknownName(err) {
		return f.transact(ctx, fn, queries)
	}
	return err
}

// writeWithoutTx runs fn with no transaction. The caller must be the queue's current writer, and is no longer that afterwards.
func (f *sqliteFile) writeWithoutTx(ctx context.Context, fn func(*Session) error, prepared map[string]*sql.Stmt) error {
	defer f.queue.writer.Release()

	if err := fn(&Session{db: f.db, ctx: ctx, prepared: prepared}); err != nil {
		return err
	}
	return f.db.MakeCommitDurable()
}

// transact implements [DB.Transact]. fn does best to begin with a write, since it may be run again if it has to upgrade
// a read lock.
func (f *sqliteFile) transact(ctx context.Context, fn func(*Session) error, queries []string) (err error) {
	defer func() { f.lastWriteSucceeded.Store(err == nil && !f.inMemory()) }()

	if err := f.checkNotReplaced(); err != nil {
		return err
	}
	prepared, _ := f.db.cachedStatements(ctx, queries) // the transaction prepares those that are missing

	if err := f.awaitExhaustedPool(ctx); err != nil {
		return err
	}
	// Every writer gets to the front of the queue before it takes a connection, or two writers could deadlock.
	if err := f.queue.enter(ctx); err != nil {
		return explainSQLiteWait(ctx, err)
	}
	defer f.queue.writer.Release()

	options := txOptions{
		prepared:        prepared,
		explainRollback: func(err error) error { return explainSQLiteWait(ctx, err) },
	}
	// Renewals wait for the current writer, which therefore must not wait for the pool. It may as well use the reserved
	// connection.
	if err := f.withSession(Urgent(ctx), func(s *Session) error { return s.transactOnce(fn, options) }); err != nil {
		return err
	}
	return f.db.MakeCommitDurable()
}

// awaitExhaustedPool waits until the pool gives a connection, if it has none to give now. A writer does
// that before it joins the writer queue, where its wait would hold up the writers of other pools.
func (f *sqliteFile) awaitExhaustedPool(ctx context.Context) error {
	if f.db.freeConns() > 0 || f.db.reserve.hasConn() {
		return nil
	}
	return f.db.withSession(ctx, func(*Session) error { return nil })
}

// explainSQLiteWait converts an error that came before a commit, when nothing has been written.
// If ctx has ended, the transaction ran out of time, and the only thing that SQLite waits for is the file.
func explainSQLiteWait(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return WithKind(Starved, fmt.Errorf("another writer has the SQLite file: %w", err))
}
