package retry

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// A Backoff gives the delays between the attempts of one loop. Each delay is
// chosen at random between half of Next and Next, and Next then doubles, up to Max.
type Backoff struct{ Next, Max time.Duration }

// NextDelay returns the next delay.
func (b *Backoff) NextDelay() time.Duration {
	delay := Jittered(b.Next)
	b.Next = min(2*b.Next, b.Max)
	return delay
}

// Sleep waits for the next delay, and reports false if ctx ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return async.Sleep(ctx, b.NextDelay()) }
