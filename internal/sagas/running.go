package sagas

import (
	"maps"
	"slices"
	"sync"

	"github.com/dblock/dblock/internal/sagas/progress"
)

// runningCalls are the attempts that one driver has begun, and whose results it has yet to take.
// They are all that the driver shares with the goroutines of its calls, and with its watcher.
type runningCalls struct {
	mu       sync.Mutex
	attempts map[progress.BranchID]*attempt
	finished []*finishedCall
	// returned has a value if a call has finished since the driver last took the results.
	returned   chan struct{}
	goroutines sync.WaitGroup
}

func newRunningCalls() *runningCalls {
	return &runningCalls{attempts: map[progress.BranchID]*attempt{}, returned: make(chan struct{}, 1)}
}

// add registers an attempt that is about to begin. It reports false if the attempt must not begin, because a branch has just failed for good.
func (c *runningCalls) add(a *attempt) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.finished, func(call *finishedCall) bool { return call.halts }) {
		return false
	}
	c.attempts[a.id] = a
	return true
}

// remove is for a Local attempt, whose result the driver has itself.
func (c *runningCalls) remove(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.attempts, a.id)
}

// finish hands a result to the driver. After a failure for good it interrupts the other branches itself,
// since the driver may be in a Local call, or waiting for the database.
func (c *runningCalls) finish(call *finishedCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = append(c.finished, call)
	if call.halts {
		c.interruptLocked(progress.Do)
	}
	select {
	case c.returned <- struct{}{}:
	default:
	}
}

// takeFinished returns the results in the order in which they came.
func (c *runningCalls) takeFinished() []*finishedCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	finished := c.finished
	c.finished = nil
	for _, call := range finished {
		delete(c.attempts, call.id)
	}
	select {
	case <-c.returned:
	default:
	}
	return finished
}

func (c *runningCalls) list() []*attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.attempts))
}

// interrupt ends the context of every call of one kind.
func (c *runningCalls) interrupt(action progress.Action) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interruptLocked(action)
}

func (c *runningCalls) interruptLocked(action progress.Action) {
	for _, a := range c.attempts {
		if a.action == action {
			a.interrupt()
		}
	}
}

// abandon ends every call and waits for it, so that none outlasts its driver's claim.
func (c *runningCalls) abandon() {
	for _, a := range c.list() {
		a.interrupt()
	}
	c.goroutines.Wait()
}
