package optin

import (
	"context"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
)

// joinWindow is how long a shared lease takes on new calls.
const joinWindow = 5 * time.Second

// SharedLeases lets short calls use one worker lease together, which spares each of them a lock of its own.
// A lease takes on new calls for a few seconds, and is released when the last of those has ended.
type SharedLeases struct {
	Leases *WorkerLeases
	TTL    time.Duration

	mu sync.Mutex
	// current is the lease that new calls join.
	current *SharedLease
}

// A SharedLease is one shared lease.
type SharedLease struct {
	// Context ends with the lease. It and Holder are set once Wait has returned nil.
	Context context.Context
	Holder  int64

	// ready is closed once the lease is held, or err says why it is not.
	ready chan struct{}
	err   error
	users async.Tasks
}

// Join returns a lease, which may not be held yet. The caller calls Wait on it before its work, and Leave afterwards.
func (s *SharedLeases) Join() *SharedLease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || s.current.lost() {
		s.current = &SharedLease{ready: make(chan struct{})}
		go s.hold(s.current, s.Leases.Host.BeginOwnWork())
	}
	s.current.users.Add()
	return s.current
}

func (l *SharedLease) lost() bool {
	select {
	case <-l.ready:
		return l.err != nil || l.Context.Err() != nil
	default:
		return false
	}
}

// Wait returns once the lease is held, or could not be taken.
func (l *SharedLease) Wait(ctx context.Context) error {
	select {
	case <-l.ready:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Leave says that a call no longer needs the lease.
func (l *SharedLease) Leave() { l.users.Done() }

// hold keeps a lease for its whole life. The store's Close waits until letClose is called, since the
// application may close the pool next, and the release would then fail. But Close must not wait for a user's call.
func (s *SharedLeases) hold(lease *SharedLease, letClose func()) {
	defer letClose()
	err := s.Leases.Hold(context.Background(), s.TTL, func(ctx context.Context, _ *dblock.Lock, holder int64) {
		lease.Context = ctx
		lease.Holder = holder
		close(lease.ready)

		_ = s.Leases.Host.Pacer().Sleep(ctx, joinWindow, nil) // a stop only ends the window early
		s.closeToNewCalls(lease)

		idle := lease.users.Idle()
		select {
		case <-idle:
		default:
			letClose()
			<-idle
		}
	})
	if lease.Context == nil {
		lease.err = err
		close(lease.ready)
	}
}

func (s *SharedLeases) closeToNewCalls(lease *SharedLease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == lease {
		s.current = nil
	}
}
