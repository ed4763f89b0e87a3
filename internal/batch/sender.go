package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	// maxStallDoublings limits how often stallAfter doubles. It doubles with each extra
	// statement in flight, so that a server that hangs is not flooded with connections.
	maxStallDoublings = 4
	// parallelRepeats is how many calls of a batch that was split may be in flight at once.
	// One by one, a full batch on a slow link would keep other names waiting for seconds.
	parallelRepeats = 4
	// maxPassedOver is how many calls of other keys end the search for a batch of one key.
	maxPassedOver = 256
)

// A Sender sends one kind of request, of type Q, in batches. Each request has a result of type R.
type Sender[Q, R any] struct {
	group    *Group
	maxBatch int
	parallel int
	run      func(context.Context, []Q) ([]R, error)
	skipped  func(R) (again, doubtful bool)
	// byKey is set by [Sender.InitByKey].
	byKey bool

	mu    sync.Mutex
	queue []*Call[Q, R]
	// busyKeys has the keys of the calls in flight, and sendTimes has the time of each batch in flight, oldest first.
	busyKeys  map[storage.Key]struct{}
	sendTimes []time.Time
	// stallTimer, if not nil, dispatches again when a batch in flight will have stalled.
	stallTimer *time.Timer
}

// A batch is the calls that share one statement. The zero batch is none.
type batch[Q, R any] struct {
	calls []*Call[Q, R]
	sent  time.Time
}

// Init readies a sender. Its batches have up to maxBatch calls, and unless
// one of them stalls or is split, up to parallel batches are in flight at once.
//
// The function run sends one batch, on a context that belongs to no caller. The function skipped, which may be nil,
// says of a result whether the request is to be sent again alone, and whether the batch may have applied it.
func (s *Sender[Q, R]) Init(
	group *Group, maxBatch, parallel int,
	run func(context.Context, []Q) ([]R, error),
	skipped func(R) (again, doubtful bool),
) {
	s.group = group
	s.maxBatch = maxBatch
	s.parallel = parallel
	s.run = run
	s.skipped = skipped
	s.busyKeys = map[storage.Key]struct{}{}
}

// InitByKey is Init for requests that all need their key's row. A batch then has the calls of one key, in the order in which they came.
func (s *Sender[Q, R]) InitByKey(group *Group, maxBatch, parallel int, run func(context.Context, []Q) ([]R, error)) {
	s.Init(group, maxBatch, parallel, run, nil)
	s.byKey = true
}

// Submit queues calls, and does not wait for their answers.
func (s *Sender[Q, R]) Submit(calls ...*Call[Q, R]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, calls...)
	s.dispatch()
}

// Withdraw takes a call back, and reports true, if the call has never been sent.
func (s *Sender[Q, R]) Withdraw(call *Call[Q, R]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queue, call)
	if i < 0 || call.Repeated {
		return false
	}
	s.queue = slices.Delete(s.queue, i, i+1)
	return true
}

// dispatch starts a goroutine for each batch that may be sent now. The caller holds the mutex.
func (s *Sender[Q, R]) dispatch() {
	for {
		next := s.takeBatch()
		if next.calls == nil {
			return
		}
		s.group.Add()
		go s.work(next)
	}
}

// takeBatch takes the next batch from the queue, if one may be sent now. The caller holds the mutex.
func (s *Sender[Q, R]) takeBatch() batch[Q, R] {
	now := time.Now()
	if len(s.queue) == 0 || !s.hasRoom(now) {
		return batch[Q, R]{}
	}

	var taken, passedOver []*Call[Q, R]
	for _, call := range s.queue {
		if !s.mayJoin(taken, call) {
			if s.byKey && len(taken) > 0 && (call.Key == taken[0].Key || len(passedOver) > maxPassedOver) {
				break // no call may pass an earlier one of its key, and a queue of many keys is not searched to its end
			}
			passedOver = append(passedOver, call)
			continue
		}
		s.busyKeys[call.Key] = struct{}{}
		if !call.Repeated {
			call.Sent = now
		}
		taken = append(taken, call)
		if s.goesAlone(call) || len(taken) == s.maxBatch {
			break
		}
	}

	// The queue may be long, so its tail stays where it is, and the calls that were passed over move up to the tail.
	clear(s.queue[:len(taken)])
	s.queue = s.queue[len(taken):]
	copy(s.queue, passedOver)

	if taken != nil {
		s.sendTimes = append(s.sendTimes, now)
	}
	return batch[Q, R]{calls: taken, sent: now}
}

// mayJoin reports whether a call may be sent now, in one batch with the calls that have been taken.
func (s *Sender[Q, R]) mayJoin(taken []*Call[Q, R], call *Call[Q, R]) bool {
	_, keyIsBusy := s.busyKeys[call.Key]
	if len(taken) == 0 {
		return !keyIsBusy
	}
	keyFits := !keyIsBusy
	if s.byKey {
		keyFits = call.Key == taken[0].Key
	}
	return keyFits && !s.goesAlone(call) && similarTimeouts(call.Timeout, taken[0].Timeout)
}

