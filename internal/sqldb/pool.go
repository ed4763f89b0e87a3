package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// errPanicked stands for the result of a function that has not returned.
var errPanicked = errors.New("the function panicked")

// borrow runs fn on one connection. On a *sql.Conn, database/sql repeats
// nothing, so an error means what its kind says.
func (db *DB) borrow(ctx context.Context, fn func(*Session) error) error {
	s, err := db.take(ctx)
	if err != nil {
		return db.unreached(ctx, err)
	}
	err = errPanicked
	func() {
		defer func() { db.giveBack(s, err) }()
		err = fn(s)
	}()
	return db.stopAbandoned(err)
}

// WithConn runs fn on one connection, which may be the reserved one if ctx is [Urgent] or [Brief].
// fn must leave no transaction open, and must not close the connection.
func (db *DB) WithConn(ctx context.Context, fn func(*sql.Conn) error) error {
	return db.borrow(ctx, func(s *Session) error { return fn(s.conn) })
}

// take returns a session on one connection, which the caller must give back.
func (db *DB) take(ctx context.Context) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	db.waits.since.CompareAndSwap(nil, new(time.Now()))
	conn, reserved, err := db.reserve.take(ctx, priorityOf(ctx))
	if err == nil || ctx.Err() == nil {
		db.waits.since.Store(nil)
	}
	if err != nil {
		return nil, err
	}
	return &Session{db: db, ctx: ctx, conn: conn, reserved: reserved}, nil
}

// giveBack ends a session, whose work ended with lastErr.
func (db *DB) giveBack(s *Session, lastErr error) {
	if errors.As(lastErr, new(demotedError)) {
		Discard(s.conn) // after a failover, only a new connection finds the new primary
	}
	switch {
	case s.reserved:
		db.reserve.giveBack(s.conn, lastErr)
	case lastErr == nil:
		db.reserve.keepOrClose(s.conn)
	default:
		_ = s.conn.Close()
	}
}

// waits is what a DB has seen of its pool. Statistics do not show it all, since the pool may stand on another, such as pgxpool's.
type waits struct {
	// since is when a connection was first asked for, if the pool has not answered anybody since.
	since atomic.Pointer[time.Time]
	// keepsIdle is set once the pool has been seen to keep a connection that was not in use.
	keepsIdle atomic.Bool
}

// Starvation returns an error that names the pool, if that has given no connection for d although one is wanted.
func (db *DB) Starvation(d time.Duration) error {
	if since := db.waits.since.Load(); since == nil || time.Since(*since) < d {
		return nil
	}
	return errors.New(db.shortage())
}

func (db *DB) shortage() string {
	if db.free() == 0 {
		return fmt.Sprintf("the connection pool is exhausted (%[1]d of %[1]d in use)", db.pool.Stats().MaxOpenConnections)
	}
	return "the connection pool gave no connection in time"
}

// Discard closes a connection for good, so that the pool does not hand it out again.
func Discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// isPoolClosed goes by the error's text, which is all that database/sql offers.
func isPoolClosed(err error) bool { return err.Error() == "sql: database is closed" }

// unreached explains why the pool gave no connection.
func (db *DB) unreached(ctx context.Context, err error) error {
	if isPoolClosed(err) {
		return BadSetup(err)
	}
	if ctx.Err() == nil {
		return NothingWritten(db.Classify(err))
	}
	kind, cause := Unreached, db.shortage()
	if db.free() == 0 {
		kind = Starved
	}
	if priorityOf(ctx) == urgent && !db.reserve.wanted() {
		cause += ", and WithReservedConnection would keep one for renewals"
	}
	return Mark(kind, fmt.Errorf("%s: %w", cause, err))
}

// free returns how many more connections the pool could hand out.
func (db *DB) free() int {
	stats := db.pool.Stats()
	if stats.MaxOpenConnections == 0 {
		return math.MaxInt
	}
	return max(stats.MaxOpenConnections-stats.InUse, 0)
}

// hasRoom reports whether a kept statement, which cannot fall back on the reserved connection, is sure enough to get one of the pool's.
func (db *DB) hasRoom() bool {
	const margin = 2 // others may come between this look and the statement
	return db.hasIdle() && (db.free() > margin || !db.reserve.has())
}

// hasIdle reports whether the pool has a connection that is open and unused.
func (db *DB) hasIdle() bool { return db.pool.Stats().Idle > 0 }
