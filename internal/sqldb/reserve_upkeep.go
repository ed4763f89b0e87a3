package sqldb

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/retry"
)

// This file keeps a working connection in the reserve. It refills an empty reserve, and pings a full one.

const (
	// pingInterval is how often the reserved connection is pinged, so that no server or firewall drops it as idle.
	pingInterval = 10 * time.Second
	// idleConnTimeout bounds the wait for a connection that was idle in the pool a moment ago.
	idleConnTimeout = 250 * time.Millisecond
)

// fill asks the pool for a connection to reserve, and reports whether the pool gave one in time.
func (r *reserve) fill(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	conn, err := r.pool.Conn(ctx)
	if err != nil {
		return false
	}
	r.adoptOrClose(conn)
	return true
}

// startRefill has one goroutine ask the pool for a connection, for as long as the reserve lacks one.
func (r *reserve) startRefill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.startRefillLocked()
}

func (r *reserve) startRefillLocked() {
	if r.refilling || !r.lacksConnLocked() {
		return
	}
	r.refilling = true
	r.background.Go(r.refill)
}

func (r *reserve) refill() {
	backoff := retry.Backoff{Next: 20 * time.Millisecond, Max: time.Second}
	for r.continueRefill() {
		if !r.fill(r.lifetime, Timeout) {
			backoff.Sleep(r.lifetime)
		}
	}
}

// continueRefill reports whether the reserve still lacks a connection. If not, it records under the
// same hold of the mutex that the refill has ended, so that the next loss of the connection starts another.
func (r *reserve) continueRefill() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refilling = r.lacksConnLocked()
	return r.refilling
}

// replaceCheckedOutLocked forgets the connection that is checked out, and gets another if one is wanted.
func (r *reserve) replaceCheckedOutLocked() {
	r.conn = nil
	r.checkedOut = false
	r.startRefillLocked()
}

// schedulePingLocked schedules a ping unless one is scheduled. It does not reset the
// timer, since a lone caller fills and empties the reserve with every lock that it takes.
func (r *reserve) schedulePingLocked() {
	if r.pingTimer == nil {
		r.pingTimer = time.AfterFunc(pingInterval, r.ping)
	}
}

// ping checks the reserved connection, unless a statement is using it.
func (r *reserve) ping() {
	conn := r.checkOutForPing()
	if conn == nil {
		return
	}
	defer r.background.Done()

	conn = r.rotate(conn)
	r.checkIn(conn, r.probe(conn, Timeout))
}

// checkOutForPing schedules the next ping, and checks out the reserved connection if that is idle.
// If it returns a connection, it has also counted the caller among the background tasks.
func (r *reserve) checkOutForPing() *sql.Conn {
	r.mu.Lock()
	defer r.mu.Unlock()

	r.pingTimer = nil
	if r.conn == nil || r.lifetime.Err() != nil {
		return nil
	}
	r.schedulePingLocked()

	if !r.checkedOut {
		r.background.Add()
		return r.checkOutLocked()
	}
	// Some drivers cannot give up on a connection that hangs, so the connection would never be checked in.
	if time.Since(r.checkedOutAt) > Timeout+HungDriverWait {
		r.replaceCheckedOutLocked()
	}
	return nil
}

// rotate swaps the connection that is checked out for an idle one of the pool's, if there is one, and returns the one
// now reserved.
//
// An application moves to a new server by means of ConnMaxLifetime, and that limit applies to a connection only in the pool.
func (r *reserve) rotate(old *sql.Conn) *sql.Conn {
	if r.pool.Stats().Idle == 0 {
		return old
	}

	ctx, cancel := context.WithTimeout(r.lifetime, idleConnTimeout)
	defer cancel()
	fresh, err := r.pool.Conn(ctx)
	if err != nil {
		return old
	}

	r.mu.Lock()
	r.conn = fresh
	r.mu.Unlock()

	_ = old.Close()
	return fresh
}

// probe pings a connection, which is healthy if it answers in time.
func (r *reserve) probe(conn *sql.Conn, timeout time.Duration) connHealth {
	ctx, cancel := context.WithTimeout(r.lifetime, timeout)
	defer cancel()

	if err := conn.PingContext(ctx); err != nil {
		return broken
	}
	return healthy
}
