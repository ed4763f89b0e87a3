package queue

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// heldBytes bounds the bodies that a worker holds at once.
	heldBytes = 32 << 20
	// quick is how long a call may take if work is to be taken ahead for it, and stale how long that is kept from other workers.
	quick, stale = 50 * time.Millisecond, 250 * time.Millisecond
	// lookAgain is the pause before something is tried again that gives no sign when it is over.
	lookAgain = 20 * time.Millisecond
	// lastTurns is how long a worker that has stopped goes on trying to record its results.
	lastTurns = 2 * time.Second
)

// DefaultWorkers is the most calls at once, unless the user says otherwise.
const DefaultWorkers = 10

// A Worker serves one queue.
type Worker struct {
	Engine *Engine
	Queue  int64
	// Name is what logs call it.
	Name string
	Policy
	// Workers is the most calls at once, and CallSize the most jobs in one.
	// Ahead is the most calls that are taken before there is room for them.
	Workers, CallSize, Ahead int
	// PerKey is the most rows of one key that are held at once, where keys have no order.
	PerKey int
	// Spare is the most calls that do not count towards Workers because they are slow: see AwaitReceiver.
	Spare int
	// Timeout and TTL may be 0, for none and for the store's.
	Timeout, TTL time.Duration
	// HandlerTimesItself is set if Handle applies Timeout, because a part of its call is not to count.
	HandlerTimesItself bool
	// Prepare, if set, is called first, and again until it succeeds.
	Prepare func(context.Context) error
	// Handle's outcome is a failure if it has an error.
	Handle func(context.Context, []*Job) Outcome
	// Event, if set, says what an attempt is to observers. The engine fills in how it ended.
	Event func(*Job) dblock.Event

	pacer loop.Pacer
	crew  crew
	nudge chan struct{}

	receivers receivers

	mu sync.Mutex
	// busy is set while the store counts this worker as under way.
	busy, ended bool
	kicked      bool
	gone        []int64

	// The rest belongs to Run's goroutine. held has the jobs whose results have not been recorded, and results those that have ended.
	held    map[*Job]struct{}
	results []result
	// doubt is set from a turn that failed until one has looked for what that left.
	doubt bool
	last  reply
	// stalledSince is when a suspect began to wait for the worker's other rows.
	stalledSince time.Time
	// resting is when a worker whose errors are nobody's fault may next take work.
	resting time.Time
	// lastSuccess is when a batch last succeeded. recoveries counts the rows that kept failing, and have succeeded since such a row last failed.
	lastSuccess time.Time
	recoveries  int
}

// Run serves the queue until it is halted, or meets an error that will not pass. It returns once every call has.
func (w *Worker) Run(ctx context.Context) error {
	e := w.Engine
	leave, err := e.Host.Enter()
	if err != nil {
		return err
	}
	defer leave()
	w.pacer, w.crew.worker, w.nudge, w.held = e.Host.Pacer(), w, make(chan struct{}, 1), map[*Job]struct{}{}
	w.Notify(nil)
	defer w.rest(true)
	defer e.isolating.CompareAndSwap(w, nil)

	for pause := loop.OutagePauses(); w.Prepare != nil; {
		failure := w.Prepare(ctx)
		if failure == nil {
			break
		}
		if err := w.pacer.BackOff(ctx, &pause, w.Name, failure); err != nil {
			return err
		}
	}
	watch := e.Watch(w.Queue, false, w.Notify)
	defer watch.Close()
	for pause := loop.OutagePauses(); err == nil; {
		granted := false
		failure := e.Hold(ctx, w.TTL, func(held context.Context, lock *dblock.Lock, holder int64) {
			granted, pause = true, loop.OutagePauses()
			if err = w.serve(ctx, shift{held, lock, holder, watch}); err != nil {
				w.drain(ctx, holder) // before the lock is given up, or the rows would look like a crash's
			}
		})
		if !granted {
			if err = w.pacer.BackOff(ctx, &pause, w.Name, failure); err != nil {
				w.drain(ctx, 0)
			}
		}
	}
	return err
}

// A shift is the time under one lock.
type shift struct {
	ctx    context.Context
	lock   *dblock.Lock
	holder int64
	watch  *Watch
}

