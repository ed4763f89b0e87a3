package jobs

import (
	"context"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// A nudge tells the schedulers of every process that an operator has made work
// due, by resuming a job or retrying a run. It is a counter in the database.

// nudgePollInterval is how often a store that has schedulers reads the counter.
const nudgePollInterval = 2 * time.Second

// A nudgePoller is the one goroutine that reads the counter for all of a store's schedulers. It runs while there are any.
type nudgePoller struct {
	mu         sync.Mutex
	schedulers int
	// stop ends the goroutine, and waits for it.
	stop func()
}

// Nudge has every scheduler look at its job again. If the write fails, each still does so within longestSleep.
func (s *ScheduleStore) Nudge(ctx context.Context, job string) {
	_ = writeSchedules(ctx, func(ctx context.Context) error { return s.table.Nudge(ctx, job) })
	s.wakeups.Broadcast()
}

// watchNudges has the store's schedulers woken after each nudge, until stop is called.
func (s *ScheduleStore) watchNudges() (stop func()) {
	poller := &s.nudges
	poller.mu.Lock()
	defer poller.mu.Unlock()
	poller.schedulers++
	if poller.schedulers == 1 {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { s.pollNudges(ctx) })
		poller.stop = func() {
			cancel()
			running.Wait()
		}
	}

	return func() {
		poller.mu.Lock()
		defer poller.mu.Unlock()
		poller.schedulers--
		if poller.schedulers == 0 {
			poller.stop()
		}
	}
}

func (s *ScheduleStore) pollNudges(ctx context.Context) {
	var lastCount int64
	for async.Sleep(ctx, nudgePollInterval) {
		count, err := fetchSchedules(ctx, s.table.Nudges)
		if err == nil && count != lastCount {
			lastCount = count
			s.wakeups.Broadcast()
		}
	}
}
