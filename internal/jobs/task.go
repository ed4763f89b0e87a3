package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/storage"
)

// A Lock is the job's lock, while it is held.
type Lock interface {
	Context() context.Context
	Fence() int64
	Renew(ctx context.Context) error
	// Err returns nil while the lock is live, and otherwise an error that matches ErrLost.
	Err() error
}

// A Func is the work of a run. Its result is stored if it succeeds.
type Func = func(context.Context, *Attempt) ([]byte, error)

// A Task is one caller's effort to have a run happen, in this process or in any other.
type Task struct {
	RunRequest
	loop.Pacer
	Fn Func
	// TTL is that of the job's lock.
	TTL time.Duration
	// MaxWait bounds the wait for the lock, or for a retry delay. It is negative if there is no bound.
	MaxWait time.Duration

	// The store supplies these.

	Runs  RunStore
	Gates *Gates
	// WithLock calls fn with the job's lock held. It waits for the lock for up to wait, or without
	// a bound if that is negative. Its error says why the lock was not acquired, or did not last.
	WithLock func(ctx context.Context, wait time.Duration, fn func(context.Context, Lock)) error
	// WithBusyTimeout calls op, and ends op's context when the caller would have given up waiting for the lock.
	WithBusyTimeout func(ctx context.Context, op func(context.Context) error) error
	// Report is told how each attempt has left the run.
	Report func(row storage.Run, took time.Duration, err error)

	// A scheduler sets these.

	// mayStart, if set, is called under the lock before each attempt. An error keeps the attempt from starting.
	mayStart func(ctx context.Context, row storage.Run) error
	// queueDelay is how long to leave the run to whoever has the lock, before joining the
	// wait queue. Most runs are over by then, and the other nodes then need no claim at all.
	queueDelay time.Duration
}

// An Outcome is how a task left its run.
type Outcome struct {
	Row storage.Run
	// Ran is set if the task called Fn.
	Ran bool
	Err error
}

// Perform returns once the run is settled, or this task can do no more for it.
func (t *Task) Perform(ctx context.Context) Outcome {
	gate, leave := t.Gates.enter(t.Key)
	defer leave()

	p := &progress{Task: t, gate: gate, began: time.Now()}
	next := readAgain
	for next == readAgain {
		next = p.step(ctx)
	}
	if hasFinalResult(p.out.Row) {
		gate.settled.Broadcast()
	}
	return p.out
}

// A progress is the state of one call of Perform.
type progress struct {
	*Task
	gate  *gate
	began time.Time
	// out is what Perform returns if it stops now.
	out Outcome
}

// A nextStep says what Perform does after a step.
type nextStep int

const (
	stop nextStep = iota
	readAgain
)

// step reads the run. Unless that settles the request, it then waits out a retry delay, or makes one attempt.
func (p *progress) step(ctx context.Context) nextStep {
	// These are taken before the read, so that no broadcast after the read is missed.
	wakeup := p.Wakeups.Next()
	settledHere := p.gate.settled.Next()
	earlierErr := p.out.Err

	// Most callers come too late, and need no lock to learn that.
	var settled bool
	p.out.Err = p.WithBusyTimeout(ctx, func(ctx context.Context) (err error) {
		p.out.Row, settled, err = p.readAnswer(ctx)
		return err
	})
	if settled {
		return stop
	}

	delay := RetryDelayLeft(p.out.Row)
	if delay > 0 {
		return p.awaitRetry(ctx, delay, wakeup, earlierErr)
	}

	// A task that has a queue delay first only tries for the lock.
	queueDelay := p.queueDelay
	p.queueDelay = 0
	wait := min(p.MaxWait, 100*check.MaxLease)
	if queueDelay > 0 {
		wait = 0
	}

	attempt, lockErr := p.attemptWithLock(ctx, p.gate, settledHere, wait)
	switch {
	case queueDelay > 0 && errors.Is(lockErr, errs.ErrHeld):
		p.out.Err = p.Sleep(ctx, queueDelay, wakeup)
		if p.out.Err != nil {
			return stop
		}
		return readAgain
	case errors.Is(lockErr, errMaybeSettled):
		p.out.Err = earlierErr
		return readAgain
	}
	return p.afterAttempt(ctx, attempt, lockErr)
}

// awaitRetry waits out the run's retry delay, with the lock free. If the
// wait is cut short, the caller still gets earlierErr, the error of its last attempt.
func (p *progress) awaitRetry(ctx context.Context, delay time.Duration, wakeup <-chan struct{}, earlierErr error) nextStep {
	// MaxWait does not keep a caller that has made an attempt from making the next.
	tooLong := p.MaxWait >= 0 && time.Since(p.began)+delay > p.MaxWait
	if tooLong && !p.out.Ran {
		p.out.Err = fmt.Errorf("%w: the run is resting before a retry", errs.ErrHeld)
		return stop
	}

	halted := p.Sleep(ctx, delay, wakeup)
	p.out.Err = errs.Join(earlierErr, halted)
	if halted != nil {
		return stop
	}
	return readAgain
}

// afterAttempt adds an attempt's outcome to the task's. The task goes on only if the run is due a retry.
func (p *progress) afterAttempt(ctx context.Context, attempt Outcome, lockErr error) nextStep {
	p.out.Row = attempt.Row
	p.out.Ran = p.out.Ran || attempt.Ran
	p.out.Err = attempt.Err
	if attempt.Row.State == storage.Succeeded {
		return stop // the success is recorded, so it does not matter if the lock was lost afterwards
	}

	p.out.Err = errs.Join(attempt.Err, lockErr)
	couldNotStart := !attempt.Ran && p.out.Err != nil
	if attempt.Row.State != storage.Retrying || couldNotStart {
		return stop
	}
	if err := p.Halted(ctx); err != nil {
		p.out.Err = errs.Join(p.out.Err, err)
		return stop
	}
	return readAgain
}

// readAnswer reads the run's row, and reports whether that settles the request. A failure to read settles it too.
func (t *Task) readAnswer(ctx context.Context) (row storage.Run, settled bool, err error) {
	row, err = t.Runs.Read(ctx, t.Key)
	if err != nil {
		return row, true, err
	}
	settled, err = t.Answer(row)
	return row, settled, err
}
