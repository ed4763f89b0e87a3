// Package batch lets requests that arrive together share a statement.
//
// There is no timer to gather them: a lone request goes at once, and those that
// arrive while it is out go together when it returns.
package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// stall is how long a statement may hold up those behind it. It doubles with
// the number that are out, so that a hung server is not flooded with connections.
const (
	stall        = 20 * time.Millisecond
	maxDoublings = 4
)

// singly is how many calls of a group that was split may be out at once. One by
// one, a full group on a slow link would keep other names waiting for seconds.
const singly = 4

// A Call is one request and, once it is done, its answer.
type Call[Q, R any] struct {
	Request Q
	// Key orders a group. Calls with one key are never out together.
	Key     storage.Key
	Timeout time.Duration
	// Alone keeps a call that may block out of any group.
	Alone bool
	// Done is called once, and must not block.
	Done func()

	// Sent is a moment before the request first went out.
	Sent time.Time
	// Repeated is set if the request went in a group before it was sent alone, and Doubtful if that group said that it may have applied it.
	Repeated, Doubtful bool
	Result             R
	Err                error
}

// A Group is what one client's senders share.
type Group struct {
	async.Tasks
	// Context is the parent of every statement's.
	Context context.Context
}

// A Sender sends one kind of request.
type Sender[Q, R any] struct {
	crew            *Group
	width, parallel int
	run             func(context.Context, []Q) ([]R, error)
	skipped         func(R) (again, doubtful bool)

	mu      sync.Mutex
	queue   []*Call[Q, R]
	out     map[storage.Key]struct{}
	started []time.Time // of the groups that are out
	alarm   *time.Timer
}

// Init readies a sender whose groups are up to width long, with usually no more
// than parallel out at once. run answers a group, on a context that is no
// caller's. skipped, if not nil, picks out the results to be sent again alone.
func (s *Sender[Q, R]) Init(crew *Group, width, parallel int, run func(context.Context, []Q) ([]R, error), skipped func(R) (again, doubtful bool)) {
	s.crew, s.width, s.parallel, s.run, s.skipped = crew, width, parallel, run, skipped
	s.out = map[storage.Key]struct{}{}
}

// Submit queues calls.
func (s *Sender[Q, R]) Submit(calls ...*Call[Q, R]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, calls...)
	s.dispatch()
}

// Withdraw takes a call back, and reports true, if it has never gone out.
func (s *Sender[Q, R]) Withdraw(c *Call[Q, R]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queue, c)
	if i < 0 || c.Repeated {
		return false
	}
	s.queue = slices.Delete(s.queue, i, i+1)
	return true
}

// dispatch starts what may start.
func (s *Sender[Q, R]) dispatch() {
	for {
		group, sent := s.next()
		if group == nil {
			return
		}
		s.crew.Add()
		go s.work(group, sent)
	}
}

// next takes a group from the queue, if there is one and room for it.
func (s *Sender[Q, R]) next() ([]*Call[Q, R], time.Time) {
	now := time.Now()
	if len(s.queue) == 0 || !s.room(now) {
		return nil, now
	}
	var group, passed []*Call[Q, R]
	seen := 0
	for _, c := range s.queue {
		seen++
		if _, busy := s.out[c.Key]; busy || group != nil && (c.Alone || !alike(c.Timeout, group[0].Timeout)) {
			passed = append(passed, c)
			continue
		}
		s.out[c.Key] = struct{}{}
		if !c.Repeated {
			c.Sent = now
		}
		if group = append(group, c); c.Alone || len(group) == s.width {
			break
		}
	}
	clear(s.queue[:len(group)])
	s.queue = s.queue[len(group):]
	copy(s.queue[:seen-len(group)], passed)
	if group != nil {
		s.started = append(s.started, now)
	}
	return group, now
}

// alike reports whether two calls may share the longer of their time limits. A much longer one would cost
// a short lease its second try, and the shorter one would fail a call that had time enough.
func alike(a, b time.Duration) bool { return max(a, b)-min(a, b) <= min(a, b)/8 }

// room reports whether another group may go. If not, it sets an alarm for when one will have stalled.
func (s *Sender[Q, R]) room(now time.Time) bool {
	extra := len(s.started) - s.parallel
	if s.queue[0].Repeated {
		extra = len(s.started) - max(s.parallel, singly)
	}
	if extra < 0 {
		return true
	}
	wait := s.started[extra].Add(stall << min(extra, maxDoublings)).Sub(now)
	if wait <= 0 {
		return true
	}
	if s.alarm == nil {
		s.alarm = time.AfterFunc(wait, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.alarm = nil
			s.dispatch()
		})
	}
	return false
}

// work sends groups until there are none, and is one task.
func (s *Sender[Q, R]) work(group []*Call[Q, R], sent time.Time) {
	for group != nil {
		results, err := s.send(group, sent)
		if errors.Is(err, errReplaced) {
			return
		}
		group, sent = s.answer(group, sent, results, err)
	}
	s.crew.Done()
}

var errReplaced = errors.New("another goroutine has taken over the task")

// send runs one group. It is sqldb.Within turned inside out, to spare the
// usual case a goroutine: only if the driver straggles does another carry on.
func (s *Sender[Q, R]) send(group []*Call[Q, R], sent time.Time) ([]R, error) {
	slices.SortFunc(group, func(a, b *Call[Q, R]) int { return a.Key.Compare(b.Key) })
	requests := make([]Q, len(group))
	timeout := group[0].Timeout
	for i, c := range group {
		requests[i], timeout = c.Request, max(timeout, c.Timeout)
	}
	ctx, cancel := context.WithTimeout(s.crew.Context, timeout)
	defer cancel()
	var settled atomic.Bool
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(sqldb.Straggle, func() {
			if !settled.Swap(true) {
				s.work(s.answer(group, sent, nil, sqldb.TimedOut(timeout, sqldb.ErrStraggled)))
			}
		})
	})()
	results, err := s.run(ctx, requests)
	switch {
	case settled.Swap(true):
		return nil, errReplaced
	case err != nil && ctx.Err() != nil:
		return nil, sqldb.TimedOut(timeout, err)
	}
	return results, err
}

// answer settles a group's calls, and returns the next group.
func (s *Sender[Q, R]) answer(group []*Call[Q, R], sent time.Time, results []R, err error) ([]*Call[Q, R], time.Time) {
	// One row can make a whole group busy or bad. Any other failure would only
	// be multiplied by sending the group singly.
	kind := sqldb.KindOf(err)
	split := err != nil && len(group) > 1 && (kind == sqldb.Busy || kind == sqldb.Rejected)
	var again []*Call[Q, R]
	keys := make([]storage.Key, len(group))
	for i, c := range group {
		keys[i] = c.Key
		alone := split
		if err == nil && s.skipped != nil {
			skipped, doubtful := s.skipped(results[i])
			alone, c.Doubtful = skipped, c.Doubtful || doubtful
		}
		switch {
		case alone:
			c.Alone, c.Repeated = true, true
			again = append(again, c)
		case err != nil:
			c.Err = err
			c.Done()
		default:
			c.Result = results[i]
			c.Done()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.out, key)
	}
	i := slices.Index(s.started, sent)
	s.started = slices.Delete(s.started, i, i+1)
	s.queue = slices.Insert(s.queue, 0, again...)
	group, sent = s.next()
	s.dispatch()
	return group, sent
}
