package sqldb

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

const (
	// minPoolToReserve is the smallest pool that can spare a connection without being asked to.
	minPoolToReserve = 4
	// keepAlive is how often the reserved connection is pinged, so that no server or firewall drops it as idle.
	keepAlive = 10 * time.Second
	// idleGrab bounds the taking of a connection that was idle a moment ago.
	idleGrab = 250 * time.Millisecond
)

// A reserve is one connection that is kept out of a pool for as long as anybody wants it kept. Statements
// that are [Urgent] or [Brief] use it when the application has filled the pool: see reserve_waiters.go.
type reserve struct {
	pool *sql.DB
	// open ends when the pool's last DB is closed. background counts the goroutines that end with it.
	open       context.Context
	stop       context.CancelFunc
	background async.Tasks

	mu sync.Mutex
	// keepers counts those who want a connection kept, and pins those of them who asked for that by name.
	keepers, pins int
	// conn is nil while there is none. It is lent while a statement or a ping has it.
	conn      *sql.Conn
	lent      bool
	lentAt    time.Time
	refilling bool
	waiters   reserveWaiters
	// pingTimer is nil unless it is set.
	pingTimer *time.Timer
}

func newReserve(pool *sql.DB) *reserve {
	r := &reserve{pool: pool}
	r.open, r.stop = context.WithCancel(context.Background())
	return r
}

// Keep has one connection kept aside until release is called, if the pool is bounded and can spare one.
// However many callers and DBs share the pool, they keep the same one.
//
// Keep does not wait for a pool that is full. The next connection that any of dblock's statements gives back is kept instead.
func (db *DB) Keep(ctx context.Context) (release func()) {
	stats := db.pool.Stats()
	if db.keepsNone || stats.MaxOpenConnections < minPoolToReserve {
		return func() {}
	}
	r := db.reserve
	if has := r.addKeeper(); has {
		return sync.OnceFunc(r.removeKeeper)
	}
	if stats.Idle == 0 || !r.fill(ctx, idleGrab) {
		r.mu.Lock()
		r.startRefill()
		r.mu.Unlock()
	}
	return sync.OnceFunc(r.removeKeeper)
}

// KeepNone makes Keep do nothing. It must be called before db is shared.
func (db *DB) KeepNone() { db.keepsNone = true }

// Pin keeps a connection until Close, in any pool of two or more, and has urgent statements always use it. That also
// serves a pool that stands on another, whose limit cannot be seen. It must be called before db is shared.
func (db *DB) Pin(ctx context.Context) error {
	if db.pool.Stats().MaxOpenConnections == 1 {
		return errs.Invalid("a pool of one connection has none to reserve")
	}
	r := db.reserve
	r.mu.Lock()
	r.pins++
	r.mu.Unlock()
	db.pinned = true
	if has := r.addKeeper(); has {
		return nil
	}
	conn, err := db.pool.Conn(ctx)
	if err == nil {
		r.keepOrClose(conn)
	}
	return err
}

func (r *reserve) unpin() {
	r.mu.Lock()
	r.pins--
	r.mu.Unlock()
	r.removeKeeper()
}

// addKeeper reports whether the reserve already has its connection.
func (r *reserve) addKeeper() (has bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepers++
	return r.conn != nil
}

func (r *reserve) removeKeeper() {
	r.mu.Lock()
	r.keepers--
	var unwanted *sql.Conn
	if r.keepers == 0 && !r.lent {
		unwanted, r.conn = r.conn, nil
	}
	r.mu.Unlock()
	if unwanted != nil {
		_ = unwanted.Close()
	}
}

// has reports whether there is a reserved connection now.
func (r *reserve) has() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conn != nil
}

// available reports whether the reserved connection could be lent now. The caller holds the mutex.
func (r *reserve) available() bool { return r.conn != nil && !r.lent }

// lend hands the reserved connection out, until putBack. The caller holds the mutex.
func (r *reserve) lend() *sql.Conn {
	r.lent = true
	r.lentAt = time.Now()
	return r.conn
}

// lacking reports whether a connection is wanted and there is none. The caller holds the mutex.
func (r *reserve) lacking() bool { return r.keepers > 0 && r.conn == nil && r.open.Err() == nil }

