package queue

import (
	"slices"
	"sync"

	"github.com/dblock/dblock/internal/async"
)

// news is what the poller has told a worker.
type news struct {
	// notified is set if rows may be due.
	notified    bool
	goneHolders []int64
}

// An inbox collects news for a worker's loop, and wakes it.
//
// It also counts the worker as under way from a notice until the worker is idle again. A test waits for that before it moves the time.
type inbox struct {
	wakeups  chan struct{}
	underway *async.Tasks

	mu    sync.Mutex
	news  news
	state activity
}

type activity int

const (
	idle activity = iota
	active
	closed
)

func newInbox(underway *async.Tasks) *inbox {
	return &inbox{wakeups: make(chan struct{}, 1), underway: underway}
}

// notify says that rows may be due, and that these holders have gone.
func (i *inbox) notify(goneHolders []int64) {
	i.mu.Lock()
	i.news.notified = true
	for _, holder := range goneHolders {
		if !slices.Contains(i.news.goneHolders, holder) {
			i.news.goneHolders = append(i.news.goneHolders, holder)
		}
	}
	if i.state == idle {
		i.state = active
		i.underway.Add()
	}
	i.mu.Unlock()
	i.wake()
}

// wake has the loop look again. It does not block.
func (i *inbox) wake() {
	select {
	case i.wakeups <- struct{}{}:
	default:
	}
}

// take returns the news since the last call.
func (i *inbox) take() news {
	i.mu.Lock()
	defer i.mu.Unlock()
	taken := i.news
	i.news = news{}
	return taken
}

// markIdle stops counting the worker as under way, unless a notice has come meanwhile.
func (i *inbox) markIdle() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.state == active && !i.news.notified {
		i.state = idle
		i.underway.Done()
	}
}

// close stops counting the worker for good, since a notice may still be on its way.
func (i *inbox) close() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.state == active {
		i.underway.Done()
	}
	i.state = closed
}
