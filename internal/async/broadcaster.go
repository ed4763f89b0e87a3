package async

import "sync"

// A Broadcaster wakes those who are waiting for something that may have changed.
type Broadcaster struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Broadcast closes. Call Next
// before looking at what may change, so that no change in between is missed.
func (b *Broadcaster) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Broadcast wakes everybody who has called Next.
func (b *Broadcaster) Broadcast() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
