package lane

import (
	"context"
	"math/bits"
	"sync"
	"time"
)

// epoch anchors the grid on the monotonic clock.
var epoch = time.Now()

// Snap returns a time that is no later than t and less than slack before it.
// It lies on a grid, so nearby times give the same one, and can share a timer.
func Snap(t time.Time, slack time.Duration) time.Time {
	return epoch.Add(t.Sub(epoch).Truncate(1 << (bits.Len64(uint64(slack)) - 1)))
}

// Deadlines hands out contexts that share their timers, since setting a timer may wake a thread.
type Deadlines struct {
	mu    sync.Mutex
	byEnd map[time.Time]context.Context
}

// Within returns a context that ends after d, or up to a thirty-second of that sooner.
func (s *Deadlines) Within(d time.Duration) context.Context {
	end := Snap(time.Now().Add(d), d/32)
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx := s.byEnd[end]; ctx != nil {
		return ctx
	}
	ctx, cancel := context.WithDeadline(context.Background(), end)
	context.AfterFunc(ctx, func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byEnd, end)
	})
	if s.byEnd == nil {
		s.byEnd = map[time.Time]context.Context{}
	}
	s.byEnd[end] = ctx
	return ctx
}
