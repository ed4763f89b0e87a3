package lease

import (
	"sync"
	"time"

	"github.com/dblock/dblock/internal/storage"
)

const (
	// waitMemory is how long after a caller has had to wait for a name the next caller expects to wait too.
	waitMemory = time.Second
	// crowdOfSharers is how many callers that can share a name must be under way for the next to draw at once. Such a caller
	// reads every holder's row, and there may be thousands. That pays only if many callers share the read.
	crowdOfSharers = 16
	// mostRememberedWaits bounds the memory for names that nobody asks for again.
	mostRememberedWaits = 1000
)

// contention guesses which names have a wait queue. A try for the key row of such a name is sure to fail, and it
// locks the row that every draw needs. So their callers draw a ticket at once, and may pass a caller that is still
// making its try. A wrong guess is safe, since a ticket is as good a way to a free lock.
type contention struct {
	mu sync.Mutex
	// callers counts the attempts that are under way for each name, and that may wait.
	callers map[storage.Name]int
	// waitEnded is when a caller that had to wait was let in, unless another has come since.
	waitEnded map[storage.Name]time.Time
}

// enter counts an attempt until leave is called, and reports whether its name seems to be contended.
func (c *contention) enter(req *Request, now time.Time) (contended bool, leave func()) {
	name := req.Name
	enoughCallers := 1
	if !req.Exclusive() {
		enoughCallers = crowdOfSharers
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	contended = c.callers[name] >= enoughCallers || now.Sub(c.waitEnded[name]) < waitMemory
	delete(c.waitEnded, name)

	if c.callers == nil {
		c.callers = map[storage.Name]int{}
	}
	c.callers[name]++
	return contended, func() { c.leave(name) }
}

func (c *contention) leave(name storage.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.callers[name]--
	if c.callers[name] == 0 {
		delete(c.callers, name)
	}
}

// noteWait takes in that a caller has had to wait for a name.
func (c *contention) noteWait(name storage.Name, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waitEnded == nil || len(c.waitEnded) == mostRememberedWaits {
		c.waitEnded = map[storage.Name]time.Time{}
	}
	c.waitEnded[name] = now
}
