package lease

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

// A watch is this client's waiters for one name, and what is known of their wait queue. It decides what to
// read and when, and tells the waiters what each read means for them. The watcher does the reading, and its mutex
// guards the watch. In this file "the first waiter" is the first of this client's; other processes may be ahead of it.
type watch struct {
	name storage.Name
	// waiters has each waiter, by slot, until it is given its result.
	waiters map[int64]*waiter
	cache   queueCache
	// scope is how much of the wait queue the next read should cover.
	scope readScope
	pollSchedule

	// reading is set from beginRead until endRead or failRead.
	reading bool
	// asked has the cached rows that the current read covers. It is nil if the read is of the whole wait queue.
	asked []*storage.Row
	// releasedMeanwhile has the claims that this client has released since the current read began. The read may still show them.
	releasedMeanwhile []storage.Ref

	// evicting is set while an eviction is in flight.
	evicting bool
}

// A readScope is how much of a wait queue is read.
type readScope int

const (
	// wholeQueue covers every row up to the last waiter. It is for a short wait queue.
	wholeQueue readScope = iota
	// nearFirstWaiter covers, by key, only the rows just ahead of the first waiter. It is for a longer wait queue.
	nearFirstWaiter
	// upToFirstWaiter covers every row ahead of the first waiter. It is used
	// once, when a read near that waiter suggests that the rest of the cache is stale.
	upToFirstWaiter
)

func newWatch(name storage.Name) *watch {
	return &watch{
		name:         name,
		waiters:      map[int64]*waiter{},
		pollSchedule: pollSchedule{lastMoved: time.Now()},
	}
}

// join adds a waiter. If another of this client's is still waiting, the new one is behind it and needs no read of its
// own. But waiters that have drawn together come in any order, so one that has been read already may be ahead.
func (w *watch) join(joined *waiter) {
	w.waiters[joined.ref.Slot] = joined
	wasRead := slices.ContainsFunc(w.cache, func(row *storage.Row) bool { return row.Slot == joined.ref.Slot })
	if w.waiters[w.firstSlot] == nil || wasRead {
		w.readNow()
	}
	w.readBy(joined.until)
}

// finish ends a waiter's wait.
func (w *watch) finish(done *waiter, result waitResult) {
	done.tell(result)
	delete(w.waiters, done.ref.Slot)
}

// readByDeadlines makes sure that there is a read when any waiter's time runs out.
func (w *watch) readByDeadlines() {
	for _, waiting := range w.waiters {
		w.readBy(waiting.until)
	}
}

// admitFromCache lets in the waiters that hold according to the cache. It returns
// the place of the first that must still wait, if there is one, and how many it let in.
func (w *watch) admitFromCache() (first *waitqueue.Place, admitted int) {
	for place := range waitqueue.Places(w.cache) {
		waiting := w.waiters[place.Row.Slot]
		if waiting == nil {
			continue
		}
		if place.Verdict != waitqueue.Holds {
			return new(place), admitted
		}
		w.finish(waiting, waiting.admitted(place.Row.Fence))
		admitted++
	}
	return nil, admitted
}

// handOver drops from the cache a claim that this client has released, and lets in the waiters that then
// hold. It reports whether no read is needed for now, which is so if it let a waiter in and another is known to be next.
func (w *watch) handOver(release storage.Release) bool {
	if release.Hold > 0 {
		return false // the claim still counts until its minimum hold has passed
	}
	if w.reading {
		w.releasedMeanwhile = append(w.releasedMeanwhile, release.Ref)
	}
	w.cache.remove(release.Ref)

	first, admitted := w.admitFromCache()
	if first == nil {
		return false
	}
	w.moved(first, time.Now())
	if admitted == 0 {
		return false
	}

	// The next change is most likely another release by this client, which needs no read.
	w.postponeRead(maxPoll / 4)
	w.readByDeadlines()
	return true
}

// beginRead says what to read: the given rows by key or, if there are none, the wait queue up to lastTicket.
func (w *watch) beginRead() (byKey []*storage.Row, lastTicket int64) {
	now := time.Now()
	w.reading = true
	w.releasedMeanwhile = nil
	w.asked = nil
	w.due = now.Add(maxPoll)

	anyOutOfTime := false
	for _, waiting := range w.waiters {
		waiting.expected = true
		lastTicket = max(lastTicket, cmp.Or(waiting.ticket, math.MaxInt64)) // a ticket that is not known may be any
		anyOutOfTime = anyOutOfTime || waiting.outOfTime(now)
	}

	// Only a read of the whole wait queue can tell a waiter to give up. It is also needed if the first
	// waiter's row is not in the cache, or was read before that waiter had joined or had its ticket.
	first := slices.IndexFunc(w.cache, func(row *storage.Row) bool { return w.waiters[row.Slot] != nil })
	firstIsKnown := first >= 0 && w.waiters[w.cache[first].Slot].ticket != 0
	switch {
	case w.scope == wholeQueue || anyOutOfTime || !firstIsKnown:
		return nil, lastTicket
	case w.scope == upToFirstWaiter:
		w.asked = slices.Clone(w.cache[:first+1])
		return nil, w.cache[first].Fence
	default:
		w.asked = w.cache.window(first)
		return w.asked, 0
	}
}

