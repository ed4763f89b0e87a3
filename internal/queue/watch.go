package queue

import (
	"sync/atomic"
	"time"
)

const (
	// idlePoll is how often every watched queue is read, all in one statement.
	idlePoll = 250 * time.Millisecond
	// BusyPoll is the least time between reads of a queue that has just had work.
	BusyPoll = 10 * time.Millisecond
	// CommitPoll is the least time between reads of a queue that a transaction of this process has just written to, and is about to commit.
	CommitPoll = time.Millisecond
)

// A Watch is told when a queue has rows that are due, or rows whose holders have gone.
type Watch struct {
	poller *poller
	queue  int64
	// inflow is set if the watch is for the queue's rows in the table of inflow.
	inflow bool
	// notify must not block.
	notify func(goneHolders []int64)

	// supplied is set while the watch's worker knows of rows to claim, and goes back for them by itself.
	supplied atomic.Bool

	// The poller's mutex guards the schedule.
	schedule pollSchedule
}

// watchQueue starts a worker's watch.
func (c *Client) watchQueue(queue int64, notify func(goneHolders []int64)) *Watch {
	watch := &Watch{poller: &c.poller, queue: queue, notify: notify}
	c.poller.add(watch)
	return watch
}

// WatchInflow calls notify whenever a queue has rows in [store.Tables.Inflow]. notify must not block.
func (c *Client) WatchInflow(queue int64, notify func()) *Watch {
	watch := &Watch{poller: &c.poller, queue: queue, inflow: true, notify: func([]int64) { notify() }}
	c.poller.add(watch)
	return watch
}

// Close ends the watch. A notice that is on its way may still arrive.
func (w *Watch) Close() {
	w.poller.remove(w)
}

// Expect has the queue read after interval, and then less and less often.
func (w *Watch) Expect(interval time.Duration) {
	w.poller.mu.Lock()
	defer w.poller.mu.Unlock()
	w.poller.expect(w, interval)
}

// Expect is [Watch.Expect] for each of a queue's watches.
func (c *Client) Expect(queue int64, interval time.Duration) {
	c.poller.mu.Lock()
	defer c.poller.mu.Unlock()
	for _, watch := range c.poller.watches[queue] {
		c.poller.expect(watch, interval)
	}
}

// Wake tells a queue's watches that it has work, without a read.
func (c *Client) Wake(queue int64) {
	c.poller.mu.Lock()
	watches := c.poller.watches[queue]
	c.poller.mu.Unlock()
	for _, watch := range watches {
		watch.notify(nil)
	}
}

// A pollSchedule says when a queue is to be read between the idle polls. After a sign of work the
// reads come at the shortest interval, and then at an eighth of the time since that sign.
type pollSchedule struct {
	// next is zero if the queue is read only by the idle polls.
	next     time.Time
	lastSign time.Time
	shortest time.Duration
}

func (s *pollSchedule) interval(now time.Time) time.Duration {
	return max(s.shortest, now.Sub(s.lastSign)/8)
}

// expect takes in a sign of work, and reports whether that has brought the next read forward.
func (s *pollSchedule) expect(interval time.Duration, now time.Time) bool {
	sooner := s.readBy(now.Add(interval))
	if sooner || interval <= s.interval(now) {
		s.lastSign = now
		s.shortest = interval
	}
	return sooner
}

// readBy has the next read come no later than deadline, and reports whether that has brought it forward.
func (s *pollSchedule) readBy(deadline time.Time) bool {
	if !s.next.IsZero() && !s.next.After(deadline) {
		return false
	}
	s.next = deadline
	return true
}

// isDue reports whether the queue is to be read now. One that is nearly due goes along, which brings queues into step.
func (s *pollSchedule) isDue(now time.Time) bool {
	return !s.next.IsZero() && s.next.Sub(now) <= min(s.interval(now), BusyPoll)/2
}

// advance takes in that the queue is being read.
func (s *pollSchedule) advance(now time.Time) {
	interval := s.interval(now)
	s.next = now.Add(interval)
	if interval >= idlePoll {
		s.next = time.Time{}
	}
}
