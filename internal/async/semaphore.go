package async

import (
	"container/list"
	"context"
	"sync"
)

// A Semaphore is a semaphore that admits callers in their order of arrival, with urgent ones first.
type Semaphore struct {
	// Limit returns how many may be inside at once. It may change over time.
	Limit func() int

	mu     sync.Mutex
	inside int
	// Each waiter is a channel, which is closed when the waiter is admitted.
	urgent, ordinary list.List
}

// TryAcquire enters, and reports true, if that takes no wait.
func (t *Semaphore) TryAcquire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tryEnter()
}

func (t *Semaphore) tryEnter() bool {
	t.admit() // the limit may have risen
	if t.inside >= t.Limit() {
		return false
	}
	t.inside++
	return true
}

// Acquire waits for room. Unless it returns the context's error, the caller must call Leave.
func (t *Semaphore) Acquire(ctx context.Context) error { return t.enter(ctx, &t.ordinary) }

// AcquireFirst is Enter, ahead of every caller of Enter.
func (t *Semaphore) AcquireFirst(ctx context.Context) error { return t.enter(ctx, &t.urgent) }

func (t *Semaphore) enter(ctx context.Context, waiters *list.List) error {
	t.mu.Lock()
	if t.tryEnter() {
		t.mu.Unlock()
		return nil
	}
	admitted := make(chan struct{})
	place := waiters.PushBack(admitted)
	t.mu.Unlock()

	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-admitted: // the room came at the same moment, and goes to the next waiter
		t.inside--
		t.admit()
	default:
		waiters.Remove(place)
	}
	return ctx.Err()
}

// Release makes room for the next waiter.
func (t *Semaphore) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inside--
	t.admit()
}

// admit lets waiters in while there is room. The caller holds the mutex.
func (t *Semaphore) admit() {
	for _, waiters := range []*list.List{&t.urgent, &t.ordinary} {
		for waiters.Len() > 0 && t.inside < t.Limit() {
			t.inside++
			admitted := waiters.Remove(waiters.Front()).(chan struct{})
			close(admitted)
		}
	}
}
