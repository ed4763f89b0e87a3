package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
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

// A Task is one call's effort to have a run happen.
type Task struct {
	RunRequest
	RunStore
	loop.Pacer
	// MaxWait is negative if there is no bound.
	TTL, MaxWait time.Duration
	Gates        *Gates
	// WithLock calls fn with the job's lock held. It waits up to wait, unless that is negative. Its error is why the lock was not acquired, or did not last.
	WithLock func(ctx context.Context, wait time.Duration, fn func(context.Context, Lock)) error
	// WithBusyTimeout calls op, and ends its context when the caller would have given up waiting for the lock.
	WithBusyTimeout func(ctx context.Context, op func(context.Context) error) error
	Fn              func(context.Context, *Attempt) ([]byte, error)
	// Report is told how each attempt has left the run.
	Report func(row storage.Run, took time.Duration, err error)

	// permit, if set, is asked under the lock before each attempt. Its error is why that is not to start.
	permit func(ctx context.Context, row storage.Run) error
	// standBack is how long to leave the run to whoever has the lock, before joining the line. Most runs are over by then.
	standBack time.Duration
}

// An Outcome is how a task left its run.
type Outcome struct {
	Row storage.Run
	// Ran is set if the task called Fn.
	Ran bool
	Err error
}

// Perform returns once the run is settled, or this task can do no more for it.
func (t *Task) Perform(ctx context.Context) (out Outcome) {
	g, leave := t.Gates.enter(t.Key)
	defer leave()
	defer func() {
		if out.Row.State.Final() && !Forgotten(out.Row) {
			g.settled.Broadcast()
		}
	}()
	for began := time.Now(); ; {
		// Most callers come too late, and need no lock to learn it.
		wake, news, lastErr := t.Wakeups.Next(), g.settled.Next(), out.Err
		var settled bool
		if out.Err = t.WithBusyTimeout(ctx, func(ctx context.Context) error {
			settled = t.settled(ctx, &out)
			return out.Err
		}); settled {
			return out
		}
		if rest := RetryDelayLeft(out.Row); rest > 0 {
			if !out.Ran && t.MaxWait >= 0 && time.Since(began)+rest > t.MaxWait {
				out.Err = fmt.Errorf("%w: the run is resting before a retry", errs.ErrHeld)
				return out
			}
			halt := t.Sleep(ctx, rest, wake)
			if out.Err = errs.Join(lastErr, halt); halt != nil {
				return out
			}
			continue
		}
		wait := min(t.MaxWait, 100*check.MaxLease)
		if t.standBack > 0 {
			wait = 0
		}
		last, failure := t.contend(ctx, g, news, wait)
		if rest := t.standBack; rest > 0 {
			if t.standBack = 0; errors.Is(failure, errs.ErrHeld) {
				if out.Err = t.Sleep(ctx, rest, wake); out.Err != nil {
					return out
				}
				continue
			}
		}
		if errors.Is(failure, errSettled) {
			out.Err = lastErr
			continue
		}
		out = Outcome{last.Row, out.Ran || last.Ran, last.Err}
		if out.Row.State == storage.Succeeded {
			return out
		}
		if out.Err = errs.Join(out.Err, failure); out.Row.State != storage.Retrying || !last.Ran && out.Err != nil {
			return out
		}
		if halt := t.Halted(ctx); halt != nil {
			out.Err = errs.Join(out.Err, halt)
			return out
		}
	}
}

// settled reads the run's row into out, and reports whether that, or a failure to read it, is the task's answer.
func (t *Task) settled(ctx context.Context, out *Outcome) (settled bool) {
	if out.Row, out.Err = t.Read(ctx, t.Key); out.Err != nil {
		return true
	}
	settled, out.Err = t.Answer(out.Row)
	return settled
}

// begin marks the run as running under l, unless it has been settled, is resting, or is not permitted.
// held is the context that Fn would get.
func (t *Task) begin(held context.Context, l Lock) (out Outcome) {
	// A write that was cut short could land after it had been taken back, and would count as a crash.
	ctx, cancel := async.Linger(l.Context(), time.Second)
	defer cancel()
	var start storage.Transition
	defer func() {
		if out.Ran && ended(held) != nil {
			out = Outcome{Err: ended(held)}
		}
		// Fn will not start, so take back a write that may have applied.
		if !out.Ran && start.To.State == storage.Running {
			_, _ = t.record(ctx, start.To, new(TakeBack(start)), minPatience)
		}
	}()
	for !t.settled(ctx, &out) {
		if out.Row.Fence == l.Fence() && out.Row.State == storage.Running {
			// The write below applied, and its reply was lost. Postgres may show it
			// before a synchronous standby has it, so a later write must be acknowledged.
			if err := l.Renew(ctx); err != nil {
				return Outcome{Err: err}
			}
			return Outcome{Row: out.Row, Ran: true}
		}
		// With the lock still live after the read, the row's runner is an earlier holder.
		if out.Err = cmp.Or(l.Err(), ended(held)); out.Err != nil || RetryDelayLeft(out.Row) > 0 {
			return out
		}
		if t.permit != nil {
			if err := t.permit(ctx, out.Row); err != nil {
				return Outcome{Err: err}
			}
		}
		start = t.Start(out.Row, l.Fence())
		switch wrote, err := t.advance(ctx, start); {
		case err != nil:
			return Outcome{Err: cmp.Or(l.Err(), err)}
		case wrote && start.To.State == storage.Running:
			return Outcome{Row: start.To, Ran: true}
		case wrote:
			t.Report(start.To, 0, fmt.Errorf("%w: %s", errs.ErrRunFailed, start.To.Failure))
		}
	}
	return out
}

// ended returns why ctx has ended, if it has. It looks at the clock, since the timer may be late.
func ended(ctx context.Context) error {
	if ctx.Err() != nil {
		return errs.Join(ctx.Err(), context.Cause(ctx))
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return nil
}
