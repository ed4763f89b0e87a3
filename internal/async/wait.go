// Package async has the small tools for waiting that every layer uses.
package async

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// Backoff gives jittered pauses that double from Next up to Max.
type Backoff struct{ Next, Max time.Duration }

// Draw returns the next pause.
func (b *Backoff) Draw() time.Duration {
	d := b.Next/2 + rand.N(b.Next/2+1)
	b.Next = min(2*b.Next, b.Max)
	return d
}

// Sleep waits for the next pause, and reports false if ctx ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Draw()) }

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Until returns a context that also ends, with the same cause, when end does.
func Until(ctx, end context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(end, func() { cancel(context.Cause(end)) })
	if end.Err() != nil {
		cancel(context.Cause(end))
	}
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// Linger returns a context that ends d after ctx does.
func Linger(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later, func() {
		unhook()
		cancel()
	}
}

// A Broadcaster wakes those who are waiting for something that may have changed.
type Broadcaster struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Broadcast closes. Call it before looking at what may change.
func (b *Broadcaster) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Broadcast wakes everybody.
func (b *Broadcaster) Broadcast() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
