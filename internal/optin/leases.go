package optin

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
)

// WorkerLeases are the locks by which one package's workers show that they are alive. A worker marks its work with its lock's number.
type WorkerLeases struct {
	Host Host
	// Name is that of the locks' namespace.
	Name string

	ours sync.Map // the numbers of those that are held here
}

func (h *WorkerLeases) lockName(holder int64) string { return fmt.Sprint(h.Name, " worker ", holder) }

// Hold calls fn with a new lock, which is never taken again by its holder. fn's context ends with ctx or the lock. A ttl of 0 is the store's.
func (h *WorkerLeases) Hold(ctx context.Context, ttl time.Duration, fn func(ctx context.Context, lock *dblock.Lock, holder int64)) error {
	holder := 1 + rand.Int64N(math.MaxInt64)
	var opts []dblock.LockOption
	if ttl > 0 {
		opts = append(opts, dblock.TTL(ttl))
	}
	return h.Host.Namespace(h.Name).Keep(ctx, h.lockName(holder), func(ctx context.Context, lock *dblock.Lock) error {
		h.ours.Store(holder, nil)
		defer h.ours.Delete(holder)
		fn(ctx, lock, holder)
		return nil
	}, opts...)
}

// Ours reports whether a holder's lock is held through h.
func (h *WorkerLeases) Ours(holder int64) bool {
	_, ours := h.ours.Load(holder)
	return ours
}

// Owners returns the owner of each holder whose lock is live.
func (h *WorkerLeases) Owners(ctx context.Context) (map[int64]string, error) {
	claims, err := h.Host.Namespace(h.Name).List(ctx, "")
	if err != nil {
		return nil, err
	}
	owners := make(map[int64]string, len(claims))
	for _, claim := range claims {
		number := strings.TrimPrefix(claim.Name, h.Name+" worker ")
		if holder, err := strconv.ParseInt(number, 10, 64); err == nil {
			owners[holder] = claim.Owner
		}
	}
	return owners, nil
}

// Gone returns those of the holders whose locks have ended. It takes each one's lock to
// be sure, since a read can miss a renewal that is about to commit.
func (h *WorkerLeases) Gone(ctx context.Context, holders []int64) (gone []int64, _ error) {
	locks := h.Host.Namespace(h.Name)
	var live map[string]bool
	for _, holder := range holders {
		if h.Ours(holder) {
			continue
		}
		if live == nil {
			claims, err := locks.List(ctx, "")
			if err != nil {
				return nil, err
			}
			live = make(map[string]bool, len(claims))
			for _, c := range claims {
				live[c.Name] = true
			}
		}
		if name := h.lockName(holder); !live[name] {
			// Whatever stands in the way, the next look tries again.
			_ = locks.Do(ctx, name, func(context.Context, *dblock.Lock) error {
				gone = append(gone, holder)
				return nil
			}, dblock.MaxWait(0), dblock.TTL(time.Second))
		}
	}
	return gone, nil
}

// SharedLeases are locks that short calls use together. Each takes on new calls for a few seconds, and is given up when the last of those has ended.
type SharedLeases struct {
	Leases *WorkerLeases
	TTL    time.Duration

	mu      sync.Mutex
	current *Lease
}

const leaseLife = 5 * time.Second

// A Lease is one such lock.
type Lease struct {
	// Context ends with the lock. It and Holder are set once Wait has returned nil.
	Context context.Context
	Holder  int64

	ready chan struct{}
	err   error
	users async.Tasks
}

// Join counts a call in, until it calls Leave.
func (s *SharedLeases) Join() *Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || s.current.lost() {
		s.current = &Lease{ready: make(chan struct{})}
		go s.hold(s.current, s.Leases.Host.Finish())
	}
	s.current.users.Add()
	return s.current
}

func (l *Lease) lost() bool {
	select {
	case <-l.ready:
		return l.err != nil || l.Context.Err() != nil
	default:
		return false
	}
}

// Wait returns once the lock is held.
func (l *Lease) Wait(ctx context.Context) error {
	select {
	case <-l.ready:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Leave counts a call out.
func (l *Lease) Leave() { l.users.Done() }

// hold has Close wait for the lock's release, since the pool may be closed next, unless that would be to wait for a call.
func (s *SharedLeases) hold(l *Lease, done func()) {
	defer done()
	err := s.Leases.Hold(context.Background(), s.TTL, func(held context.Context, _ *dblock.Lock, holder int64) {
		l.Context, l.Holder = held, holder
		close(l.ready)
		_ = s.Leases.Host.Pacer().Sleep(held, leaseLife, nil)
		s.mu.Lock()
		if s.current == l {
			s.current = nil
		}
		s.mu.Unlock()
		idle := l.users.Idle()
		select {
		case <-idle:
		default:
			done()
			<-idle
		}
	})
	if l.Context == nil {
		l.err = err
		close(l.ready)
	}
}

// Bind returns a context for one call, which ends with held, after timeout unless that is 0, or when it is cancelled.
func Bind(held context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout > 0 {
		ctx, cancel := context.WithTimeout(held, timeout)
		return callContext{ctx, held}, cancel
	}
	ctx, cancel := context.WithCancel(held)
	return callContext{ctx, held}, cancel
}

type callContext struct {
	context.Context
	held context.Context
}

// Err has the lock look at the clock, so it is right even when a timer is late.
func (c callContext) Err() error {
	_ = c.held.Err()
	return c.Context.Err()
}
