package lease

import (
	"time"

	"github.com/dblock/dblock/internal/waitqueue"
)

const (
	// minPoll and maxPoll bound the time between two reads of a wait queue.
	minPoll = 500 * time.Microsecond
	maxPoll = 100 * time.Millisecond
	// nextWaiterPoll is the longest that the next waiter goes without a read, if the database will not notify
	// it. That time stretches to maxPoll as the wait queue goes from 10 to 50 seconds without moving.
	nextWaiterPoll = 20 * time.Millisecond
	// handOverTime is about the least time in which a lock passes from one store to another.
	handOverTime = 2500 * time.Microsecond
	// listenAfterWaiting is how long the next waiter polls before notifications are worth a connection.
	listenAfterWaiting = 20 * time.Millisecond
)

// A pollSchedule says when a wait queue is to be read next. It affects only how soon a waiter is let in, and never whether.
type pollSchedule struct {
	// due is the time of the next read. Zero is at once.
	due time.Time
	// interval is the last wait that was chosen between two reads.
	interval time.Duration
	// notified is set while the database sends a notification when a claim leaves.
	notified bool

	// firstSlot and behind are the slot and the waitqueue.Place.Behind of this client's first waiter, or 0 if that is not known.
	firstSlot int64
	behind    int
	// lastMoved is when the wait queue last moved, as that waiter saw it.
	lastMoved time.Time
	// firstSeen is when the measuring of the wait queue's pace began, and firstBehind is how far behind that waiter was then.
	firstSeen   time.Time
	firstBehind int
}

func (p *pollSchedule) readNow() { p.due = time.Time{} }

// readBy brings the next read forward to t. It ignores a zero t, which is the deadline of a waiter that has none.
func (p *pollSchedule) readBy(t time.Time) {
	if !t.IsZero() && t.Before(p.due) {
		p.due = t
	}
}

// postponeRead moves the next read to d from now, unless a read is wanted at once.
func (p *pollSchedule) postponeRead(d time.Duration) {
	if !p.due.IsZero() {
		p.due = time.Now().Add(d)
	}
}

// backOff doubles the interval after a read has failed.
func (p *pollSchedule) backOff() {
	p.interval = min(max(2*p.interval, time.Millisecond), maxPoll)
	p.readBy(time.Now().Add(p.interval))
}

// moved records that the wait queue has moved, and where the first waiter now stands.
func (p *pollSchedule) moved(first *waitqueue.Place, now time.Time) {
	// A long hold says nothing of the pace after it.
	stoodStill := now.Sub(p.lastMoved) > 2*maxPoll
	if first.Row.Slot != p.firstSlot || stoodStill {
		p.firstSeen = now
		p.firstBehind = first.Behind
	}
	p.firstSlot = first.Row.Slot
	p.behind = first.Behind
	p.lastMoved = now
}

func (p *pollSchedule) forgetFirstWaiter() {
	p.firstSlot = 0
	p.behind = 0
}

// wantsNotifications reports whether the first waiter is next, and has been so for a while.
func (p *pollSchedule) wantsNotifications(now time.Time) bool {
	return p.behind == 1 && now.Sub(p.lastMoved) > listenAfterWaiting
}

// soonestAdmission returns how long the first waiter is sure enough to go on waiting. It allows for the wait queue to move
// half again as fast as it has so far. Otherwise waiters would oversleep, and so keep up a slow pace that they had once measured.
func (p *pollSchedule) soonestAdmission() time.Duration {
	pace := handOverTime
	if places := p.firstBehind - p.behind; places > 0 {
		pace = max(pace, p.lastMoved.Sub(p.firstSeen)/time.Duration(places)*2/3)
	}
	return pace * time.Duration(p.behind-1)
}

// scheduleAfterRead aims the next read at the earliest time at which the
// first waiter could be let in, and backs off while the wait queue does not move.
func (p *pollSchedule) scheduleAfterRead(first *waitqueue.Place, now time.Time) {
	if first.Row.Slot != p.firstSlot || first.Behind < p.behind {
		p.moved(first, now)
	}
	p.behind = first.Behind
	still := now.Sub(p.lastMoved)

	longest := maxPoll
	if p.behind == 1 && !p.notified {
		longest = min(max(nextWaiterPoll, still/500), maxPoll)
	}
	soonestAdmission := p.soonestAdmission()
	p.interval = min(max(soonestAdmission, still/4, minPoll), longest)
	p.readBy(now.Add(p.interval))
}
