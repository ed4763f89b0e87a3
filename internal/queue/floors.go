package queue

import (
	"sync"
	"time"

	"github.com/dblock/dblock/internal/queue/store"
)

// A server keeps the index entries of finished rows for as long as any snapshot may need them, as that of a nightly dump does.
// They lie at the start of each range that a worker reads, so every scan takes longer than the last. A floor is a place in
// such a range, from which a scan starts instead.
//
// Floors are used only while a full poll, which has none, is slow. There are two kinds:
//
//   - A queue's floor is a place among its ready rows. It is only a guess, since a row can commit late, or be handed back by another process.
//     The next full poll finds such a row. Its key waits for it meanwhile, so the order is kept.
//   - A key's floor is the seq of its first row, as last seen. Where keys are ordered that is exact, since a new row always
//     has a higher seq. Elsewhere it is a guess, and is checked before a key is taken to have no backlog.
//
// The table of inflow has a floor too, which package store keeps.

const (
	// slowPoll is the longest that a full poll may take without floors being used.
	slowPoll = 2 * time.Millisecond
	// While they are used, full polls take about one part in fullPollSpacing of the time. They come at least every longestFullPollGap.
	fullPollSpacing    = 50
	longestFullPollGap = 5 * time.Second
	// lateCommitMargin is how far, and for how long, a queue's floor stays behind its front, for the sake of transactions that have yet to commit.
	lateCommitMargin = 250 * time.Millisecond
	// mostKeyFloors bounds the memory for keys' floors.
	mostKeyFloors = 50_000
)

// A fullPollSchedule decides from the time that full polls take whether floors are needed, and when the next full poll is.
type fullPollSchedule struct {
	lastTook time.Duration
	next     time.Time
}

// polled takes in a full poll, and reports whether floors are needed. One slow poll may be chance, so it takes two in a row.
func (s *fullPollSchedule) polled(took time.Duration, now time.Time) (slow bool) {
	cost := min(took, s.lastTook)
	s.lastTook = took
	s.next = now.Add(min(cost*fullPollSpacing, longestFullPollGap))
	return cost > slowPoll
}

// A front is where a queue's due rows were last seen. The zero value is the beginning of time.
type front struct {
	// first and last are those of the rows that were read.
	first, last store.Position
	// lateUntil is how long rows are expected to commit that were due a little earlier than first.
	lateUntil time.Time
}

// newFront returns the front after a read that has come to the end of the due rows.
func newFront(first, last store.Position, now time.Time) front {
	return front{first: first, last: last, lateUntil: now.Add(lateCommitMargin)}
}

// afterScan returns the front after a scan from its floor. full is set if there were more rows than the scan could read.
func (f front) afterScan(due []store.Row, full bool, now time.Time) front {
	if len(due) == 0 {
		f.first = f.last // the rows that were seen before have all left, or are being claimed
		return f
	}
	first := due[0].Position()
	last := due[len(due)-1].Position()
	if full { // a late commit belongs behind such a backlog, and needs no margin
		return front{first: first, last: last}
	}
	return newFront(first, last, now)
}

// including returns the front once rows have become ready in their old places.
func (f front) including(readied []store.Row) front {
	for _, row := range readied {
		if row.Position().Compare(f.first) < 0 {
			f.first = row.Position()
		}
	}
	return f
}

func (f front) floor(now time.Time) store.Position {
	if now.Before(f.lateUntil) {
		return store.Position{Due: max(f.first.Due.Add(-lateCommitMargin), 0)}
	}
	return f.first
}

// floors has a client's floors. It is safe for concurrent use, and its zero value has none.
type floors struct {
	mu sync.Mutex
	// Both maps are nil unless floors are in use.
	fronts map[int64]front
	keys   map[keyOfQueue]int64
}

type keyOfQueue struct {
	queue int64
	key   string
}

// use begins or ends the use of floors. Ending it forgets them.
func (f *floors) use(needed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !needed {
		f.fronts = nil
		f.keys = nil
	} else if f.fronts == nil {
		f.fronts = map[int64]front{}
		f.keys = map[keyOfQueue]int64{}
	}
}

// forgetKeys has each key read from its beginning again.
func (f *floors) forgetKeys() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.keys)
}

// of returns one queue's floors, for a read that is about to begin.
func (f *floors) of(queue int64) queueFloors {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fronts == nil {
		return queueFloors{}
	}
	return queueFloors{all: f, queue: queue, front: f.fronts[queue]}
}

// queueFloors are one queue's floors, as one read uses them. In the zero value floors are not in use.
type queueFloors struct {
	all   *floors
	queue int64
	front front
}

func (q queueFloors) inUse() bool { return q.all != nil }

// ofKey returns a key's floor, which is 0 if it has none.
func (q queueFloors) ofKey(key string) int64 {
	if !q.inUse() {
		return 0
	}
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	return q.all.keys[keyOfQueue{q.queue, key}]
}

// learn takes in what the read has found. If that read was in a transaction, the transaction must have committed.
func (q queueFloors) learn(found front, heads map[string]store.Head, now time.Time) {
	if !q.inUse() {
		return
	}
	f := q.all
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fronts == nil {
		return
	}

	// Another read may have lowered the floor meanwhile, for a row that this one has not seen.
	current := f.fronts[q.queue]
	if current == q.front || found.floor(now).Compare(current.floor(now)) < 0 {
		f.fronts[q.queue] = found
	}

	if len(f.keys)+len(heads) > mostKeyFloors {
		clear(f.keys)
	}
	for key, head := range heads {
		f.keys[keyOfQueue{q.queue, key}] = head.Seq
	}
}
