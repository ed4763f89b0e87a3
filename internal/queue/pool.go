package queue

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/optin"
)

// A call is the jobs for one call of the handler.
type call struct {
	jobs []*Job
	// ctx ends with the worker's context, or with the lease under which the jobs were claimed.
	ctx       context.Context
	claimedAt time.Time
}

// A workerPool calls a worker's handler, on goroutines that last as long as calls are waiting.
type workerPool struct {
	config Config
	pacer  loop.Pacer
	// callEnded tells the worker's loop that there are results to collect.
	callEnded func()

	mu       sync.Mutex
	waiting  []call
	running  int
	finished []result
}

// poolStatus is what a pool has done since it was last asked.
type poolStatus struct {
	finished []result
	// activeCalls counts the calls that are running or waiting. anyWaiting is set if one has yet to start.
	activeCalls int
	anyWaiting  bool
}

// add starts calls, or has them wait for a goroutine.
func (p *workerPool) add(calls []call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	most := p.config.mostCalls(p.config.SpareCalls)
	for _, next := range calls {
		if p.running < most && len(p.waiting) == 0 {
			p.running++
			go p.work(next)
		} else {
			p.waiting = append(p.waiting, next)
		}
	}
}

// collect hands over the results so far. It first gives up the waiting calls that were claimed before staleBefore.
func (p *workerPool) collect(staleBefore time.Time) poolStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.waiting) > 0 && p.waiting[0].claimedAt.Before(staleBefore) {
		p.finished = append(p.finished, p.resultsOf(p.waiting[0], notStarted)...)
		p.waiting = slices.Delete(p.waiting, 0, 1)
	}
	status := poolStatus{
		finished:    p.finished,
		activeCalls: p.running + len(p.waiting),
		anyWaiting:  len(p.waiting) > 0,
	}
	p.finished = nil
	return status
}

// A callEnd is how one call of the handler has ended.
type callEnd struct {
	Outcome
	started  bool
	took     time.Duration
	panicked bool
	// failure is the ending of the call's jobs unless they have succeeded. It says whose fault that was.
	failure ending
}

var (
	notStarted = callEnd{failure: interrupted}
	errExited  = errors.New("the handler ended its goroutine")
	exited     = callEnd{Outcome: Outcome{Err: errExited}, started: true, panicked: true, failure: failed}
)

// work makes one call, and then those that are waiting.
func (p *workerPool) work(current call) {
	more := true
	defer func() {
		if !more {
			return
		}
		// The handler has called runtime.Goexit, as a test that fails does. Another goroutine takes this one's place.
		if next, ok := p.finish(current, exited); ok {
			go p.work(next)
		}
	}()
	for more {
		end := p.perform(current)
		current, more = p.finish(current, end)
	}
}

// finish reports a call's end, and returns the next call if one is waiting.
func (p *workerPool) finish(done call, end callEnd) (call, bool) {
	defer p.callEnded()
	results := p.resultsOf(done, end)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = append(p.finished, results...)
	if len(p.waiting) == 0 {
		p.running--
		return call{}, false
	}
	next := p.waiting[0]
	p.waiting[0] = call{} // the slice's array must not keep the bodies alive
	p.waiting = p.waiting[1:]
	return next, true
}

// resultsOf returns a result for each job of a call.
func (p *workerPool) resultsOf(done call, end callEnd) []result {
	results := make([]result, len(done.jobs))
	for i, job := range done.jobs {
		r := result{
			job:      job,
			Outcome:  end.Outcome,
			started:  end.started,
			took:     end.took,
			batched:  len(done.jobs) > 1,
			panicked: end.panicked,
		}
		calledComplete := job.markReturned()
		switch {
		case !end.started:
			r.ending = interrupted
		case p.config.HandlerRecords && end.Err == nil:
			r.ending = recordedByHandler
		case p.config.HandlerRecords:
			r.ending = crashed
		case end.Err != nil:
			r.ending = end.failure
		case calledComplete:
			// Only a commit is success now. If there was one, the row says so, and that outweighs this result.
			r.ending = end.failure
			r.Err = errUncommitted
		default:
			r.ending = succeeded
		}
		results[i] = r
	}
	return results
}

// perform calls the handler, unless the worker has been stopped.
func (p *workerPool) perform(c call) callEnd {
	if p.pacer.Halted(c.ctx) != nil {
		return notStarted
	}
	began := time.Now()
	outcome, panicked := p.callHandler(c)
	end := callEnd{Outcome: outcome, started: true, took: time.Since(began), panicked: panicked}

	// Even a permanent error is no verdict on the work if the handler was cut short: it may only wrap the error of its context.
	leaseLost := errors.Is(context.Cause(c.jobs[0].workerLock.Context()), errs.ErrLost)
	// Close ends the locks in no order, so one of the handler's own may have ended before the worker's lease.
	stopped := c.ctx.Err() != nil || p.pacer.Closed.Err() != nil || p.pacer.RefusedByStop(outcome.Err)
	switch {
	case leaseLost:
		end.failure = crashed
	case IsSnooze(outcome.Err):
		end.failure = snoozed
	case stopped:
		end.failure = interrupted
	default:
		end.failure = failed
	}
	return end
}

// callHandler turns a panic into an error.
func (p *workerPool) callHandler(c call) (outcome Outcome, panicked bool) {
	timeout := p.config.Timeout
	if p.config.HandlerAppliesTimeout {
		timeout = 0
	}
	ctx, cancel := optin.CallContext(c.ctx, timeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			p.pacer.Warn("dblock: a handler panicked", "name", p.config.Name, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			outcome = Outcome{Err: fmt.Errorf("the handler panicked: %v", value)}
			panicked = true
		}
	}()

	outcome = p.config.Handle(ctx, c.jobs)
	if outcome.Err != nil {
		// An error with a nil pointer inside it panics when it is read. That must happen here, where it is recovered.
		_ = outcome.Err.Error()
		_ = errors.Is(outcome.Err, errExited)
	}
	return outcome, false
}
