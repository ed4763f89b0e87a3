package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/retry"
)

// Transact runs fn in a transaction, and commits unless fn fails. While other writers are in the way, it rolls back
// and runs fn again, until ctx ends. After an error, the transaction may have committed only if [Kind.InDoubt] says so.
//
// fn must return the first error that it gets, since the database may have ended the transaction by then.
// prepared lists the queries that are worth keeping prepared. Only SQLite uses that list.
func (db *DB) Transact(ctx context.Context, fn func(*Session) error, prepared ...string) error {
	if db.sqliteFile != nil {
		return db.sqliteFile.transact(ctx, fn, prepared)
	}
	return db.transactOnServer(ctx, sql.LevelDefault, fn)
}

// TransactAt is [DB.Transact] at an isolation level. SQLite has only one level, and ignores the argument.
func (db *DB) TransactAt(ctx context.Context, level sql.IsolationLevel, fn func(*Session) error) error {
	if db.sqliteFile != nil {
		return db.sqliteFile.transact(ctx, fn, nil)
	}
	return db.transactOnServer(ctx, level, fn)
}

// ReadCommitted is [DB.Transact] for tables that others write to all the time. Whatever the connection's isolation
// level, a plain read locks nothing, and sees everything that was committed before fn's first write.
func (db *DB) ReadCommitted(ctx context.Context, fn func(*Session) error) error {
	switch {
	case db.sqliteFile != nil:
		return db.sqliteFile.transact(ctx, fn, nil)

	case db.mysql.logsStatements:
		// Such a server would refuse every write at READ COMMITTED.
		return db.transactOnServer(ctx, sql.LevelRepeatableRead, fn)

	case db.Engine == MySQL:
		return db.transactOnServer(ctx, sql.LevelReadCommitted, fn)

	default:
		return db.transactOnServer(ctx, sql.LevelReadCommitted, func(s *Session) error {
			if _, err := s.tx.ExecContext(s.ctx, postgresPlanByIndex); err != nil {
				return db.Classify(err)
			}
			return fn(s)
		})
	}
}

// Read runs fn once, in a transaction that is then rolled back. fn must only read. On SQLite it keeps no writer waiting in this process.
func (db *DB) Read(ctx context.Context, fn func(*Session) error) error {
	return db.withSession(ctx, func(s *Session) error {
		tx, err := s.conn.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
		if err != nil {
			return db.Classify(err)
		}
		defer func() { _ = tx.Rollback() }()
		return fn(db.SessionIn(ctx, tx))
	})
}

// RowLocksSuffice reports whether transactions of [DB.ReadCommitted] can run side by side, kept apart only by locks on rows.
// They cannot in a MySQL cluster, whose nodes do not see each other's locks. Nor can they on a server that logs statements,
// where all of a transaction's reads have one snapshot.
func (db *DB) RowLocksSuffice() bool {
	return db.sqliteFile == nil && !db.mysql.inCluster && !db.mysql.logsStatements
}

// transactOnServer runs a transaction on Postgres or MySQL, again and again while another transaction is in its way.
func (db *DB) transactOnServer(ctx context.Context, level sql.IsolationLevel, fn func(*Session) error) error {
	backoff := retry.Backoff{Next: time.Millisecond, Max: 50 * time.Millisecond}
	for {
		err := db.withSession(ctx, func(s *Session) error {
			return s.transactOnce(fn, txOptions{level: level, explainRollback: NothingWritten})
		})
		if KindOf(err) != Busy || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// txOptions describe one attempt at a transaction.
type txOptions struct {
	level sql.IsolationLevel
	// prepared has the queries that are to run as prepared statements. A query whose
	// statement is nil is prepared for this transaction alone.
	prepared map[string]*sql.Stmt
	// explainRollback converts an error that came before the commit, when nothing can have been written.
	explainRollback func(error) error
}

// transactOnce makes one attempt at a transaction, on the session's connection.
func (s *Session) transactOnce(fn func(*Session) error, options txOptions) error {
	rolledBack := func(driverErr error) error { return options.explainRollback(s.db.Classify(driverErr)) }

	tx, end, err := s.begin(options.level)
	if err != nil {
		return rolledBack(err)
	}
	defer end()

	prepared, err := prepareInTx(s.ctx, tx, options.prepared)
	if err != nil {
		return rolledBack(err)
	}
	inTx := &Session{
		db:       s.db,
		ctx:      s.ctx,
		conn:     s.conn,
		tx:       tx,
		prepared: prepared,
	}
	if err := fn(inTx); err != nil {
		return options.explainRollback(err) // the session has classified this error already
	}

	if err := s.ctx.Err(); err != nil {
		return rolledBack(err)
	}
	err = tx.Commit()
	if errors.Is(err, sql.ErrTxDone) { // the context has ended, and database/sql has rolled the transaction back
		return rolledBack(err)
	}
	return s.classifyOutcome(err)
}

// prepareInTx returns a statement of tx's for each query. It reuses those cached statements that are not nil.
func prepareInTx(ctx context.Context, tx *sql.Tx, cached map[string]*sql.Stmt) (map[string]*sql.Stmt, error) {
	prepared := make(map[string]*sql.Stmt, len(cached))
	for query, stmt := range cached {
		if stmt != nil {
			prepared[query] = tx.StmtContext(ctx, stmt)
			continue
		}

		fresh, err := tx.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		prepared[query] = fresh
	}
	return prepared, nil
}

// begin returns a transaction, and a function that rolls the transaction back unless it has committed.
func (s *Session) begin(level sql.IsolationLevel) (tx *sql.Tx, end func(), err error) {
	options := &sql.TxOptions{Isolation: level}
	if s.onReservedConn {
		return s.beginOnReservedConn(options)
	}

	tx, err = s.conn.BeginTx(s.ctx, options)
	if err != nil {
		return nil, nil, err
	}
	return tx, func() { _ = tx.Rollback() }, nil
}

// beginOnReservedConn begins a transaction that the end of the session's context does not roll back.
//
// When a transaction's context ends, database/sql rolls it back on another goroutine. Only closing the connection waits
// for that goroutine. The reserved connection is not closed, so the rollback could hit the connection's next user.
// The session's context therefore ends only the wait to begin.
func (s *Session) beginOnReservedConn(options *sql.TxOptions) (tx *sql.Tx, end func(), err error) {
	txCtx, cancel := context.WithCancel(context.WithoutCancel(s.ctx))
	stopWatching := context.AfterFunc(s.ctx, cancel)
	tx, err = s.conn.BeginTx(txCtx, options)
	cancelled := !stopWatching()

	if err == nil && cancelled {
		Discard(s.conn) // a rollback is on its way, so nobody else may use the connection
		err = s.ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, nil, err
	}

	end = func() {
		_ = tx.Rollback()
		cancel()
	}
	return tx, end, nil
}