// keepOrClose takes a connection that is in good order. It becomes the reserved one if that is lacking, and otherwise goes back to the pool.
func (r *reserve) keepOrClose(conn *sql.Conn) {
	r.mu.Lock()
	keep := r.lacking()
	if keep {
		r.conn = conn
		r.setPingTimer()
		r.dispatch()
	}
	r.mu.Unlock()
	if !keep {
		_ = conn.Close()
	}
}

// fill asks the pool for a connection to keep, and reports whether it gave one in time.
func (r *reserve) fill(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := r.pool.Conn(ctx)
	if err == nil {
		r.keepOrClose(conn)
	}
	return err == nil
}

// startRefill has a goroutine ask the pool for as long as a connection is lacking. The caller holds the mutex.
func (r *reserve) startRefill() {
	if r.refilling || !r.lacking() {
		return
	}
	r.refilling = true
	r.background.Go(func() {
		pause := async.Backoff{Next: 20 * time.Millisecond, Max: time.Second}
		for r.goOnRefilling() {
			if !r.fill(r.open, Timeout) {
				pause.Sleep(r.open)
			}
		}
	})
}

func (r *reserve) goOnRefilling() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refilling = r.lacking()
	return r.refilling
}

// giveBack takes the reserved connection back, after a use that ended with lastErr. Given to a
// busy pool the connection would be hard to get again, so an error alone does not condemn it.
func (r *reserve) giveBack(conn *sql.Conn, lastErr error) {
	broken := lastErr != nil && !r.answers(conn, Straggle)
	r.putBack(conn, broken)
}

func (r *reserve) answers(conn *sql.Conn, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(r.open, patience)
	defer cancel()
	return conn.PingContext(ctx) == nil
}

// putBack ends a loan. A connection that is to go is handed to the pool, which drops it if it is broken or too old.
func (r *reserve) putBack(conn *sql.Conn, replace bool) {
	r.mu.Lock()
	ours := conn == r.conn // it is not if ping has written it off
	wanted := r.keepers > 0 && r.open.Err() == nil
	keep := ours && wanted && !replace
	if keep {
		r.lent = false
		r.dispatch()
	} else if ours {
		r.writeOff()
	}
	r.mu.Unlock()
	if !keep {
		_ = conn.Close()
	}
}

// writeOff forgets the connection that is lent, and gets another if one is wanted. The caller holds the mutex.
func (r *reserve) writeOff() {
	r.conn = nil
	r.lent = false
	r.startRefill()
}

// setPingTimer leaves a timer that is set as it is, since a lone caller fills and empties the reserve with every lock.
// The caller holds the mutex.
func (r *reserve) setPingTimer() {
	if r.pingTimer == nil {
		r.pingTimer = time.AfterFunc(keepAlive, r.ping)
	}
}

// ping checks the reserved connection, unless it is in use.
func (r *reserve) ping() {
	conn := r.lendForPing()
	if conn == nil {
		return
	}
	defer r.background.Done()
	conn = r.exchange(conn)
	r.putBack(conn, !r.answers(conn, Timeout))
}

// lendForPing sets the timer again, and returns the reserved connection if that is free. The caller is then one of the background tasks.
func (r *reserve) lendForPing() *sql.Conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pingTimer = nil
	if r.conn == nil || r.open.Err() != nil {
		return nil
	}
	r.setPingTimer()
	if !r.lent {
		r.background.Add()
		return r.lend()
	}
	// Some drivers cannot give up on a connection that hangs, and would never hand it back.
	if time.Since(r.lentAt) > Timeout+Straggle {
		r.writeOff()
	}
	return nil
}

// exchange swaps the lent connection for an idle one of the pool's, if there is one. Only in
// the pool does a connection meet its ConnMaxLifetime, by which the application moves to a new server.
func (r *reserve) exchange(old *sql.Conn) *sql.Conn {
	if r.pool.Stats().Idle == 0 {
		return old
	}
	ctx, cancel := context.WithTimeout(r.open, idleGrab)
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

// close ends the reserve, whoever still wants it. A connection that is lent goes back to the pool when its statement ends.
func (r *reserve) close() {
	r.mu.Lock()
	r.stop()
	if r.pingTimer != nil {
		r.pingTimer.Stop()
	}
	var idle *sql.Conn
	if !r.lent {
		idle, r.conn = r.conn, nil
	}
	r.mu.Unlock()
	if idle != nil {
		_ = idle.Close()
	}
	select {
	case <-r.background.Idle():
	case <-time.After(Straggle):
	}
}
