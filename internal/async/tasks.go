package async

import "sync"

// Tasks counts work in progress. Unlike a WaitGroup, it may be added to while it is waited on.
type Tasks struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // nil unless somebody is waiting for running to reach 0
}

// Add counts one task in.
func (t *Tasks) Add() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running++
}

// Done counts one task out.
func (t *Tasks) Done() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
	if t.running == 0 && t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}

// Go runs f as a task.
func (t *Tasks) Go(f func()) {
	t.Add()
	go func() {
		defer t.Done()
		f()
	}()
}

// Idle returns a channel that is closed as soon as no task is running, which may be at once.
func (t *Tasks) Idle() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == 0 {
		closed := make(chan struct{})
		close(closed)
		return closed
	}
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	return t.idle
}
