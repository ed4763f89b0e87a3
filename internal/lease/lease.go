package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

var errRemoved = fmt.Errorf("%w: its row has expired or was removed", errs.ErrLost)

// Hooks tell a lease's owner what happens to it. They must not block.
type Hooks struct {
	// Ended is called once. It runs under the lease's mutex, so that whoever
	// sees the lease ended knows that it has returned.
	Ended func(cause error)
	// Renewed, if set, follows each automatic renewal. failures counts those that have failed in a row.
	Renewed func(err error, failures int)
}

// A Lease is this process's knowledge that a claim is live. It ends a margin
// before the database could let the claim expire, and never comes back.
type Lease struct {
	Ref   storage.Ref
	Terms storage.Terms
	Fence int64

	client *Client
	round  *round // guarded by the renewer's mutex

	mu       sync.Mutex
	hooks    Hooks
	sent     time.Time  // before the newest request known to have extended the claim
	expires  sqldb.Time // the database's expiry is at least this
	timer    *time.Timer
	cause    error
	lastErr  error
	failures int
	alone    bool // its row has been in the way of a group
	// unkeep gives up the lease's share in the reserved connection. It is nil if the lease has none.
	unkeep func()
	scoped bool // see Request.Scoped
}

func (c *Client) lease(ref storage.Ref, terms storage.Terms, fence int64, sent time.Time, expires sqldb.Time) *Lease {
	return &Lease{client: c, Ref: ref, Terms: terms, Fence: fence, sent: sent, expires: expires}
}

// deadline leaves a tenth of the TTL for clock drift, a late timer and the holder's stopping.
func (l *Lease) deadline() time.Time { return l.sent.Add(l.Terms.TTL - l.Terms.TTL/10) }

// Start begins to watch the deadline and, unless the claim is manual, to renew it.
func (l *Lease) Start(hooks Hooks) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hooks = hooks; l.cause != nil { // it was ended first
		hooks.Ended(l.cause)
		return
	}
	l.timer = time.AfterFunc(time.Until(l.deadline()), func() { _ = l.Err() })
	if l.Terms.Manual {
		l.client.manual.Store(l, nil)
	} else {
		l.client.renewer.schedule(l, l.sent, l.Terms.TTL/3)
	}
}

// Age has d pass for the manual leases. It is for tests, which then do the same to the rows.
func (c *Client) Age(d time.Duration) {
	for key := range c.manual.Range {
		l := key.(*Lease)
		l.mu.Lock()
		if l.sent, l.expires = l.sent.Add(-d), l.expires.Add(-d); l.check() == nil {
			l.timer.Reset(time.Until(l.deadline()))
		}
		l.mu.Unlock()
	}
}

// Err returns why the lease ended, or nil. It consults the clock, and does not count on the timer.
func (l *Lease) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.check()
}

// Expires returns the last expiry that the database confirmed.
func (l *Lease) Expires() sqldb.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.expires
}

// End ends the lease, if it is live, and stops its renewal. The row stays.
func (l *Lease) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check() == nil {
		l.end(cause)
	}
}

// Loss returns an error if the lease was lost, or has run out since it was ended.
func (l *Lease) Loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.check(), errs.ErrLost) {
		return l.cause
	}
	return l.overdue()
}

func (l *Lease) overdue() error {
	switch {
	case time.Now().Before(l.deadline()):
		return nil
	case l.lastErr != nil:
		return fmt.Errorf("%w: it could not be renewed in time: %s", errs.ErrLost, l.lastErr.Error())
	}
	return fmt.Errorf("%w: its lease of %v ran out", errs.ErrLost, l.Terms.TTL)
}

func (l *Lease) check() error {
	if l.cause == nil {
		if err := l.overdue(); err != nil {
			l.end(err)
		}
	}
	return l.cause
}

func (l *Lease) end(cause error) {
	l.cause = cause
	// A lease that was lost may never be released. Giving a connection back can block, which this must not.
	if l.unkeep != nil && !l.scoped && errors.Is(cause, errs.ErrLost) {
		l.client.crew.Go(l.unkeep)
		l.unkeep = nil
	}
	if l.timer != nil { // it was started
		l.timer.Stop()
		l.client.renewer.forget(l)
		l.client.manual.Delete(l)
		l.hooks.Ended(cause)
	}
}

func (l *Lease) extension() storage.Extension {
	return storage.Extension{Ref: l.Ref, Lease: l.Terms.TTL, Ticket: l.Fence}
}

// Renew extends the lease now.
func (l *Lease) Renew(ctx context.Context) error {
	l.mu.Lock()
	deadline, err := l.deadline(), l.check()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	result, x, err := send(bounded, &l.client.extends, l.Ref.Key, l.Terms.TTL, l.extension())

	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirm(x.latest, result, err)
	if l.check() != nil {
		return l.cause
	}
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no answer from the database: %s", err.Error()) // the deadline was not the caller's
	}
	return err
}

// confirm takes in the answer to a renewal. One that comes after the deadline is too late.
func (l *Lease) confirm(sent time.Time, result storage.Result, err error) {
	switch {
	case l.check() != nil:
	case errors.Is(err, sqldb.ErrReplaced):
		l.end(fmt.Errorf("%w: %w", errs.ErrLost, err))
	case err != nil: // there may be time to try again
	case result.Outcome != storage.Done:
		l.end(errRemoved)
	case sent.After(l.sent):
		l.sent, l.expires, l.lastErr = sent, max(l.expires, result.Expires), nil
		l.timer.Reset(time.Until(l.deadline()))
	}
}

// renewal returns the next automatic renewal. Whatever its answer, it schedules another until the lease ends.
func (l *Lease) renewal() *renewal {
	l.mu.Lock()
	defer l.mu.Unlock()
	call := &renewal{Request: l.extension(), Key: l.Ref.Key, Timeout: timeout(l.Terms.TTL), Alone: l.alone}
	call.Done = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.confirm(call.Sent, call.Result, call.Err)
		if l.check() != nil {
			return
		}
		if call.Err == nil {
			l.failures, l.alone = 0, false
			l.client.renewer.schedule(l, l.sent, l.Terms.TTL/3)
		} else {
			l.failures, l.lastErr = l.failures+1, call.Err
			l.alone = call.Repeated || blocked(call.Err)
			l.client.renewer.schedule(l, time.Now(), min(time.Millisecond<<min(l.failures, 10), l.Terms.TTL/20))
		}
		if l.hooks.Renewed != nil {
			l.hooks.Renewed(call.Err, l.failures)
		}
	}
	return call
}
