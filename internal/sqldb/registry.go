package sqldb

import (
	"database/sql"
	"sync"

	"github.com/dblock/dblock/internal/async"
)

// A registry has one value for each key that is in use in this process.
type registry[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*registered[V]
}

type registered[V any] struct {
	value V
	users int
}

// join returns the key's value, which build makes for the first user. Each join needs one leave.
func (r *registry[K, V]) join(key K, build func() V) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[K]*registered[V]{}
	}
	if r.entries[key] == nil {
		r.entries[key] = &registered[V]{value: build()}
	}
	r.entries[key].users++
	return r.entries[key].value
}

// leave reports whether the caller was the key's last user.
func (r *registry[K, V]) leave(key K) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[key].users--
	if r.entries[key].users > 0 {
		return false
	}
	delete(r.entries, key)
	return true
}

// A sharedPool is what every DB on one *sql.DB has in common, so that together they take no more from the pool than one would.
type sharedPool struct {
	reserve *reserve
	// seats bounds the long transactions on a server. See DB.Seat.
	seats *async.Turnstile
}

var sharedPools registry[*sql.DB, sharedPool]

func joinPool(pool *sql.DB) sharedPool {
	return sharedPools.join(pool, func() sharedPool {
		return sharedPool{
			reserve: newReserve(pool),
			seats:   &async.Turnstile{Limit: func() int { return seatsIn(pool.Stats().MaxOpenConnections) }},
		}
	})
}

func (db *DB) leavePool() {
	if sharedPools.leave(db.pool) {
		db.reserve.close()
	}
}
