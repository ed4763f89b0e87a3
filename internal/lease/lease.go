package lease

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

var errRemoved = fmt.Errorf("%w: its row has expired or was removed", errs.ErrLost)

// Hooks tell a lease's owner what happens to the lease. They run under the lease's mutex, and must not block.
type Hooks struct {
	// Ended is called once. Because of the mutex, whoever sees that the lease has ended knows that Ended has returned.
	Ended func(cause error)
	// Renewed, if set, follows each automatic renewal. It is told how many renewals in a row have failed.
	Renewed func(err error, failures int)
}

// A Lease is this process's knowledge that a claim is live. It ends a margin
// before the database could let the claim expire, and it never comes back.
//
// A lease is lost, with a cause that matches ErrLost, when its deadline passes (see checkDeadline)
// or the database refuses a renewal (see applyRenewal). Its owner can also end it, with any cause.
type Lease struct {
	Ref   storage.Ref
	Terms storage.Terms
	// Fence is 0 in a waiter's lease.
	Fence int64

	client *Client
	// round is the renewal round that the lease is in, or nil. The renewer's mutex guards it.
	round *round

	mu    sync.Mutex
	hooks Hooks
	// sent is a moment before the newest request that is known to have extended the claim. The deadline counts from it.
	sent time.Time
	// expires is on the database's clock. The row's expiry is at least this.
	expires sqldb.Time
	// deadlineTimer is nil until the lease is started.
	deadlineTimer *time.Timer
	// cause is why the lease ended. It is nil while the lease is live.
	cause error

	// failures counts the automatic renewals that have failed in a row, and lastFailure is the error of the last.
	failures    int
	lastFailure error
	// renewAlone is set if the claim's row may have held up the last batch of renewals.
	renewAlone bool

	// unreserve gives up the lease's share in the reserved connection. It is nil if the lease has none.
	unreserve func()
	scoped    bool // see Request.Scoped
}

func (c *Client) newLease(ref storage.Ref, terms storage.Terms, fence int64, sent time.Time, expires sqldb.Time) *Lease {
	return &Lease{
		Ref:     ref,
		Terms:   terms,
		Fence:   fence,
		client:  c,
		sent:    sent,
		expires: expires,
	}
}

// Start begins to watch the deadline and, unless the claim is manual, to renew the lease.
func (l *Lease) Start(hooks Hooks) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hooks = hooks
	if l.cause != nil { // the lease was ended before it was started
		hooks.Ended(l.cause)
		return
	}

	// The timer only has to look: Err ends a lease whose deadline has passed.
	l.deadlineTimer = time.AfterFunc(time.Until(l.deadline()), func() { _ = l.Err() })
	if l.Terms.Manual {
		l.client.manualLeases.Store(l, nil)
	} else {
		l.scheduleRenewal()
	}
}

// Err returns why the lease ended, or nil if it is live. It reads the clock, so it is right even if the timer is late.
func (l *Lease) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkDeadline()
}

// Expires returns the last expiry that the database confirmed.
func (l *Lease) Expires() sqldb.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.expires
}

// End ends the lease, if it is live, and stops its renewal. The row stays until it is released or expires.
func (l *Lease) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.checkDeadline() == nil {
		l.end(cause)
	}
}

// Loss returns an error if the lease was lost, or if its deadline has passed since it was ended for another reason.
func (l *Lease) Loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.checkDeadline(), errs.ErrLost) {
		return l.cause
	}
	return l.deadlineError()
}

// Age makes the manual leases older by d. It is for tests, which then do the same to the rows.
func (c *Client) Age(d time.Duration) {
	for key := range c.manualLeases.Range {
		key.(*Lease).age(d)
	}
}

func (l *Lease) age(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent = l.sent.Add(-d)
	l.expires = l.expires.Add(-d)
	if l.checkDeadline() == nil {
		l.deadlineTimer.Reset(time.Until(l.deadline()))
	}
}

// The caller of each method below holds the mutex.

// deadline is when the lease ends unless it is renewed. It leaves a tenth of
// the TTL for clock drift, for a late timer, and for the holder to stop.
func (l *Lease) deadline() time.Time { return l.sent.Add(l.Terms.TTL - l.Terms.TTL/10) }

// deadlineError returns an error that matches ErrLost if the deadline has passed, and otherwise nil.
func (l *Lease) deadlineError() error {
	switch {
	case time.Now().Before(l.deadline()):
		return nil
	case l.lastFailure != nil:
		return fmt.Errorf("%w: it could not be renewed in time: %s", errs.ErrLost, l.lastFailure.Error())
	}
	return fmt.Errorf("%w: its lease of %v ran out", errs.ErrLost, l.Terms.TTL)
}

// checkDeadline ends the lease if its deadline has passed. It returns why the lease ended, or nil if the lease is live.
func (l *Lease) checkDeadline() error {
	if l.cause == nil {
		if err := l.deadlineError(); err != nil {
			l.end(err)
		}
	}
	return l.cause
}

// end is the one place where a live lease ends. Its call of the Ended hook is what ends the lock's context.
func (l *Lease) end(cause error) {
	l.cause = cause

	// The owner may never release a lease that was lost, so its share in the reserved
	// connection is given up here. That can block, which end must not, so a goroutine does it.
	if l.unreserve != nil && !l.scoped && errors.Is(cause, errs.ErrLost) {
		l.client.background.Go(l.unreserve)
		l.unreserve = nil
	}

	if l.deadlineTimer == nil {
		return // the lease has not been started, and Start will call the hook
	}
	l.deadlineTimer.Stop()
	l.client.renewer.unschedule(l)
	l.client.manualLeases.Delete(l)
	l.hooks.Ended(cause)
}
