package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// Transact runs fn in a transaction, and commits unless fn fails. While other
// writers are in the way it rolls back and runs fn again, until ctx ends. Only
// an error whose kind is in doubt may have committed.
//
// fn must return the first error that it gets, since the database may have
// ended the transaction by then. prepared lists queries that are worth keeping prepared.
func (db *DB) Transact(ctx context.Context, fn func(*Session) error, prepared ...string) error {
	if db.file != nil {
		return db.file.transact(ctx, fn, prepared)
	}
	return db.transactAt(ctx, sql.LevelDefault, fn)
}

// TransactAt is Transact at an isolation level. SQLite has only one.
func (db *DB) TransactAt(ctx context.Context, level sql.IsolationLevel, fn func(*Session) error) error {
	if db.file != nil {
		return db.file.transact(ctx, fn, nil)
	}
	return db.transactAt(ctx, level, fn)
}

// pgByIndex has a transaction's statements planned as if every table were large, since a plan that is cached while one
// is small outlives that. It also bounds how long a host that freezes can keep the transaction's rows locked.
const pgByIndex = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true),
	set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', '10s', true)`

// ReadCommitted is Transact for tables that others write to all the while. Whatever the session's
// isolation level, a plain read locks nothing, and sees all that was committed before fn's first write.
func (db *DB) ReadCommitted(ctx context.Context, fn func(*Session) error) error {
	switch {
	case db.file != nil:
		return db.file.transact(ctx, fn, nil)
	case db.mysql.logsStatements: // it would refuse every write at the lower level
		return db.transactAt(ctx, sql.LevelRepeatableRead, fn)
	case db.Engine == MySQL:
		return db.transactAt(ctx, sql.LevelReadCommitted, fn)
	}
	return db.transactAt(ctx, sql.LevelReadCommitted, func(s *Session) error {
		if _, err := s.tx.ExecContext(s.ctx, pgByIndex); err != nil {
			return db.Classify(err)
		}
		return fn(s)
	})
}

func (db *DB) transactAt(ctx context.Context, level sql.IsolationLevel, fn func(*Session) error) error {
	for pause := (async.Backoff{Next: time.Millisecond, Max: 50 * time.Millisecond}); ; {
		err := db.borrow(ctx, func(s *Session) error {
			s.level = level
			return s.transact(fn, nil, NothingWritten)
		})
		if KindOf(err) != Busy || !pause.Sleep(ctx) {
			return err
		}
	}
}

// transact makes one attempt, on the session's connection. A query whose statement
// is nil is prepared for this transaction alone. rolledBack words an error that came before the commit.
func (s *Session) transact(fn func(*Session) error, prepared map[string]*sql.Stmt, rolledBack func(error) error) error {
	tx, end, err := s.begin()
	if err != nil {
		return rolledBack(s.db.Classify(err))
	}
	defer end()
	inner := &Session{db: s.db, ctx: s.ctx, conn: s.conn, tx: tx, prepared: make(map[string]*sql.Stmt, len(prepared))}
	for query, stmt := range prepared {
		if stmt != nil {
			inner.prepared[query] = tx.StmtContext(s.ctx, stmt)
		} else if inner.prepared[query], err = tx.PrepareContext(s.ctx, query); err != nil {
			return rolledBack(s.db.Classify(err))
		}
	}
	if err := fn(inner); err != nil {
		return rolledBack(err)
	}
	if err := s.ctx.Err(); err != nil {
		return rolledBack(s.db.Classify(err))
	}
	if err = tx.Commit(); errors.Is(err, sql.ErrTxDone) { // the context has had it rolled back
		return rolledBack(s.db.Classify(err))
	}
	return s.outcome(err)
}

// begin returns a transaction, and a function that rolls it back unless it has committed.
func (s *Session) begin() (tx *sql.Tx, end func(), err error) {
	if !s.reserved {
		tx, err = s.conn.BeginTx(s.ctx, &sql.TxOptions{Isolation: s.level})
		return tx, func() { _ = tx.Rollback() }, err
	}
	// When a transaction's context ends, it is rolled back on another goroutine. Only closing the connection waits for
	// that, and the reserved one is not closed, so the rollback could hit its next user. So the context ends only the wait to begin.
	own, cancel := context.WithCancel(context.WithoutCancel(s.ctx))
	unhook := context.AfterFunc(s.ctx, cancel)
	if tx, err = s.conn.BeginTx(own, &sql.TxOptions{Isolation: s.level}); !unhook() && err == nil {
		Discard(s.conn)
		err = s.ctx.Err()
	}
	if err != nil {
		cancel()
	}
	return tx, func() {
		_ = tx.Rollback()
		cancel()
	}, err
}
