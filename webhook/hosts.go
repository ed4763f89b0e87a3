package webhook

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// Requests that wait for their answers do not count as workers, so that endpoints which hang hold up no others. But many endpoints
// may share one host, and the slower that host became, the more requests it would be sent, until they timed out in its queue.
//
// So each host has a few slots. A request gives its slot up when it ends, or once it has waited
// several times as long as the host's answers take, since its endpoint then seems to hang.

const (
	slotsPerHost = 10
	// hangFactor is how many times the host's usual latency a request keeps its slot.
	hangFactor = 4
	// A request keeps its slot for at least shortestSlot, and for unknownHostSlot at a host that has not answered yet.
	shortestSlot    = 10 * time.Millisecond
	unknownHostSlot = 250 * time.Millisecond
)

// A hostLimiter keeps one host from being sent more requests than it answers. The zero value is ready for use.
type hostLimiter struct {
	mu sync.Mutex
	// hosts has only those that requests are using or waiting for.
	hosts map[string]*hostSlots
}

type hostSlots struct {
	// taken has a value for each slot that is in use.
	taken chan struct{}
	// The limiter's mutex guards users and latency, which is a moving average, and 0 before the first answer.
	users   int
	latency time.Duration
}

// A slot is one request's place at a host.
type slot struct {
	limiter *hostLimiter
	name    string
	host    *hostSlots
	began   time.Time

	// The limiter's mutex guards these.
	timer *time.Timer
	freed bool
}

// enter waits for a slot at the named host. The caller must call leave on it when the request has ended.
func (l *hostLimiter) enter(ctx context.Context, name string) (*slot, error) {
	l.mu.Lock()
	if l.hosts == nil {
		l.hosts = map[string]*hostSlots{}
	}
	host := l.hosts[name]
	if host == nil {
		host = &hostSlots{taken: make(chan struct{}, slotsPerHost)}
		l.hosts[name] = host
	}
	host.users++
	l.mu.Unlock()

	select {
	case host.taken <- struct{}{}:
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dropUser(name, host)
		return nil, context.Cause(ctx)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	s := &slot{limiter: l, name: name, host: host, began: time.Now()}
	s.timer = time.AfterFunc(min(host.slotTime(), unknownHostSlot), s.freeIfOverdue)
	return s, nil
}

// dropUser forgets a host that nobody uses any more. The caller holds the mutex.
func (l *hostLimiter) dropUser(name string, host *hostSlots) {
	host.users--
	if host.users == 0 {
		delete(l.hosts, name)
	}
}

// slotTime returns how long a request keeps its slot, by what is known of the host now.
func (h *hostSlots) slotTime() time.Duration {
	return max(cmp.Or(hangFactor*h.latency, unknownHostSlot), shortestSlot)
}

// freeIfOverdue looks again at short intervals, since the host's latency may change while the request waits.
func (s *slot) freeIfOverdue() {
	s.limiter.mu.Lock()
	defer s.limiter.mu.Unlock()
	left := s.host.slotTime() - time.Since(s.began)
	if left > 0 && !s.freed {
		s.timer.Reset(min(left, unknownHostSlot))
		return
	}
	s.free()
}

// free may be called twice. The caller holds the limiter's mutex.
func (s *slot) free() {
	if !s.freed {
		s.freed = true
		<-s.host.taken
	}
}

// leave ends the request's use of the host. status is that of the reply, or 0 if there was none.
func (s *slot) leave(status int) {
	s.limiter.mu.Lock()
	defer s.limiter.mu.Unlock()
	if status != 0 {
		took := time.Since(s.began)
		before := cmp.Or(s.host.latency, took)
		s.host.latency = (3*before + took) / 4
	}
	s.timer.Stop()
	s.free()
	s.limiter.dropUser(s.name, s.host)
}
