package claims

import (
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/lane"
	"github.com/dblock/dblock/internal/storage"
)

type renewal = lane.Call[storage.Extension, storage.Result]

// epoch anchors the keepers' grid on the monotonic clock.
var epoch = time.Now()

// The keeper renews every lease, of holders and waiters alike. Renewals are
// moved a little earlier, onto a grid, so that they share timers and statements.
type keeper struct {
	client  *Client
	mu      sync.Mutex
	batches map[time.Duration]*batch
}

// A batch is the leases due at one point on the grid.
type batch struct {
	due    time.Duration // since epoch
	leases map[*Lease]struct{}
	timer  *time.Timer
}

// schedule has l renewed no later than wait after from, and at most a quarter sooner.
func (k *keeper) schedule(l *Lease, from time.Time, wait time.Duration) {
	grid := time.Duration(1) << (bits.Len64(uint64(wait/4)) - 1)
	due := from.Add(wait).Sub(epoch).Truncate(grid)

	k.mu.Lock()
	defer k.mu.Unlock()
	b := k.batches[due]
	if b == nil {
		if k.batches == nil {
			k.batches = map[time.Duration]*batch{}
		}
		b = &batch{due: due, leases: map[*Lease]struct{}{}}
		b.timer = time.AfterFunc(due-time.Since(epoch), func() { k.renew(b) })
		k.batches[due] = b
	}
	b.leases[l], l.batch = struct{}{}, b
}

func (k *keeper) forget(l *Lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	b := l.batch
	if b == nil {
		return
	}
	l.batch = nil
	if delete(b.leases, l); len(b.leases) == 0 && b.timer.Stop() {
		delete(k.batches, b.due)
	}
}

func (k *keeper) renew(b *batch) {
	k.mu.Lock()
	delete(k.batches, b.due)
	leases := slices.Collect(maps.Keys(b.leases))
	for _, l := range leases {
		l.batch = nil
	}
	k.client.tasks.Add()
	defer k.client.tasks.Done()
	k.mu.Unlock()

	// In key order, each group's rows lie together in the index.
	slices.SortFunc(leases, func(a, b *Lease) int { return a.Ref.Compare(b.Ref.Key) })
	calls := make([]*renewal, len(leases))
	for i, l := range leases {
		calls[i] = l.renewal()
	}
	k.client.extends.Submit(calls...)
}
