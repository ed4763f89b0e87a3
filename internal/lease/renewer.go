package lease

import (
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"
)

// The renewer sends the automatic renewals of every lease, for holders and waiters alike. It moves each renewal
// a little earlier, onto a grid of times, so that leases share timers and statements and need no goroutines.
//
// A lease's mutex is taken before the renewer's.
type renewer struct {
	client *Client

	mu     sync.Mutex
	rounds map[time.Time]*round
}

// A round is the leases that are due at one time on the grid. An empty round stays, for the next lease to share.
type round struct {
	due    time.Time
	leases map[*Lease]struct{}
	timer  *time.Timer
}

// epoch anchors the grid on the monotonic clock.
var epoch = time.Now()

// snapToGrid returns a time that is no later than t, and less than slack before it. The grid's step is
// the largest power of two within slack, so that the grids of leases with different TTLs have times in common.
func snapToGrid(t time.Time, slack time.Duration) time.Time {
	step := time.Duration(1) << (bits.Len64(uint64(slack)) - 1)
	return epoch.Add(t.Sub(epoch).Truncate(step))
}

// schedule has a lease renewed no later than wait after from, and at most a quarter of wait sooner.
func (r *renewer) schedule(lease *Lease, from time.Time, wait time.Duration) {
	due := snapToGrid(from.Add(wait), wait/4)

	r.mu.Lock()
	defer r.mu.Unlock()
	lease.round = r.roundAt(due)
	lease.round.leases[lease] = struct{}{}
}

// roundAt returns the round for a time on the grid, and starts one if there is none. The caller holds the mutex.
func (r *renewer) roundAt(due time.Time) *round {
	if existing, ok := r.rounds[due]; ok {
		return existing
	}
	if r.rounds == nil {
		r.rounds = map[time.Time]*round{}
	}
	added := &round{due: due, leases: map[*Lease]struct{}{}}
	added.timer = time.AfterFunc(time.Until(due), func() { r.renew(added) })
	r.rounds[due] = added
	return added
}

// unschedule takes a lease out of its round, if it is in one.
func (r *renewer) unschedule(lease *Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lease.round != nil {
		delete(lease.round.leases, lease)
		lease.round = nil
	}
}

// stop drops the timers. It is called once every lease has ended.
func (r *renewer) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pending := range r.rounds {
		pending.timer.Stop()
	}
	clear(r.rounds)
}

// renew sends the renewals of a round that has fallen due. The answer to each one schedules that lease's next.
func (r *renewer) renew(fallen *round) {
	r.mu.Lock()
	delete(r.rounds, fallen.due)
	leases := slices.Collect(maps.Keys(fallen.leases))
	for _, lease := range leases {
		lease.round = nil
	}
	r.client.background.Add() // under the mutex, so that Close waits for this round
	defer r.client.background.Done()
	r.mu.Unlock()

	// In key order, the rows of each batch lie together in the index.
	slices.SortFunc(leases, func(a, b *Lease) int { return a.Ref.Compare(b.Ref.Key) })
	calls := make([]*renewal, len(leases))
	for i, lease := range leases {
		calls[i] = lease.newRenewal()
	}
	r.client.extends.Submit(calls...)
}
