package async

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff gives the delays between the attempts of one loop. Each delay is
// chosen at random between half of Next and Next, and Next then doubles, up to Max.
type Backoff struct{ Next, Max time.Duration }

// Draw returns the next delay.
func (b *Backoff) Draw() time.Duration {
	delay := b.Next/2 + rand.N(b.Next/2+1)
	b.Next = min(2*b.Next, b.Max)
	return delay
}

// Sleep waits for the next delay, and reports false if ctx ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Draw()) }
