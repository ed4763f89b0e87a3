package dblock

import (
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// mailboxSize is the most items that a mailbox keeps. Beyond that it drops the oldest.
const mailboxSize = 4096

// A mailbox delivers items in order, on a goroutine that runs only while there is anything to deliver.
type mailbox[T any] struct {
	deliver func(T)
	// overflowed is told, on the same goroutine, how many items were dropped because the queue was full.
	overflowed func(count int)
	// tasks counts the goroutine.
	tasks *async.Tasks

	mu      sync.Mutex
	queue   []T
	running bool
	// dropped counts the items that have been dropped since lastReport, when overflowed was last called.
	dropped    int
	lastReport time.Time
}

// post queues an item, and never blocks.
func (m *mailbox[T]) post(item T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue = append(m.queue, item)
	if len(m.queue) > mailboxSize {
		m.queue = m.queue[1:]
		m.dropped++
	}
	if !m.running {
		m.running = true
		m.tasks.Go(m.deliverAll)
	}
}

func (m *mailbox[T]) deliverAll() {
	for {
		item, ok := m.next()
		if !ok {
			return
		}
		m.deliver(item)

		dropped := m.takeDropped()
		if dropped > 0 {
			m.overflowed(dropped)
		}
	}
}

// next takes the oldest item. If there is none it reports false, and from then on the goroutine counts as ended.
func (m *mailbox[T]) next() (item T, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.queue) == 0 {
		m.running = false
		m.queue = nil
		return item, false
	}
	item = m.queue[0]
	m.queue = m.queue[1:]
	return item, true
}

// takeDropped returns the number of dropped items that are now to be reported. While the
// queue stays busy they are reported only once a minute, so that the reports do not add to the flood.
func (m *mailbox[T]) takeDropped() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dropped == 0 {
		return 0
	}
	if len(m.queue) > 0 && time.Since(m.lastReport) < time.Minute {
		return 0
	}
	count := m.dropped
	m.dropped = 0
	m.lastReport = time.Now()
	return count
}
