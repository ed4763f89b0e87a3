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

// withSession runs fn on one connection.
//
// On a *sql.DB, database/sql may repeat a statement by itself. On a *sql.Conn it never does, so an error means what its
// kind says.
func (db *DB) withSession(ctx context.Context, fn func(*Session) error) error {
	session, err := db.openSession(ctx)
	if err != nil {
		return db.explainNoConn(ctx, err)
	}

	err = db.runAndClose(session, fn)
	return db.killIfAbandoned(err)
}

// WithConn runs fn on one connection, which may be the reserved connection if ctx is [Urgent] or [Brief].
// fn must leave no transaction open, and must not close the connection.
func (db *DB) WithConn(ctx context.Context, fn func(*sql.Conn) error) error {
	return db.withSession(ctx, func(s *Session) error { return fn(s.conn) })
}

// openSession returns a session on one connection. The caller must call closeSession.
func (db *DB) openSession(ctx context.Context) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	db.poolHistory.waitingSince.CompareAndSwap(nil, new(time.Now()))
	conn, reserved, err := db.reserve.takeConn(ctx, priorityOf(ctx))
	poolAnswered := err == nil || ctx.Err() == nil
	if poolAnswered {
		db.poolHistory.waitingSince.Store(nil)
	}
	if err != nil {
		return nil, err
	}

	return &Session{
		db:             db,
		ctx:            ctx,
		conn:           conn,
		onReservedConn: reserved,
	}, nil
}

// errPanicked stands for the result of a function that has not returned.
var errPanicked = errors.New("the function panicked")

// runAndClose runs fn, and then closes the session even if fn panics.
func (db *DB) runAndClose(session *Session, fn func(*Session) error) error {
	err := errPanicked
	defer func() { db.closeSession(session, err) }()

	err = fn(session)
	return err
}

// closeSession gives up the connection of a session whose work ended with lastErr.
func (db *DB) closeSession(session *Session, lastErr error) {
	if errors.As(lastErr, new(wrongServerError)) {
		Discard(session.conn) // after a failover, only a new connection finds the new primary
	}

	switch {
	case session.onReservedConn:
		db.reserve.checkInAfter(session.conn, lastErr)
	case lastErr == nil:
		db.reserve.adoptOrClose(session.conn)
	default:
		_ = session.conn.Close()
	}
}

// Discard closes a connection for good, so that the pool does not hand it out again.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// poolHistory is what a DB has seen of its pool. The pool's statistics do not show
// everything, since the pool may get its connections from another pool, such as pgxpool's.
type poolHistory struct {
	// waitingSince is when a connection was first asked for, if the pool has answered nobody since then. Otherwise it is nil.
	waitingSince atomic.Pointer[time.Time]
	// keepsIdleConns is set once the pool has been seen to keep a connection that was not in use.
	keepsIdleConns atomic.Bool
}

// CheckStarvation returns an error that describes the pool, if a connection has been wanted for d and the pool has given none.
func (db *DB) CheckStarvation(d time.Duration) error {
	since := db.poolHistory.waitingSince.Load()
	if since == nil || time.Since(*since) < d {
		return nil
	}
	return errors.New(db.describeShortage())
}

// describeShortage says, for an error's text, why the pool gives no connection.
func (db *DB) describeShortage() string {
	if db.freeConns() == 0 {
		return fmt.Sprintf("the connection pool is exhausted (%[1]d of %[1]d in use)", db.pool.Stats().MaxOpenConnections)
	}
	return "the connection pool gave no connection in time"
}

// explainNoConn gives a kind and a cause to the error with which the pool gave no connection.
func (db *DB) explainNoConn(ctx context.Context, err error) error {
	if isPoolClosed(err) {
		return BadSetup(err)
	}
	if ctx.Err() == nil { // the attempt to connect has failed
		return NothingWritten(db.Classify(err))
	}

	cause := db.describeShortage()
	kind := Unreached
	if db.freeConns() == 0 {
		kind = Starved
	}
	if priorityOf(ctx) == urgent && !db.reserve.hasReservations() {
		cause += ", and WithReservedConnection would keep one for renewals"
	}
	return WithKind(kind, fmt.Errorf("%s: %w", cause, err))
}

// isPoolClosed reports whether err says that the pool has been closed. It goes by the text, which is all that
// database/sql offers.
func isPoolClosed(err error) bool { return err.Error() == "sql: database is closed" }

// freeConns returns how many more connections the pool could hand out.
func (db *DB) freeConns() int {
	stats := db.pool.Stats()
	if stats.MaxOpenConnections == 0 {
		return math.MaxInt
	}
	return max(stats.MaxOpenConnections-stats.InUse, 0)
}

// hasIdleConn reports whether the pool has a connection that is open and unused.
func (db *DB) hasIdleConn() bool { return db.pool.Stats().Idle > 0 }

// HasOneWriter reports whether an open transaction on db shuts out every other write, renewals included.
func (db *DB) HasOneWriter() bool {
	return db.sqliteFile != nil || db.pool.Stats().MaxOpenConnections == 1
}
