package queue

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Where keys have no order, each is a receiver, and any number of them may hang. Two rules keep those from holding up the rest.
//
// A call that has waited a moment for its receiver no longer counts as one of the workers, up to Worker.Spare such calls.
// That covers receivers that nobody knew would hang.
//
// A key whose last call hung is known to hang. All such keys together get half of the calls at most, and their
// other rows are postponed, which uses no attempt. That covers more receivers than there are spare calls.

const (
	// spareBytes bounds the bodies of slow calls that do not count towards heldBytes.
	spareBytes = 96 << 20
	// catchUp is how many times Workers may start beside the workers themselves while calls are slow.
	// It makes up for the moment for which each slow call did hold a worker.
	catchUp = 3
	// hangTime is how long a call must take to fail for it to have hung, unless half of the timeout is less.
	hangTime = 3 * time.Second
	// longestPostponement is the most that a row is put off at a time, unless the timeout is less.
	longestPostponement = 15 * time.Second
	// mostHangingKeys bounds the memory for keys that hang, and are never called again.
	mostHangingKeys = 100_000
)

// receivers is what a worker knows of the receivers that are slow.
type receivers struct {
	slowCalls, slowBytes atomic.Int64
	// hanging is the set of keys whose last call hung. Transactions read it. Only Run's goroutine writes it, and uses hangingCount.
	hanging      sync.Map
	hangingCount int
}

// AwaitReceiver says that a job's call now only waits for its receiver, until done is called. If that is not soon, the worker starts another.
func (w *Worker) AwaitReceiver(j *Job) (done func()) {
	if w.Spare == 0 {
		return func() {}
	}
	timer := time.AfterFunc(quick, func() {
		w.receivers.slowCalls.Add(1)
		w.receivers.slowBytes.Add(j.Size)
		w.rouse()
	})
	return func() {
		if !timer.Stop() {
			w.receivers.slowCalls.Add(-1)
			w.receivers.slowBytes.Add(-j.Size)
		}
	}
}

// mostCalls returns how many calls may be under way while so many of them are slow.
func (w *Worker) mostCalls(slow int) int {
	slow = min(max(slow, 0), w.Spare)
	return w.Workers + slow + min(slow, catchUp*w.Workers)
}

// noteHanging learns from a result whether its key hangs.
func (w *Worker) noteHanging(r result) {
	if r.Ending != Succeeded && r.Ending != Failed {
		return
	}
	known := &w.receivers
	hung := r.Ending == Failed && r.took >= min(hangTime, w.Timeout/2)
	if !hung {
		if _, was := known.hanging.LoadAndDelete(r.job.Key); was {
			known.hangingCount--
		}
		return
	}
	if known.hangingCount == mostHangingKeys {
		known.hanging.Clear()
		known.hangingCount = 0
	}
	if _, was := known.hanging.LoadOrStore(r.job.Key, nil); !was {
		known.hangingCount++
	}
}

// A hangingShare is the room that is left for the keys that are known to hang. The zero value knows of none.
type hangingShare struct {
	keys  *sync.Map
	rows  int
	bytes int64
	// postponement is how long a row that gets no room is put off.
	postponement time.Duration
}

// allowForSlowCalls widens an appetite by what the slow calls hold, and gives it the whole share for the keys that hang.
func (w *Worker) allowForSlowCalls(a *appetite) (mostCalls int) {
	slow := int(w.receivers.slowCalls.Load())
	mostBytes := int64(heldBytes)
	if w.Spare > 0 {
		mostBytes += spareBytes
		a.bytes += min(w.receivers.slowBytes.Load(), spareBytes)
		if slow > w.Spare/2 { // the rest of the spare calls then go round as many keys as they can
			a.perKey = 1
		}
	}
	if w.receivers.hangingCount > 0 {
		longest := min(w.Timeout, longestPostponement)
		a.hanging = hangingShare{
			keys: &w.receivers.hanging, rows: max((w.Workers+w.Spare)/2, 1), bytes: mostBytes / 2,
			postponement: longest - rand.N(longest/2+1),
		}
	}
	return w.mostCalls(slow)
}

func (s *hangingShare) covers(r Row) bool {
	if s.keys == nil {
		return false
	}
	_, hangs := s.keys.Load(r.Key)
	return hangs
}

// charge counts a row that the worker holds against the share, if its key hangs.
func (s *hangingShare) charge(r Row) {
	if s.covers(r) {
		s.rows--
		s.bytes -= r.Size
	}
}

// excludes reports whether a row must wait because its key hangs. A parked one always must: it
// would take the room that its key has just left, and a key that has recovered might never get any.
func (s *hangingShare) excludes(r Row) bool {
	return s.covers(r) && (r.State == Parked || s.rows <= 0 || r.Size > s.bytes)
}

// postpone makes rows ready, and due after d.
func (t Tx) postpone(rows []Row, d time.Duration) error {
	return t.update(seqsOf(rows), `state = 0, due = {time} + ?`, d.Microseconds())
}
