package sqldb

import (
	"database/sql"
	"sync"

	"github.com/dblock/dblock/internal/async"
)

// A registry has one shared value for each key that is in use in this process. It counts each value's users.
type registry[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*registryEntry[V]
}

type registryEntry[V any] struct {
	value V
	users int
}

// join returns the key's value, which build makes for the first user. Each call of join needs one call of leave.
func (r *registry[K, V]) join(key K, build func() V) V {
	r.mu.Lock()
	defer r.mu.Unlock()

	if r.entries == nil {
		r.entries = map[K]*registryEntry[V]{}
	}
	entry := r.entries[key]
	if entry == nil {
		entry = &registryEntry[V]{value: build()}
		r.entries[key] = entry
	}
	entry.users++
	return entry.value
}

// leave ends one use of the key's value, and reports whether that use was the last.
func (r *registry[K, V]) leave(key K) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()

	entry := r.entries[key]
	entry.users--
	if entry.users > 0 {
		return false
	}
	delete(r.entries, key)
	return true
}

// A sharedPool is what every DB on one *sql.DB has in common, so that together they take no more from the pool than one DB would.
type sharedPool struct {
	reserve *reserve
	// serverPermits has the permits for long transactions on a server: see long_tx.go.
	serverPermits *async.Semaphore
}

var sharedPools registry[*sql.DB, sharedPool]

func joinSharedPool(pool *sql.DB) sharedPool {
	return sharedPools.join(pool, func() sharedPool {
		// The application may resize its pool at any time.
		permits := func() int { return permitsForPool(pool.Stats().MaxOpenConnections) }
		return sharedPool{
			reserve:       newReserve(pool),
			serverPermits: &async.Semaphore{Limit: permits},
		}
	})
}

func (db *DB) leaveSharedPool() {
	last := sharedPools.leave(db.pool)
	if last {
		db.reserve.close()
	}
}
