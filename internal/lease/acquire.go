package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/line"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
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

func (r *Request) impatient() bool { return !r.Until.IsZero() && !time.Now().Before(r.Until) }

// firstLease covers the minimum hold, so that a crash does not cut that short.
func (r *Request) firstLease() time.Duration { return max(r.TTL, r.Hold) }

var (
	// errLapsed ends an attempt that is to be made again, with a new token.
	errLapsed = errors.New("the claim lapsed")
	errSlow   = errors.New("the database answers too slowly for this TTL")
)

// Acquire returns a lease that has yet to be started. After an error nothing
// is held: any row has been removed, or will expire.
func (c *Client) Acquire(ctx context.Context, req Request) (*Lease, error) {
	// The connection is kept first, because the new holder may fill the pool at once.
	unkeep := c.keep(ctx)
	lease, err := c.acquire(sqldb.Brief(ctx), req)
	if err != nil || req.Manual {
		unkeep()
		return lease, err
	}
	lease.unkeep = unkeep
	lease.scoped = req.Scoped
	return lease, nil
}

func (c *Client) acquire(ctx context.Context, req Request) (*Lease, error) {
	for slow := 0; ; {
		lease, err := c.attempt(ctx, &req)
		switch {
		case errors.Is(err, errLapsed):
			slow = 0
		case errors.Is(err, errSlow) && slow < 2:
			slow++
		default:
			return lease, err
		}
	}
}

func (c *Client) attempt(ctx context.Context, req *Request) (*Lease, error) {
	if !req.impatient() && c.watcher.watching(req.Name) {
		return c.queue(ctx, req, false)
	}
	// A line that has drained leaves a mark, and perhaps dead tickets, each of
	// which takes a round to clear. After that the name is plainly contended.
	for range 3 {
		lease, rows, err := c.take(ctx, req)
		if lease != nil || err != nil {
			return lease, err
		}
		if req.impatient() && line.Newcomer(rows, req.Terms) == line.Blocked {
			return nil, errs.ErrHeld
		}
		if slices.ContainsFunc(rows, func(r storage.Row) bool { return r.Expires > r.Now }) {
			return c.queue(ctx, req, !req.Exclusive() && len(rows) == sample)
		}
		if _, err := c.sendSingle(ctx, req.Name, req.TTL, c.eviction(rows)); err != nil {
			return nil, err
		}
	}
	return c.queue(ctx, req, false)
}

// sample is how many rows of a name a claim that can share it reads, since thousands may be inside.
const sample = 32

// survey reads the key row, and enough of the line to tell whether it is in use.
func (c *Client) survey(ctx context.Context, req *Request) (rows []storage.Row, err error) {
	if req.Exclusive() {
		rows, _, err = send(ctx, &c.reads, storage.Key{Name: req.Name}, req.TTL, req.Name)
		return rows, err
	}
	return read(ctx, req.TTL, func(ctx context.Context) ([]storage.Row, error) { return c.table.Sample(ctx, req.Name, sample) })
}

func read[T any](ctx context.Context, lease time.Duration, query func(context.Context) (T, error)) (value T, err error) {
	err = sqldb.Retry(ctx, func() (err error) {
		value, err = sqldb.Within(ctx, timeout(lease), query)
		return err
	})
	return value, err
}

func (c *Client) eviction(rows []storage.Row) func(context.Context) error {
	return func(ctx context.Context) error { return c.table.EvictExpired(ctx, rows) }
}

// take tries for the key row. If that is not to be had, it returns its survey of the line.
func (c *Client) take(ctx context.Context, req *Request) (*Lease, []storage.Row, error) {
	ref := storage.Ref{Key: storage.Key{Name: req.Name}, Token: rand.Text()}
	result, x, err := send(ctx, &c.takes, ref.Key, req.TTL,
		storage.Claim{Ref: ref, Terms: req.Terms, State: storage.Holding, Lease: req.firstLease()})
	var rows []storage.Row
	if err == nil && result.Outcome != storage.Done {
		if rows, err = c.survey(ctx, req); err != nil {
			x.unsure = true // a refusal proves nothing by itself
		}
		for _, r := range rows {
			if r.Ref == ref && r.State == storage.Holding && r.Live() {
				result = storage.Result{Outcome: storage.Done, Fence: r.Fence, Expires: r.Expires}
			}
		}
	}
	if err == nil && result.Outcome == storage.Done {
		if fresh(x.earliest, req.TTL) {
			return c.lease(ref, req.Terms, result.Fence, x.earliest, result.Expires), nil, nil
		}
		x.unsure, err = true, errSlow
	}
	if x.stray || err != nil && x.unsure {
		c.abandon(ref, req.TTL, x.pending)
	}
	return nil, rows, err
}

