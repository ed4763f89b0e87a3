package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
)

// A Job is a row that a worker has taken.
type Job struct {
	Row
	Body
	lock  *dblock.Lock
	phase atomic.Int32
}

// The phases of a job.
const (
	called int32 = iota
	completing
	returned
)

// A result is how a job ended.
type result struct {
	job *Job
	Outcome
	started bool
	took    time.Duration
	// cutShort is Stopped or Crashed if that happened during the call, and otherwise zero.
	cutShort Ending
	// stray is set if the job was never this worker's, as far as it knows.
	stray bool
}

// A call is the jobs for one call of the handler.
type call struct {
	jobs []*Job
	// ctx ends with the worker's context, or with the lock under which the jobs were taken.
	ctx   context.Context
	taken time.Time
}

// A crew calls a worker's handler, on goroutines that last while there are calls waiting.
type crew struct {
	worker *Worker

	mu       sync.Mutex
	waiting  []call
	running  int
	finished []result
}

func (c *crew) add(calls ...call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, next := range calls {
		if c.running < c.worker.mostCalls(c.worker.Spare) && len(c.waiting) == 0 {
			c.running++
			go c.work(next)
		} else {
			c.waiting = append(c.waiting, next)
		}
	}
}

// collect returns the results so far, and how many calls are still to end. It gives up the calls that were taken before stale, and have not started.
func (c *crew) collect(stale time.Time) (results []result, active int, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > 0 && c.waiting[0].taken.Before(stale) {
		c.finished = append(c.finished, resultsOf(c.waiting[0], result{Outcome: Outcome{Ending: Stopped}})...)
		c.waiting = slices.Delete(c.waiting, 0, 1)
	}
	results, c.finished = c.finished, nil
	return results, c.running + len(c.waiting), len(c.waiting) > 0
}

func resultsOf(of call, r result) []result {
	results := make([]result, len(of.jobs))
	for i, j := range of.jobs {
		results[i] = r
		results[i].job, results[i].batched = j, len(of.jobs) > 1
		if j.phase.Swap(returned) == completing && r.Ending == Succeeded {
			// If the transaction has committed, the row says so.
			results[i].Outcome = Outcome{Ending: r.failure(), Err: errUncommitted}
		}
	}
	return results
}

var errExited = errors.New("the handler ended its goroutine")

func (c *crew) work(current call) {
	more := true
	defer func() {
		if more { // runtime.Goexit, as in a test that fails
			if next, ok := c.finish(current, result{Outcome: Outcome{Ending: Failed, Err: errExited, broke: true}, started: true}); ok {
				go c.work(next)
			}
		}
	}()
	for more {
		current, more = c.finish(current, c.perform(current))
	}
}

// finish reports a call's end, and returns the next call if there is one.
func (c *crew) finish(done call, r result) (next call, ok bool) {
	defer c.worker.rouse()
	results := resultsOf(done, r)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = append(c.finished, results...)
	if ok = len(c.waiting) > 0; ok {
		next, c.waiting[0], c.waiting = c.waiting[0], call{}, c.waiting[1:]
	} else {
		c.running--
	}
	return next, ok
}

// perform calls the handler, unless the worker has been stopped, and says whose fault a failure is.
func (c *crew) perform(of call) (r result) {
	w := c.worker
	if w.pacer.Halted(of.ctx) != nil {
		return result{Outcome: Outcome{Ending: Stopped}}
	}
	began := time.Now()
	r.Outcome, r.started = c.protected(of), true
	r.took = time.Since(began)
	if w.Opaque {
		return r
	}
	// Even a permanent error is no verdict on the work if the handler was cut short: it may only wrap that of its context.
	switch {
	case errors.Is(context.Cause(of.jobs[0].lock.Context()), errs.ErrLost):
		r.cutShort = Crashed
	case of.ctx.Err() != nil, w.pacer.Closed.Err() != nil, w.pacer.RefusedByStop(r.Err): // Close ends the locks in no order
		r.cutShort = Stopped
	}
	if r.Ending == Failed {
		r.Ending = r.failure()
	}
	return r
}

// failure returns the ending of a call that has not succeeded.
func (r result) failure() Ending { return cmp.Or(r.cutShort, Failed) }

func (c *crew) protected(of call) (o Outcome) {
	w := c.worker
	timeout := w.Timeout
	if w.HandlerTimesItself {
		timeout = 0
	}
	ctx, cancel := optin.Bind(of.ctx, timeout)
	defer cancel()
	defer func() {
		if r := recover(); r != nil {
			w.pacer.Warn("dblock: a handler panicked", "name", w.Name, "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
			o = Outcome{Ending: Failed, Err: fmt.Errorf("the handler panicked: %v", r), broke: true}
		}
	}()
	if o = w.Handle(ctx, of.jobs); o.Err != nil {
		o.Ending = Failed
		_, _ = o.Err.Error(), errors.Is(o.Err, errExited) // a nil pointer inside it would panic later, where nothing recovers
	}
	return o
}
