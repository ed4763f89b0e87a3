package sqldb

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// minPoolToReserve is the size of the smallest pool from which a connection is reserved without the user's asking.
const minPoolToReserve = 4

// ReserveConn has one connection reserved until release is called, if the pool is bounded and can spare one.
// However many callers and DBs share the pool, they reserve the same connection.
//
// The call does not wait for a pool that is full. The next connection that any of dblock's statements gives up is
// reserved instead.
func (db *DB) ReserveConn(ctx context.Context) (release func()) {
	stats := db.pool.Stats()
	if db.neverReserves || stats.MaxOpenConnections < minPoolToReserve {
		return func() {}
	}

	hasConn := db.reserve.addReservation()
	if !hasConn && stats.Idle > 0 {
		hasConn = db.reserve.fill(ctx, idleConnTimeout)
	}
	if !hasConn {
		db.reserve.startRefill()
	}
	return sync.OnceFunc(db.reserve.removeReservation)
}

// ReserveConnUntilClose reserves a connection until Close, in any pool of two or more, and has urgent statements always use that connection.
// This also serves a pool that gets its connections from another pool, whose limit cannot be seen.
// It must be called before db is shared.
func (db *DB) ReserveConnUntilClose(ctx context.Context) error {
	if db.pool.Stats().MaxOpenConnections == 1 {
		return errs.Invalid("a pool of one connection has none to reserve")
	}

	db.reservedUntilClose = true
	hasConn := db.reserve.addPermanentReservation()
	if hasConn {
		return nil
	}

	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	db.reserve.adoptOrClose(conn)
	return nil
}

// NeverReserveConn makes [DB.ReserveConn] do nothing. It must be called before db is shared.
func (db *DB) NeverReserveConn() { db.neverReserves = true }

// CopyReservePolicy makes [DB.ReserveConn] do nothing on db if it does nothing on model. It must be called before db is shared.
func (db *DB) CopyReservePolicy(model *DB) { db.neverReserves = model.neverReserves }

// A reserve keeps one connection out of a pool for as long as anybody has a reservation. Statements that are [Urgent]
// or [Brief] use that connection when the application has filled the pool.
//
// The reserve is empty, or its connection is idle, or its connection is checked out by one statement or one ping.
// reserve_wait.go has how statements get the connection, and reserve_upkeep.go how the connection is replaced.
//
// A method whose name ends in Locked must be called with mu held.
type reserve struct {
	pool *sql.DB
	// lifetime ends when the pool's last DB is closed.
	lifetime    context.Context
	endLifetime context.CancelFunc
	// background counts the goroutines that end with lifetime.
	background async.Tasks

	mu sync.Mutex
	// reservations counts the callers that want a connection reserved.
	reservations int
	// permanentReservations counts those of the reservations that were made by [DB.ReserveConnUntilClose].
	permanentReservations int
	// conn is nil while the reserve is empty.
	conn         *sql.Conn
	checkedOut   bool
	checkedOutAt time.Time
	waiters      reserveWaiters
	// refilling is set while a goroutine is asking the pool for a connection.
	refilling bool
	// pingTimer is nil unless a ping is scheduled.
	pingTimer *time.Timer
}

func newReserve(pool *sql.DB) *reserve {
	lifetime, endLifetime := context.WithCancel(context.Background())
	return &reserve{
		pool:        pool,
		lifetime:    lifetime,
		endLifetime: endLifetime,
	}
}

// addReservation counts a reservation, and reports whether the reserve has its connection already.
func (r *reserve) addReservation() (hasConn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reservations++
	return r.conn != nil
}

// removeReservation ends a reservation. After the last one, the connection goes back to the pool.
func (r *reserve) removeReservation() {
	var unwanted *sql.Conn
	r.mu.Lock()
	r.reservations--
	if r.reservations == 0 {
		unwanted = r.removeIdleConnLocked()
	}
	r.mu.Unlock()

	if unwanted != nil {
		_ = unwanted.Close()
	}
}

