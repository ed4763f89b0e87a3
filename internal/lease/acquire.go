package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

const (
	// maxSlowAttempts is how many attempts in a row may be answered too late before an acquire fails.
	maxSlowAttempts = 3
	// keyRowRounds is how often an attempt tries for the key row of a name that has no live claim. A wait queue
	// that has drained leaves the key row queued, and perhaps expired tickets, and each takes one round to clear.
	keyRowRounds = 3
	// sampleSize is how many of a name's rows a claim reads if it can share the name, since thousands may hold it.
	sampleSize = 32
)

var (
	// errLapsed means that a waiter's row has expired or been removed. The attempt is made again, with a new token.
	errLapsed = errors.New("the claim lapsed")
	// errSlow means that a claim was made, but its reply came too late to be of use. See answeredInTime.
	errSlow = errors.New("the database answers too slowly for this TTL")
)

// A Request asks for a lock.
type Request struct {
	storage.Name
	storage.Terms
	// Until is when to stop waiting. Zero is never.
	Until time.Time
	// Scoped is set if the caller is sure to release the lease, even one that is lost.
	Scoped bool
}

// mayWait reports whether the caller has any time left to wait.
func (r *Request) mayWait() bool { return r.Until.IsZero() || time.Now().Before(r.Until) }

// firstLease is how long the grant makes the row last. It covers the minimum hold, so that a crash does not cut that short.
func (r *Request) firstLease() time.Duration { return max(r.TTL, r.Hold) }

// Acquire waits until the claim holds, and returns its lease, on which the caller must call Start.
// It gives ErrHeld if req.Until comes first. After any error nothing is held: any row has been removed, or will expire.
func (c *Client) Acquire(ctx context.Context, req Request) (*Lease, error) {
	// The connection for renewals is reserved first, because the new holder may fill the pool at once.
	unreserve := c.reserveConn(ctx)
	lease, err := c.acquire(sqldb.Brief(ctx), &req)
	if err != nil || req.Manual {
		unreserve()
		return lease, err
	}
	lease.unreserve = unreserve
	lease.scoped = req.Scoped
	return lease, nil
}

// acquire makes attempts until one succeeds, or fails in a way that another would not cure.
func (c *Client) acquire(ctx context.Context, req *Request) (*Lease, error) {
	slowAttempts := 0
	for {
		lease, err := c.attempt(ctx, req)
		switch {
		case errors.Is(err, errLapsed):
			slowAttempts = 0
		case errors.Is(err, errSlow):
			slowAttempts++
			if slowAttempts == maxSlowAttempts {
				return nil, err
			}
		default:
			return lease, err
		}
	}
}

// attempt takes the key row if the name is free, and otherwise joins the wait queue.
func (c *Client) attempt(ctx context.Context, req *Request) (*Lease, error) {
	if req.mayWait() {
		contended, leave := c.contention.enter(req, time.Now())
		defer leave()
		if contended || c.watcher.hasWaiters(req.Name) {
			return c.acquireByTicket(ctx, req, readQueue)
		}
	}

	for range keyRowRounds {
		lease, rows, err := c.takeKeyRow(ctx, req)
		if lease != nil || err != nil {
			return lease, err
		}
		if !req.mayWait() && waitqueue.Newcomer(rows, req.Terms) == waitqueue.Blocked {
			return nil, errs.ErrHeld
		}
		if slices.ContainsFunc(rows, func(row storage.Row) bool { return row.Expires > row.Now }) {
			return c.acquireByTicket(ctx, req, firstCheckFor(req, rows))
		}

		// Every row has expired, so the key row may be free once they are cleared away.
		if _, err := c.sendWrite(ctx, req.Name, req.TTL, c.eviction(rows)); err != nil {
			return nil, err
		}
	}
	return c.acquireByTicket(ctx, req, readQueue) // the name is plainly contended
}

// takeKeyRow tries for the name's key row. If the row is not to be had, it returns no lease, and the rows that are in the way.
func (c *Client) takeKeyRow(ctx context.Context, req *Request) (*Lease, []storage.Row, error) {
	claim := storage.Claim{
		Ref:   storage.Ref{Key: storage.Key{Name: req.Name}, Token: rand.Text()},
		Terms: req.Terms,
		State: storage.Holding,
		Lease: req.firstLease(),
	}
	result, sent, err := send(ctx, &c.takes, claim.Key, req.TTL, claim)
	abandon := func() { c.abandon(claim.Ref, req.TTL, sent.inFlight) }
	if err != nil {
		if sent.otherCopy != notApplied {
			abandon()
		}
		return nil, nil, err
	}

	// A refusal proves nothing by itself, since an earlier copy of this very request may have taken the row.
	if result.Outcome != storage.Done {
		rows, err := c.readRivals(ctx, req)
		if err != nil {
			abandon()
			return nil, nil, err
		}
		own := findHolder(rows, claim.Ref)
		if own == nil {
			if sent.otherCopy == unanswered {
				abandon() // that copy may have taken the row since the read
			}
			return nil, rows, nil
		}
		result = storage.Result{Outcome: storage.Done, Fence: own.Fence, Expires: own.Expires}
	}

	// Any copy may be the one that took the row, so the lease counts from the first.
	if !answeredInTime(sent.firstSent, req.TTL) {
		abandon()
		return nil, nil, errSlow
	}
	return c.newLease(claim.Ref, req.Terms, result.Fence, sent.firstSent, result.Expires), nil, nil
}

// readRivals reads the key row, and enough of the wait queue to tell whether the name is in use.
func (c *Client) readRivals(ctx context.Context, req *Request) ([]storage.Row, error) {
	if req.Exclusive() {
		rows, _, err := send(ctx, &c.reads, storage.Key{Name: req.Name}, req.TTL, req.Name)
		return rows, err
	}
	return readWithRetry(ctx, req.TTL, func(ctx context.Context) ([]storage.Row, error) {
		return c.table.Sample(ctx, req.Name, sampleSize)
	})
}

// findHolder returns a claim's row if the claim is a live holder, and otherwise nil.
func findHolder(rows []storage.Row, ref storage.Ref) *storage.Row {
	for i := range rows {
		row := &rows[i]
		if row.Ref == ref && row.State == storage.Holding && row.Live() {
			return row
		}
	}
	return nil
}

// answeredInTime reports whether a claim whose request was sent at this time is still fit to use. There are
// two conditions. Enough of the lease must be left to renew it. And a new key row takes its fence from the clock
// at the start of its statement, which is sure to be above the fences of a reaped row only within the grace.
func answeredInTime(sent time.Time, lease time.Duration) bool {
	return time.Since(sent) < min(lease*2/3, storage.Grace/2)
}