// failRead ends a read that failed, and has it tried again after a delay.
func (w *watch) failRead(err error) {
	w.reading = false
	w.failIfRejected(err)
	w.backOff()
}

// failIfRejected gives every waiter an error that waiting would not cure. The waiters sit out any
// other error. If that outlasts their leases, they draw again, and the draw reports the error.
func (w *watch) failIfRejected(err error) {
	if sqldb.KindOf(err) != sqldb.Rejected {
		return
	}
	for _, waiting := range w.waiters {
		w.finish(waiting, waitResult{err: err})
	}
}

// endRead gives results to the waiters whose wait is over, and schedules the next read.
// If only expired claims are in a waiter's way, it returns the rows among which to evict them.
func (w *watch) endRead(rows []storage.Row) (evict []storage.Row) {
	now := time.Now()
	w.reading = false
	if w.scope == upToFirstWaiter {
		w.scope = nearFirstWaiter
	}
	rows = slices.DeleteFunc(rows, func(row storage.Row) bool { return slices.Contains(w.releasedMeanwhile, row.Ref) })

	var first *waitqueue.Place
	var obstructed bool
	if w.asked == nil {
		first, obstructed = w.applyWholeRead(rows, now)
	} else {
		first, obstructed = w.applyPartialRead(rows)
	}

	if first != nil {
		w.scheduleAfterRead(first, now)
	} else {
		w.forgetFirstWaiter()
		if len(w.waiters) > 0 {
			w.readNow() // these waiters have joined since the whole wait queue was read
		}
	}

	if !obstructed {
		return nil
	}
	return slices.Clone(rows)
}

// applyWholeRead replaces the cache, and judges every waiter. It returns the place of the first
// waiter that must still wait, and whether any waiter has only expired claims in its way.
func (w *watch) applyWholeRead(rows []storage.Row, now time.Time) (first *waitqueue.Place, obstructed bool) {
	w.cache = waitqueue.Order(rows)
	for place := range waitqueue.Places(w.cache) {
		waiting := w.waiters[place.Row.Slot]
		if waiting == nil {
			continue
		}
		waiting.expected = false
		if waiting.ticket == 0 {
			waiting.ticket = place.Row.Fence
			w.scope = scopeFor(len(rows))
		}

		switch {
		case place.Verdict == waitqueue.Holds:
			w.finish(waiting, waiting.admitted(place.Row.Fence))
			continue
		case waiting.givesUp(place.Verdict, now):
			w.finish(waiting, waitResult{err: errs.ErrHeld})
			continue
		case waiting.outOfTime(now):
			// The claims in its way are about to go or stay, so the next read comes soon, and then ever less soon.
			w.readBy(now.Add(max(now.Sub(waiting.until)/4, minPoll)))
		default:
			w.readBy(waiting.until)
		}

		waiting.blocked = true
		obstructed = obstructed || place.Verdict == waitqueue.Obstructed
		if first == nil {
			first = &place
		}
	}

	for _, waiting := range w.waiters {
		if waiting.expected { // its row is missing, has expired, or has no ticket
			w.finish(waiting, waitResult{err: errLapsed})
		}
	}
	return first, obstructed
}

// shortQueue is the longest wait queue that is read whole each time. It is low because
// such a read also steps over the rows that have lately left, which a read by key does not.
const shortQueue = 4

func scopeFor(queueLength int) readScope {
	if queueLength > shortQueue {
		return nearFirstWaiter
	}
	return wholeQueue
}

// applyPartialRead updates the cache from a read that ended at the first waiter. Its results are those of applyWholeRead.
func (w *watch) applyPartialRead(rows []storage.Row) (first *waitqueue.Place, obstructed bool) {
	lastAsked := w.asked[len(w.asked)-1].Slot
	unreadAhead := w.cache.refresh(w.asked, rows)

	// This verdict is from the rows that were read alone, so it never lets the waiter in. The whole cache does that, below.
	if waiting, ok := w.waiters[lastAsked]; ok {
		verdict, found := verdictAmong(rows, waiting)
		if found {
			// If the front of the wait queue has reached these rows, the rows ahead of them have probably gone.
			frontIsNear := verdict != waitqueue.Blocked || len(rows) < len(w.asked)
			if unreadAhead && frontIsNear {
				w.scope = upToFirstWaiter
				w.readNow()
			}
			obstructed = verdict == waitqueue.Obstructed
		} else {
			w.finish(waiting, waitResult{err: errLapsed})
		}
	}

	first, _ = w.admitFromCache()
	w.readByDeadlines()
	return first, obstructed
}

// verdictAmong judges a waiter by these rows alone. It reports false if they do not show the waiter live, with its ticket.
func verdictAmong(rows []storage.Row, waiting *waiter) (verdict waitqueue.Verdict, found bool) {
	for _, place := range waitqueue.Judge(rows) {
		if place.Row.Ref == waiting.ref && place.Row.Fence == waiting.ticket {
			return place.Verdict, true
		}
	}
	return waitqueue.Blocked, false
}