// Notify says that work is due, or that these holders have gone.
func (w *Worker) Notify(gone []int64) {
	w.mu.Lock()
	if w.kicked = true; !w.busy && !w.ended {
		w.busy = true
		w.pacer.Underway.Add()
	}
	for _, holder := range gone {
		if !slices.Contains(w.gone, holder) {
			w.gone = append(w.gone, holder)
		}
	}
	w.mu.Unlock()
	w.rouse()
}

func (w *Worker) rouse() {
	select {
	case w.nudge <- struct{}{}:
	default:
	}
}

// rest stops counting the worker as under way, unless it has been notified meanwhile.
func (w *Worker) rest(forGood bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended = forGood; w.busy && (forGood || !w.kicked) {
		w.busy = false
		w.pacer.Underway.Done()
	}
}

func (w *Worker) news() (kicked bool, gone []int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kicked, gone, w.kicked, w.gone = w.kicked, w.gone, false, nil
	return kicked, gone
}

// serve takes turns as they are needed. It returns nil if the lock is lost.
func (w *Worker) serve(ctx context.Context, s shift) error {
	turns, cancel := async.Until(s.ctx, w.pacer.Stopping)
	defer cancel()
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	hungry, pause := true, loop.OutagePauses()
	for retry := time.Now(); turns.Err() == nil && s.ctx.Err() == nil; {
		bell := w.pacer.Wakeups.Next()
		fresh, active, waiting := w.crew.collect(time.Now().Add(-stale))
		kicked, gone := w.news()
		w.results, hungry = append(w.results, fresh...), hungry || kicked || w.last.more
		w.learn(fresh)
		req := w.request(s.holder, active, fresh)
		req.gone = gone
		unfinished := len(w.results) > 0 || w.doubt || w.last.stalled
		if len(fresh) > 0 || gone != nil || hungry && req.appetite.rows > 0 || w.last.more && w.last.parked > 0 || unfinished && time.Now().After(retry) {
			jobs, failure := w.turn(turns, req)
			if w.start(s, jobs); failure != nil {
				if turns.Err() != nil {
					break
				}
				if err := w.pacer.BackOff(ctx, &pause, w.Name, failure); err != nil {
					return err
				}
			} else {
				pause = loop.OutagePauses()
			}
			if len(jobs) > 0 || len(fresh) > 0 {
				s.watch.Expect(BusyPoll)
			}
			hungry, retry = failure != nil || req.appetite.rows == 0 || len(jobs) == req.appetite.rows, time.Now().Add(lookAgain)
			continue
		}

		wait := time.Hour
		switch {
		case unfinished:
			wait = time.Until(retry)
		case waiting:
			wait = stale / 4
		case time.Now().Before(w.resting):
			wait = time.Until(w.resting)
		}
		if len(w.held) == 0 {
			w.rest(false)
		}
		alarm.Reset(wait)
		select {
		case <-w.nudge:
		case <-alarm.C:
		case <-turns.Done():
		case <-bell:
			w.resting = time.Time{}
		}
	}
	return w.pacer.Halted(ctx)
}

// learn updates what the worker knows of its receivers.
func (w *Worker) learn(fresh []result) {
	for _, r := range fresh {
		if w.Endless {
			w.noteBatchResult(r)
		}
		if w.PerKey > 0 {
			w.noteHanging(r)
		}
	}
}

