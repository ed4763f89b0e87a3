package sqldb

import (
	"container/list"
	"context"
	"database/sql"
	"time"
)

// This file decides whether a statement gets one of the pool's connections or the reserved one.

// If the pool seems to have room, a statement waits this long for the pool alone before it asks for the reserved
// connection too. The wait is bounded because another caller may have taken that room first.
const (
	urgentPoolWait = 20 * time.Millisecond
	// briefPoolWait gives the pool the time to open a connection.
	briefPoolWait = time.Second
)

// reserveWaiters are the statements that are waiting for the pool, and would take the reserved connection instead.
// Each list has elements of the type *reserveWaiter, in their order of arrival.
type reserveWaiters struct{ urgent, brief list.List }

type reserveWaiter struct {
	// conn is set when the reserved connection has been checked out for the waiter.
	conn *sql.Conn
	// stopWaiting ends the waiter's wait for the pool.
	stopWaiting context.CancelFunc
}

// takeConn returns one of the pool's connections, or else the reserved one. It reports which of the two it returns.
func (r *reserve) takeConn(ctx context.Context, p priority) (conn *sql.Conn, reserved bool, err error) {
	if p == ordinary || !r.hasReservations() {
		conn, err = r.pool.Conn(ctx)
		return conn, false, err
	}

	wait := r.poolOnlyWait(p)
	if wait > 0 {
		waitCtx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()

		conn, err = r.pool.Conn(waitCtx)
		waitRanOut := err != nil && waitCtx.Err() != nil && ctx.Err() == nil
		if !waitRanOut {
			return conn, false, err
		}
	}
	return r.takeFirstAvailable(ctx, p)
}

// poolOnlyWait returns how long a statement should wait for the pool alone. That is 0 if the pool has no room for the statement.
func (r *reserve) poolOnlyWait(p priority) time.Duration {
	stats := r.pool.Stats()
	full := stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
	switch {
	case p == brief && !full:
		return briefPoolWait
	case p == urgent && stats.Idle > 0 && !r.isPermanent():
		return urgentPoolWait
	default:
		return 0
	}
}

// takeFirstAvailable waits for the pool and for the reserved connection at once.
func (r *reserve) takeFirstAvailable(ctx context.Context, p priority) (conn *sql.Conn, reserved bool, err error) {
	waitCtx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()

	waiter := &reserveWaiter{stopWaiting: stopWaiting}
	waiters := &r.waiters.brief
	if p == urgent {
		waiters = &r.waiters.urgent
	}
	r.mu.Lock()
	element := waiters.PushBack(waiter)
	r.serveWaiterLocked()
	r.mu.Unlock()

	// If the waiter has been served already, this call only finds out whether the pool has been closed.
	conn, err = r.pool.Conn(waitCtx)

	r.mu.Lock()
	waiters.Remove(element) // this does nothing if the waiter has been served
	r.mu.Unlock()

	// The waiter is off the list, so waiter.conn can no longer change.
	switch {
	case waiter.conn == nil:
		return conn, false, err
	case err == nil || isPoolClosed(err):
		// The pool has answered too, and its answer takes precedence.
		r.checkIn(waiter.conn, healthy)
		return conn, false, err
	default:
		return waiter.conn, true, nil
	}
}

// serveWaiterLocked checks out the reserved connection for the first waiter, if the connection is idle. Urgent waiters go first.
func (r *reserve) serveWaiterLocked() {
	waiters := &r.waiters.urgent
	if waiters.Len() == 0 {
		waiters = &r.waiters.brief
	}
	if waiters.Len() == 0 || r.conn == nil || r.checkedOut {
		return
	}

	first := waiters.Remove(waiters.Front()).(*reserveWaiter)
	first.conn = r.checkOutLocked()
	first.stopWaiting()
}
