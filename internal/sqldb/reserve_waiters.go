package sqldb

import (
	"container/list"
	"context"
	"database/sql"
	"time"
)

// recheckAfter is how soon a statement gets the reserved connection if the pool had seemed to have room for it, but then had none.
const recheckAfter = 10 * time.Millisecond

// reserveWaiters are the statements that are waiting for the pool, and would take the reserved connection instead.
type reserveWaiters struct{ urgent, brief list.List }

type reserveWaiter struct {
	// conn is set when the waiter is lent the reserved connection. interrupt then ends its wait for the pool.
	conn      *sql.Conn
	interrupt context.CancelFunc
}

// available reports whether the reserved connection could be lent now. The caller holds the mutex.
func (r *reserve) available() bool { return r.conn != nil && !r.lent }

// needed reports whether a statement should have the reserved connection rather than one from the pool. The caller holds the mutex.
func (r *reserve) needed(p priority) bool {
	stats := r.pool.Stats()
	if p == urgent {
		return r.pins > 0 || stats.Idle == 0
	}
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// pinned reports whether urgent statements are always to use the reserved connection.
func (r *reserve) pinned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pins > 0
}

// take returns a connection from the pool or the reserved one, whichever is to be had first. It reports which it is.
func (r *reserve) take(ctx context.Context, p priority) (conn *sql.Conn, reserved bool, err error) {
	r.mu.Lock()
	if p == ordinary || r.keepers == 0 {
		r.mu.Unlock()
		conn, err = r.pool.Conn(ctx)
		return conn, false, err
	}
	waiting, interrupt := context.WithCancel(ctx)
	defer interrupt()
	me := &reserveWaiter{interrupt: interrupt}
	line := &r.waiters.brief
	if p == urgent {
		line = &r.waiters.urgent
	}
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

// dispatch lends the reserved connection to the first waiter, if that needs it. The caller holds the mutex.
func (r *reserve) dispatch() {
	line, p := &r.waiters.urgent, urgent
	if line.Len() == 0 {
		line, p = &r.waiters.brief, brief
	}
	if line.Len() == 0 || !r.available() {
		return
	}
	if !r.needed(p) {
		r.setRecheckTimer()
		return
	}
	first := line.Remove(line.Front()).(*reserveWaiter)
	first.conn = r.conn
	r.lent = true
	first.interrupt()
}

// setRecheckTimer has dispatch run again, since the pool does not say when it becomes full. The caller holds the mutex.
func (r *reserve) setRecheckTimer() {
	if r.recheckTimer != nil {
		return
	}
	r.recheckTimer = time.AfterFunc(recheckAfter, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.recheckTimer = nil
		r.dispatch()
	})
}