// request says what the next turn is to settle, and how much it may take.
func (w *Worker) request(holder int64, active int, fresh []result) request {
	req := request{Policy: w.Policy, holder: holder, callSize: w.CallSize, retrySize: w.retrySize(), results: slices.Clone(w.results[:min(len(w.results), sqldb.MostIDs)])}
	a := appetite{bytes: heldBytes, perKey: w.PerKey, held: map[string]int{}, empty: active == 0}
	mostCalls := w.allowForSlowCalls(&a)
	ended := make(map[*Job]bool, len(req.results))
	for _, r := range req.results {
		ended[r.job] = true
	}
	if w.doubt {
		req.known = map[int64]int64{}
	}
	isolating := false
	for j := range w.held {
		if w.doubt && j.Holder == holder {
			req.known[j.Seq] = max(req.known[j.Seq], j.Claims)
		}
		if !ended[j] {
			a.bytes, isolating = a.bytes-j.Size, isolating || j.Solo == Alone
			a.hanging.charge(j.Row)
			if w.PerKey > 0 && j.Holder == holder { // the end of an earlier holder's job may not bring a turn to its key
				a.held[j.Key]++
			}
		}
	}
	if !isolating {
		w.Engine.isolating.CompareAndSwap(w, nil)
	}

	// Work is taken ahead only as far as the calls since the last turn say that it will soon be started.
	ahead := 0
	for _, r := range fresh {
		if r.started && r.took < quick {
			ahead += 2
		}
	}
	if !isolating && time.Now().After(w.resting) {
		a.rows = min(max(mostCalls+min(ahead, w.Ahead)-active, 0)*w.CallSize, sqldb.MostIDs)
	}
	if w.Isolate {
		a.suspect = w.suspects(active)
	}
	if req.appetite, req.scan = a, a.rows; a.rows > 0 || w.last.parked > 0 {
		// Where keys only limit, it looks further, so that one key's backlog is out of the others' way before they need the room.
		req.scan = min(a.rows+2*w.last.parked+8*min(w.PerKey, 4), sqldb.MostIDs)
	}
	return req
}

// suspects returns the rule for a row that was in a crash. It runs once the worker has nothing else running, and the store no other
// suspect. If that takes a TTL, it runs beside them, where a crash will not count against it.
func (w *Worker) suspects(active int) func() (Solo, bool) {
	overdue := !w.stalledSince.IsZero() && time.Since(w.stalledSince) > cmp.Or(w.TTL, w.Engine.Host.TTL())
	return func() (Solo, bool) {
		if active == 0 && (w.Engine.isolating.CompareAndSwap(nil, w) || w.Engine.isolating.Load() == w) {
			return Alone, true
		}
		return Together, overdue
	}
}

// turn takes one, and returns the jobs that it has taken.
func (w *Worker) turn(ctx context.Context, req request) ([]*Job, error) {
	r, err := Turn(ctx, w.Engine, w.Queue, func(tx Tx) (reply, error) { return tx.serve(req) })
	if err != nil {
		w.doubt, w.last = true, reply{}
		return nil, err
	}
	w.doubt, w.results = r.unsure && req.known != nil, append(w.results[len(req.results):], r.waiting...)
	for _, s := range r.settled {
		delete(w.held, s.job)
	}
	w.report(r.settled)
	switch suspect := len(r.jobs) > 0 && r.jobs[0].Crashes > 0; {
	case r.stalled && w.stalledSince.IsZero():
		w.stalledSince = time.Now()
	case r.stalled, req.appetite.rows == 0, suspect && r.jobs[0].Solo != Alone:
	default:
		w.stalledSince = time.Time{}
	}
	w.last = reply{parked: r.parked, stalled: r.stalled, more: r.more}
	return r.jobs, nil
}

func (w *Worker) start(s shift, jobs []*Job) {
	for _, j := range jobs {
		j.lock, w.held[j] = s.lock, struct{}{}
	}
	var calls []call
	for _, some := range packApart(jobs, w.CallSize, w.retrySize()) {
		calls = append(calls, call{some, s.ctx, time.Now()})
	}
	w.crew.add(calls...)
}

// drain hands back what has not started, waits for what has, and records it all. What it cannot record is freed as after a crash.
func (w *Worker) drain(ctx context.Context, holder int64) {
	ctx = context.WithoutCancel(ctx)
	for since := time.Now(); ; {
		fresh, active, _ := w.crew.collect(time.Now().Add(time.Hour))
		if w.results = append(w.results, fresh...); len(fresh) > 0 {
			since = time.Now()
		}
		if (len(w.results) > 0 || w.doubt) && time.Since(since) < lastTurns {
			req := w.request(holder, active, nil)
			req.scan, req.appetite.rows = 0, 0
			bounded, cancel := context.WithDeadline(ctx, since.Add(lastTurns))
			_, err := w.turn(bounded, req)
			if cancel(); sqldb.IsBadSetup(err) {
				since = time.Time{}
			} else if len(w.results) > 0 || w.doubt {
				time.Sleep(lookAgain)
			}
			continue
		}
		if active == 0 {
			return
		}
		<-w.nudge
	}
}
