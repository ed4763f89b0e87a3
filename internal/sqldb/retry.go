package sqldb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
)

const (
	// Timeout bounds a statement that no lease depends on.
	Timeout = 10 * time.Second

	// HungDriverWait is how long an operation may outlast its context before its caller stops waiting for it.
	// Some drivers, lib/pq among them, cannot give up on a connection that hangs.
	HungDriverWait = 200 * time.Millisecond

	// cancelDelay is how long an operation that has begun may go on after its caller's context has ended. Drivers end
	// a statement by closing its connection, so without the delay, callers with short deadlines would churn the pool.
	cancelDelay = 250 * time.Millisecond

	// maxUnanswered is how many attempts in a row must get no answer for [Retry] to take that for an outage.
	maxUnanswered = 4
)

// ErrDriverHung is the error of an operation that its caller has stopped waiting for. The operation may still be running.
var ErrDriverHung = WithKind(Unknown, errors.New("the driver has not returned"))

// Retry calls op until op succeeds or fails for good. It retries contention until ctx ends, and a failed connection a few times.
// op must be safe to repeat, since an attempt that got no answer may have applied.
func Retry(ctx context.Context, op func() error) error {
	backoff := retry.Backoff{Next: time.Millisecond, Max: 50 * time.Millisecond}
	unanswered := 0
	for {
		err := op()
		kind := KindOf(err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return errs.Interruption(ctx, err)
		case kind == Rejected:
			return err
		case kind.IsContention():
			unanswered = 0
		default:
			unanswered++
			if unanswered == maxUnanswered {
				return err
			}
			backoff.Next = backoff.Max
		}

		if !backoff.Sleep(ctx) {
			return errs.Interruption(ctx, err)
		}
	}
}

// RetryWithTimeout is [Retry] for an operation that returns a value. It bounds each attempt by [Timeout].
func RetryWithTimeout[T any](ctx context.Context, op func(context.Context) (T, error)) (T, error) {
	var value T
	err := Retry(ctx, func() (err error) {
		value, err = CallWithTimeout(ctx, Timeout, op)
		return err
	})
	return value, err
}

// CallWithTimeout runs op once, with a time limit. It returns in time even if the driver hangs.
// The error then has the kind and the text of [ErrDriverHung], and op may still be running.
func CallWithTimeout[T any](ctx context.Context, limit time.Duration, op func(context.Context) (T, error)) (T, error) {
	if err := ctx.Err(); err != nil {
		var zero T
		return zero, WithKind(Unreached, err)
	}

	delayedCtx, stop := async.Linger(ctx, cancelDelay)
	defer stop()
	opCtx, cancel := context.WithTimeout(delayedCtx, limit)
	defer cancel()

	value, err := runUnlessHung(opCtx, op)
	if err != nil && opCtx.Err() != nil && ctx.Err() == nil { // the limit has ended op, and not the caller
		err = TimedOut(limit, err)
	}
	return value, err
}

// runUnlessHung runs op on another goroutine, and waits for the result until shortly after ctx has ended.
func runUnlessHung[T any](ctx context.Context, op func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := op(ctx)
		done <- result{value, err}
	}()

	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
	}

	select {
	case r := <-done:
		return r.value, r.err
	case <-time.After(HungDriverWait):
		var zero T
		return zero, ErrDriverHung
	}
}

// TimedOut explains an error that one of dblock's own time limits has caused. The result has err's kind.
// It does not match context.DeadlineExceeded, because callers would take that for the end of their own context.
func TimedOut(limit time.Duration, err error) error {
	return WithKind(KindOf(err), fmt.Errorf("no answer from the database in %v: %s", limit, err.Error()))
}
