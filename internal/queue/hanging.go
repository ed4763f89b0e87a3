package queue

import (
	"sync"
	"time"

	"github.com/dblock/dblock/internal/queue/store"
)

// Where keys have no order, each key is a receiver, and any number of them may hang. Two rules keep those from holding up the rest.
//
// A call that has waited a moment for its receiver no longer counts as one of the workers, up to Limits.SpareCalls such calls.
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

// mostCalls returns how many calls may be under way while so many of them are slow.
func (l Limits) mostCalls(slow int) int {
	slow = min(max(slow, 0), l.SpareCalls)
	return l.Workers + slow + min(slow, catchUp*l.Workers)
}

// hangingKeys is the set of keys whose last call hung. Only the scheduler changes it, or reads count.
// A queue transaction that has timed out may still be reading keys meanwhile.
type hangingKeys struct {
	keys  sync.Map
	count int
}

// learn takes in a result. timeout is that of a call.
func (h *hangingKeys) learn(r result, timeout time.Duration) {
	switch {
	case r.ending == failed && r.took >= min(hangTime, timeout/2):
		h.add(r.job.Key)
	case r.ending == failed, r.ending == succeeded:
		h.remove(r.job.Key)
	}
}

func (h *hangingKeys) add(key string) {
	if h.count == mostHangingKeys {
		h.keys.Clear()
		h.count = 0
	}
	if _, known := h.keys.LoadOrStore(key, nil); !known {
		h.count++
	}
}

func (h *hangingKeys) remove(key string) {
	if _, known := h.keys.LoadAndDelete(key); known {
		h.count--
	}
}

// share returns the whole room for the keys that hang.
func (h *hangingKeys) share(limits Limits, timeout time.Duration) hangingShare {
	if h.count == 0 {
		return hangingShare{}
	}
	mostBytes := int64(heldBytes)
	if limits.SpareCalls > 0 {
		mostBytes += spareBytes
	}
	return hangingShare{
		keys:         &h.keys,
		rows:         max((limits.Workers+limits.SpareCalls)/2, 1),
		bytes:        mostBytes / 2,
		postponement: min(timeout, longestPostponement),
	}
}

// A hangingShare is the room that is left for the keys that are known to hang. The zero value knows of no such key.
type hangingShare struct {
	keys  *sync.Map
	rows  int
	bytes int64
	// postponement is the longest that a row which gets no room is put off.
	postponement time.Duration
}

func (s *hangingShare) covers(row store.Row) bool {
	if s.keys == nil {
		return false
	}
	_, hangs := s.keys.Load(row.Key)
	return hangs
}

// charge counts a row that the worker holds against the share, if its key hangs.
func (s *hangingShare) charge(row store.Row) {
	if s.covers(row) {
		s.rows--
		s.bytes -= row.Size
	}
}

// excludes reports whether a row must wait because its key hangs. A parked row always must: it
// would take the room that its key has just left, and a key that has recovered might never get any.
func (s *hangingShare) excludes(row store.Row) bool {
	if !s.covers(row) {
		return false
	}
	return row.State == store.Parked || s.rows <= 0 || row.Size > s.bytes
}