// fresh reports whether a grant asked for at sent is fit to use. Enough of its
// lease must be left to renew it. And a new key row takes its fence from the
// clock when the statement began, which is high enough only within the grace.
func fresh(sent time.Time, lease time.Duration) bool {
	return time.Since(sent) < min(lease*2/3, storage.Grace/2)
}

// queue draws a ticket and waits for its turn. In a crowd, it first has the database add up the claims ahead, rather than send them.
func (c *Client) queue(ctx context.Context, req *Request, crowd bool) (held *Lease, err error) {
	ref := storage.Ref{Key: storage.Key{Name: req.Name, Slot: 1 + mathrand.Int64N(math.MaxInt64)}, Token: rand.Text()}
	claim := storage.Claim{Ref: ref, Terms: req.Terms, State: storage.Waiting, Lease: min(req.TTL, waiterLease)}
	if req.impatient() {
		claim.State = storage.Trying
	}
	var x exchange
	defer func() {
		if err != nil {
			c.abandon(ref, req.TTL, x.pending)
		}
	}()

	x, err = c.sendSingle(ctx, req.Name, claim.Lease, func(ctx context.Context) error { return c.table.Draw(ctx, claim) })
	if err != nil {
		return nil, err
	}
	if !fresh(x.earliest, claim.Lease) {
		return nil, errSlow
	}

	w := &waiter{ref: ref, until: req.Until, verdict: make(chan verdict, 1)}
	place := c.lease(ref, storage.Terms{TTL: claim.Lease}, 0, x.earliest, 0)
	place.Start(Hooks{Ended: func(error) { w.tell(verdict{err: errLapsed}) }})
	defer place.End(context.Canceled)
	var turn verdict
	if crowd {
		turn.ticket, turn.err = read(ctx, claim.Lease, func(ctx context.Context) (int64, error) { return c.table.Admits(ctx, ref) })
	}
	if turn == (verdict{}) {
		turn = c.watcher.await(ctx, w)
	}
	if turn.err != nil {
		return nil, turn.err
	}
	fence := turn.ticket

	// The line shows that nobody ahead is in the way. The promotion shows that
	// nobody behind has evicted this claim, and gives it a full lease. It cannot be
	// left until later: the holder's own transaction could block it past the waiter's lease.
	result, x, err := send(ctx, &c.extends, ref.Key, req.TTL, storage.Extension{Ref: ref, Lease: req.firstLease(), Ticket: fence})
	switch {
	case err != nil:
		return nil, err
	case result.Outcome != storage.Done:
		return nil, errLapsed
	case !fresh(x.latest, req.TTL):
		return nil, errSlow
	}
	return c.lease(ref, req.Terms, fence, x.latest, result.Expires), nil
}

// abandon removes a claim that may exist, after any request for it that is
// still out. The caller waits a little for that, but not through an outage.
func (c *Client) abandon(ref storage.Ref, ttl time.Duration, pending <-chan struct{}) {
	removed := make(chan struct{})
	c.crew.Go(func() {
		defer close(removed)
		if pending != nil {
			<-pending
		}
		ctx, cancel := context.WithTimeout(c.crew.Context, releaseTimeout(ttl))
		defer cancel()
		_, _ = c.release(ctx, storage.Release{Ref: ref}, ttl) // if this fails, the claim expires
	})
	patience := time.NewTimer(250 * time.Millisecond)
	defer patience.Stop()
	select {
	case <-removed:
	case <-patience.C:
	}
}

// Resume returns a lease, yet to be started, on a manual claim that is held.
func (c *Client) Resume(ctx context.Context, name, token string) (*Lease, error) {
	asked := time.Now()
	rows, err := c.claimsOn(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(rows, func(r storage.Row) bool { return r.Token == token && r.State == storage.Holding })
	if i < 0 {
		return nil, fmt.Errorf("%w: no holder has this token", errs.ErrLost)
	}
	r := rows[i]
	if !r.Manual {
		return nil, errs.Invalid("only a lock taken with NoRenew can be resumed")
	}
	// This is when a request that gave the row its present expiry would have been sent.
	sent := asked.Add(min(r.Expires.Sub(r.Now)-r.TTL, 0))
	return c.lease(r.Ref, r.Terms, r.Fence, sent, r.Expires), nil
}
