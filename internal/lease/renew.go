package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A renewal is one automatic request to extend a lease.
type renewal = batch.Call[storage.Extension, storage.Result]

// Renew extends the lease now, and waits for the answer.
func (l *Lease) Renew(ctx context.Context) error {
	l.mu.Lock()
	deadline := l.deadline()
	err := l.checkDeadline()
	l.mu.Unlock()
	if err != nil {
		return err
	}

	untilDeadline, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	result, sent, err := send(untilDeadline, &l.client.extends, l.Ref.Key, l.Terms.TTL, l.extension())

	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyRenewal(sent.lastSent, result, err)
	if l.checkDeadline() != nil {
		return l.cause
	}
	if err != nil && untilDeadline.Err() != nil && ctx.Err() == nil {
		// The deadline was not the caller's, so the error must not match context.DeadlineExceeded.
		return fmt.Errorf("no answer from the database: %s", err.Error())
	}
	return err
}

func (l *Lease) extension() storage.Extension {
	return storage.Extension{Ref: l.Ref, Lease: l.Terms.TTL, Ticket: l.Fence}
}

// applyRenewal moves the deadline, or ends the lease, according to the answer to a renewal. The caller holds the mutex.
func (l *Lease) applyRenewal(sent time.Time, result storage.Result, err error) {
	switch {
	case l.checkDeadline() != nil:
		// The answer has come too late. The owner may have seen the lease end, so even a success does not revive it.
	case errors.Is(err, sqldb.ErrReplaced):
		l.end(fmt.Errorf("%w: %w", errs.ErrLost, err))
	case err != nil:
		// The deadline stays where it was, and there may be time to try again.
	case result.Outcome != storage.Done:
		l.end(errRemoved)
	case sent.After(l.sent):
		l.sent = sent
		l.expires = max(l.expires, result.Expires)
		l.lastFailure = nil
		l.deadlineTimer.Reset(time.Until(l.deadline()))
	}
}

// scheduleRenewal has the lease renewed a third of the way through its TTL. The caller holds the mutex.
func (l *Lease) scheduleRenewal() { l.client.renewer.schedule(l, l.sent, l.Terms.TTL/3) }

// newRenewal returns the lease's next automatic renewal, for the renewer to send.
func (l *Lease) newRenewal() *renewal {
	l.mu.Lock()
	defer l.mu.Unlock()
	call := &renewal{
		Request: l.extension(),
		Key:     l.Ref.Key,
		Timeout: statementTimeout(l.Terms.TTL),
		Alone:   l.renewAlone,
	}
	call.Done = func() { l.renewalAnswered(call) }
	return call
}

// renewalAnswered applies the answer to an automatic renewal. Whatever the
// answer was, it schedules another renewal, unless the lease has ended.
func (l *Lease) renewalAnswered(call *renewal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyRenewal(call.Sent, call.Result, call.Err)
	if l.checkDeadline() != nil {
		return
	}

	if call.Err == nil {
		l.failures = 0
		l.renewAlone = false
		l.scheduleRenewal()
	} else {
		l.failures++
		l.lastFailure = call.Err
		l.renewAlone = mayBlockBatch(call)
		l.client.renewer.schedule(l, time.Now(), l.retryDelay())
	}

	if l.hooks.Renewed != nil {
		l.hooks.Renewed(call.Err, l.failures)
	}
}

// retryDelay is the wait after a renewal has failed. It doubles from 2 ms to about
// a second, but stays short enough for many more tries before the deadline.
func (l *Lease) retryDelay() time.Duration {
	const longest = 1024 * time.Millisecond
	return retry.Exponential(time.Millisecond, min(longest, l.Terms.TTL/20), l.failures)
}
