package batch

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// maxReadKeys is the most keys in one read.
const maxReadKeys = 256

// A Reader lets reads that arrive together share a statement, even reads of the same key.
//
// No answer is stale: a caller only ever joins a read whose statement has not begun.
// The first caller to join a read runs it for all, so a Reader needs no goroutine.
type Reader[K comparable, V any] struct {
	// Read runs the statement. Its result leaves out the keys that have no value.
	Read func(ctx context.Context, keys []K) (map[K]V, error)

	mu sync.Mutex
	// open is the read that callers may still join, or nil.
	open *sharedRead[K, V]
	// newestDone is the done channel of the newest read.
	newestDone chan struct{}
}

// A sharedRead is one statement, and the keys that it is to read.
type sharedRead[K comparable, V any] struct {
	keys map[K]struct{}
	// previousDone is the done channel of the read before this one, or nil.
	previousDone <-chan struct{}
	// done is closed when the fields below are set.
	done chan struct{}

	values map[K]V
	err    error
	// abandoned is set if the read failed because its runner's context ended. That error means nothing to the other callers.
	abandoned bool
}

// Get makes one attempt to read a key. Callers that ask for the same key share its value.
func (r *Reader[K, V]) Get(ctx context.Context, key K) (V, error) {
	read, first := r.join(key)
	if first {
		r.run(ctx, read)
		return read.values[key], read.err
	}

	select {
	case <-read.done:
		if !read.abandoned {
			return read.values[key], read.err
		}
		// This caller reads alone. Whatever held up that read may hold up the next, and the caller's error must be its own.
		values, err := r.Read(ctx, []K{key})
		return values[key], err
	case <-ctx.Done():
		// With a context that has ended, Read sends nothing. It is called for its error, which says whether the pool is to blame.
		_, err := r.Read(ctx, []K{key})
		var none V
		return none, cmp.Or(err, sqldb.WithKind(sqldb.Unreached, ctx.Err()))
	}
}

// join adds a key to the open read. If no read has room, join opens one, and reports that the caller is its first.
func (r *Reader[K, V]) join(key K) (read *sharedRead[K, V], first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first = r.open == nil || len(r.open.keys) == maxReadKeys
	if first {
		r.open = &sharedRead[K, V]{
			keys:         map[K]struct{}{},
			previousDone: r.newestDone,
			done:         make(chan struct{}),
		}
		r.newestDone = r.open.done
	}
	r.open.keys[key] = struct{}{}
	return r.open, first
}

// run lets other callers join until the previous read has ended or stalled, and then runs the statement.
func (r *Reader[K, V]) run(ctx context.Context, read *sharedRead[K, V]) {
	defer close(read.done)
	if read.previousDone != nil {
		stalled := time.NewTimer(stallAfter)
		select {
		case <-read.previousDone:
		case <-stalled.C:
		}
		stalled.Stop()
	}
	runtime.Gosched() // other goroutines that the same timer or reply has woken can then join

	r.mu.Lock()
	if r.open == read {
		r.open = nil
	}
	r.mu.Unlock()

	read.values, read.err = r.Read(ctx, slices.Collect(maps.Keys(read.keys)))
	read.abandoned = read.err != nil && ctx.Err() != nil
}
