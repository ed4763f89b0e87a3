package sqldb

import (
	"container/list"
	"context"
	"database/sql"
	"time"
)

// These are how long a statement waits for a pool that had room for it, before it asks for the reserved connection too.
// Another caller may have taken that room first. A brief statement leaves the pool the time to open a connection.
const urgentPatience, briefPatience = 20 * time.Millisecond, time.Second

// reserveWaiters are the statements that are waiting for the pool, and would take the reserved connection instead.
type reserveWaiters struct{ urgent, brief list.List }

type reserveWaiter struct {
	// conn is set when the waiter is lent the reserved connection. interrupt then ends its wait for the pool.
	conn      *sql.Conn
	interrupt context.CancelFunc
}

// pinned reports whether urgent statements are always to use the reserved connection.
func (r *reserve) pinned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pins > 0
}

func (r *reserve) wanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keepers > 0
}

// poolPatience returns how long a statement should wait for the pool alone. It is 0 if the pool has no room for the statement.
func (r *reserve) poolPatience(p priority) time.Duration {
	stats := r.pool.Stats()
	full := stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
	switch {
	case p == brief && !full:
		return briefPatience
	case p == urgent && stats.Idle > 0 && !r.pinned():
		return urgentPatience
	}
	return 0
}

// take returns a connection from the pool, or else the reserved one. It reports which it is.
func (r *reserve) take(ctx context.Context, p priority) (conn *sql.Conn, reserved bool, err error) {
	if p == ordinary || !r.wanted() {
		conn, err = r.pool.Conn(ctx)
		return conn, false, err
	}
	if patience := r.poolPatience(p); patience > 0 {
		bounded, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		conn, err = r.pool.Conn(bounded)
		if err == nil || bounded.Err() == nil || ctx.Err() != nil {
			return conn, false, err
		}
	}
	return r.takeWhicheverComes(ctx, p)
}

// takeWhicheverComes waits for the pool and for the reserved connection at once.
func (r *reserve) takeWhicheverComes(ctx context.Context, p priority) (conn *sql.Conn, reserved bool, err error) {
	waiting, interrupt := context.WithCancel(ctx)
	defer interrupt()
	me := &reserveWaiter{interrupt: interrupt}
	line := &r.waiters.brief
	if p == urgent {
		line = &r.waiters.urgent
	}
	r.mu.Lock()
	place := line.PushBack(me)
	r.dispatch()
	r.mu.Unlock()

	// If the reserved connection has been lent already, this only finds out whether the pool has been closed.
	conn, err = r.pool.Conn(waiting)

	r.mu.Lock()
	line.Remove(place) // this does nothing if dispatch has
	r.mu.Unlock()
	switch {
	case me.conn == nil:
		return conn, false, err
	case err == nil || isPoolClosed(err):
		r.putBack(me.conn, false)
		return conn, false, err
	}
	return me.conn, true, nil
}

// dispatch lends the reserved connection to the first waiter, if it is free. The caller holds the mutex.
func (r *reserve) dispatch() {
	line := &r.waiters.urgent
	if line.Len() == 0 {
		line = &r.waiters.brief
	}
	if line.Len() == 0 || !r.available() {
		return
	}
	first := line.Remove(line.Front()).(*reserveWaiter)
	first.conn = r.lend()
	first.interrupt()
}