// goesAlone reports whether a call is kept out of every batch. Calls of one key all wait for the same row, so none can hold up the others.
func (s *Sender[Q, R]) goesAlone(call *Call[Q, R]) bool {
	if s.byKey {
		return call.Repeated
	}
	return call.Alone
}

// similarTimeouts reports whether two calls may share the longer of their time limits. A much longer limit
// would cost a short lease its second try, and the shorter limit would fail a call that had time enough.
func similarTimeouts(a, b time.Duration) bool { return max(a, b)-min(a, b) <= min(a, b)/8 }

// hasRoom reports whether another batch may be sent. If not, it sets a timer for
// when a batch in flight will have stalled. The caller holds the mutex.
func (s *Sender[Q, R]) hasRoom(now time.Time) bool {
	allowed := s.parallel
	if s.queue[0].Repeated {
		allowed = max(s.parallel, parallelRepeats)
	}
	excess := len(s.sendTimes) - allowed
	if excess < 0 {
		return true
	}

	// A batch that has stalled no longer counts. There is room once the oldest excess+1 batches have stalled.
	stallsAt := s.sendTimes[excess].Add(stallAfter << min(excess, maxStallDoublings))
	wait := stallsAt.Sub(now)
	if wait <= 0 {
		return true
	}
	if s.stallTimer == nil {
		s.stallTimer = time.AfterFunc(wait, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.stallTimer = nil
			s.dispatch()
		})
	}
	return false
}

// errReplaced tells a goroutine that its statement took too long, and that another goroutine has answered the calls.
var errReplaced = errors.New("another goroutine has taken over the task")

// work sends a batch, and then further batches until none is ready. It counts as one task of the group.
func (s *Sender[Q, R]) work(current batch[Q, R]) {
	for current.calls != nil {
		results, err := s.send(current)
		if errors.Is(err, errReplaced) {
			return // the replacement ends the task
		}
		current = s.finish(current, results, err)
	}
	s.group.Done()
}

// send runs one batch's statement, with a time limit.
//
// Some drivers do not return when their context ends. sqldb.CallWithTimeout deals with that by running each
// statement on a goroutine of its own. To spare the usual case that cost, send runs the statement on
// this goroutine, and only if the driver does not return does another goroutine carry on with the work.
func (s *Sender[Q, R]) send(b batch[Q, R]) ([]R, error) {
	slices.SortStableFunc(b.calls, func(x, y *Call[Q, R]) int { return x.Key.Compare(y.Key) })
	requests := make([]Q, len(b.calls))
	timeout := b.calls[0].Timeout
	for i, call := range b.calls {
		requests[i] = call.Request
		timeout = max(timeout, call.Timeout)
	}
	ctx, cancel := context.WithTimeout(s.group.Context, timeout)
	defer cancel()

	// Whichever goroutine sets answered first is the one that answers the calls.
	var answered atomic.Bool
	stopWatching := context.AfterFunc(ctx, func() {
		time.AfterFunc(sqldb.HungDriverWait, func() {
			if answered.CompareAndSwap(false, true) {
				next := s.finish(b, nil, sqldb.TimedOut(timeout, sqldb.ErrDriverHung))
				s.work(next)
			}
		})
	})
	defer stopWatching()

	results, err := s.run(ctx, requests)
	if !answered.CompareAndSwap(false, true) {
		return nil, errReplaced
	}
	if err != nil && ctx.Err() != nil {
		return nil, sqldb.TimedOut(timeout, err)
	}
	return results, err
}

// finish answers a batch's calls, and returns the next batch for this goroutine to send, if one is ready.
func (s *Sender[Q, R]) finish(b batch[Q, R], results []R, err error) batch[Q, R] {
	// A call is its caller's again once it has been answered, so the keys are copied first.
	keys := make([]storage.Key, len(b.calls))
	for i, call := range b.calls {
		keys[i] = call.Key
	}
	repeats := s.answer(b.calls, results, err)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.busyKeys, key)
	}
	i := slices.Index(s.sendTimes, b.sent)
	s.sendTimes = slices.Delete(s.sendTimes, i, i+1)
	s.queue = slices.Insert(s.queue, 0, repeats...)

	next := s.takeBatch()
	s.dispatch()
	return next
}

// answer gives each call its result or the error, except for the calls that it returns. Those are to be sent again alone.
func (s *Sender[Q, R]) answer(calls []*Call[Q, R], results []R, err error) (repeats []*Call[Q, R]) {
	// One row can make a whole batch busy, or have it rejected. Any other failure would only be multiplied by a split.
	kind := sqldb.KindOf(err)
	oneRowMayBeToBlame := kind == sqldb.Rejected || (kind == sqldb.Busy && !s.byKey)
	split := err != nil && len(calls) > 1 && oneRowMayBeToBlame

	for i, call := range calls {
		repeat := split
		if err == nil && s.skipped != nil {
			skipped, doubtful := s.skipped(results[i])
			repeat = skipped
			call.Doubtful = call.Doubtful || doubtful
		}

		switch {
		case repeat:
			call.Alone = true
			call.Repeated = true
			repeats = append(repeats, call)
		case err != nil:
			call.Err = err
			call.Done()
		default:
			call.Result = results[i]
			call.Done()
		}
	}
	return repeats
}
