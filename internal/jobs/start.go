package jobs

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// start marks the run as running under the lock, unless the run is settled, is in a retry delay, or may
// not start. The outcome has Ran set if the caller must now call Fn, whose context is to be held.
func (t *Task) start(held context.Context, lock Lock) Outcome {
	// The statements outlast even the lock for a moment. A write that was cut
	// short could land after it had been undone, and would then count as a crash.
	ctx, cancel := async.Linger(lock.Context(), time.Second)
	defer cancel()

	out, lastWrite := t.markRunning(ctx, held, lock)
	if out.Ran {
		err := endedError(held)
		if err == nil {
			return out
		}
		out = Outcome{Err: err}
	}

	// Fn will not be called, so a start that may have been applied is undone. If that fails, the run is taken over later.
	if lastWrite.To.State == storage.Running {
		undo := UndoStart(lastWrite)
		_, _ = t.record(ctx, lastWrite.To, &undo, minRecordTimeout)
	}
	return out
}

// markRunning reads the row and writes its start, until a write is known to have been applied or
// there is a reason not to start. It also returns the last write that it sent, whatever became of that.
func (t *Task) markRunning(ctx, held context.Context, lock Lock) (out Outcome, lastWrite storage.Transition) {
	for {
		row, settled, err := t.readAnswer(ctx)
		if settled {
			return Outcome{Row: row, Err: err}, lastWrite
		}

		if row.State == storage.Running && row.Fence == lock.Fence() {
			// The last write was applied, and its reply was lost. Postgres may show such a write before
			// a synchronous standby has it, so Fn must wait until some later write has been acknowledged.
			if err := lock.Renew(ctx); err != nil {
				return Outcome{Err: err}, lastWrite
			}
			return Outcome{Row: row, Ran: true}, lastWrite
		}

		// If the lock is still live after the read, any runner that the row shows is an earlier holder, and not a later one.
		err = cmp.Or(lock.Err(), endedError(held))
		if err != nil || RetryDelayLeft(row) > 0 {
			return Outcome{Row: row, Err: err}, lastWrite
		}
		if t.mayStart != nil {
			if err := t.mayStart(ctx, row); err != nil {
				return Outcome{Err: err}, lastWrite
			}
		}

		lastWrite = t.Start(row, lock.Fence())
		wrote, err := t.Runs.advance(ctx, lastWrite)
		switch {
		case err != nil:
			return Outcome{Err: cmp.Or(lock.Err(), err)}, lastWrite
		case wrote && lastWrite.To.State == storage.Running:
			return Outcome{Row: lastWrite.To, Ran: true}, lastWrite
		case wrote:
			// The run may not start again, and has now failed. The next read settles the request.
			t.Report(lastWrite.To, 0, fmt.Errorf("%w: %s", errs.ErrRunFailed, lastWrite.To.Failure))
		}
	}
}

// endedError returns why ctx has ended, or nil if it has not. It reads the clock, since the context's timer may be late.
func endedError(ctx context.Context) error {
	if ctx.Err() != nil {
		return errs.Join(ctx.Err(), context.Cause(ctx))
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return nil
}