// addPermanentReservation is addReservation for [DB.ReserveConnUntilClose].
func (r *reserve) addPermanentReservation() (hasConn bool) {
	r.mu.Lock()
	r.permanentReservations++
	r.mu.Unlock()

	return r.addReservation()
}

func (r *reserve) removePermanentReservation() {
	r.mu.Lock()
	r.permanentReservations--
	r.mu.Unlock()

	r.removeReservation()
}

func (r *reserve) hasReservations() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reservations > 0
}

// isPermanent reports whether urgent statements are always to use the reserved connection.
func (r *reserve) isPermanent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.permanentReservations > 0
}

// hasConn reports whether there is a reserved connection now, idle or checked out.
func (r *reserve) hasConn() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conn != nil
}

// wantsConnLocked reports whether the reserve should have a connection.
func (r *reserve) wantsConnLocked() bool { return r.reservations > 0 && r.lifetime.Err() == nil }

// lacksConnLocked reports whether the reserve should have a connection, and has none.
func (r *reserve) lacksConnLocked() bool { return r.conn == nil && r.wantsConnLocked() }

// adoptOrClose disposes of a healthy connection of the pool's. The connection becomes
// the reserved one if the reserve lacks one, and otherwise goes back to the pool.
func (r *reserve) adoptOrClose(conn *sql.Conn) {
	r.mu.Lock()
	adopt := r.lacksConnLocked()
	if adopt {
		r.conn = conn
		r.schedulePingLocked()
		r.serveWaiterLocked()
	}
	r.mu.Unlock()

	if !adopt {
		_ = conn.Close()
	}
}

// checkOutLocked hands out the reserved connection, which must be idle. The receiver must call checkIn.
func (r *reserve) checkOutLocked() *sql.Conn {
	r.checkedOut = true
	r.checkedOutAt = time.Now()
	return r.conn
}

// connHealth says whether a connection is fit to be used again.
type connHealth int

const (
	healthy connHealth = iota
	broken
)

// checkIn takes back a connection that was checked out. If that connection is broken or no longer wanted,
// it is handed to the pool, which drops it if it does not work or is too old.
func (r *reserve) checkIn(conn *sql.Conn, health connHealth) {
	r.mu.Lock()
	isCurrent := conn == r.conn // a ping may have given up on conn, and replaced it
	keep := isCurrent && health == healthy && r.wantsConnLocked()
	switch {
	case keep:
		r.checkedOut = false
		r.serveWaiterLocked()
	case isCurrent:
		r.replaceCheckedOutLocked()
	}
	r.mu.Unlock()

	if !keep {
		_ = conn.Close()
	}
}

// checkInAfter is checkIn after a use that ended with lastErr. A connection would be hard to
// get back from a busy pool, so an error alone does not count as broken: a ping must fail too.
func (r *reserve) checkInAfter(conn *sql.Conn, lastErr error) {
	health := healthy
	if lastErr != nil {
		health = r.probe(conn, HungDriverWait)
	}
	r.checkIn(conn, health)
}

// removeIdleConnLocked empties the reserve, and returns the connection, if any, for the caller to close once it has unlocked.
// A connection that is checked out is left for checkIn to deal with.
func (r *reserve) removeIdleConnLocked() *sql.Conn {
	if r.checkedOut {
		return nil
	}
	conn := r.conn
	r.conn = nil
	return conn
}

// close ends the reserve, even if reservations remain. A connection that is checked out goes back to the pool when its
// statement ends.
func (r *reserve) close() {
	r.mu.Lock()
	r.endLifetime()
	if r.pingTimer != nil {
		r.pingTimer.Stop()
	}
	idle := r.removeIdleConnLocked()
	r.mu.Unlock()

	if idle != nil {
		_ = idle.Close()
	}
	select {
	case <-r.background.Idle():
	case <-time.After(HungDriverWait):
	}
}
