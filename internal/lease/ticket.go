package lease

import (
	"context"
	"crypto/rand"
	"math"
	mathrand "math/rand/v2"
	"time"

	"github.com/dblock/dblock/internal/storage"
)

// waiterLease is the longest lease that a waiter has. It is how soon a dead waiter leaves the wait queue.
const waiterLease = 4 * time.Second

// A firstCheck is how a claim that has just drawn its ticket finds out whether it holds.
type firstCheck int

const (
	// readQueue has the watcher read the rows ahead of the claim.
	readQueue firstCheck = iota
	// sumInDatabase first has the database add up the weights of those rows. It is for
	// a claim that may share the name with thousands, whose rows would be costly to send.
	sumInDatabase
)

// firstCheckFor chooses the check from the rows that readRivals returned. A full sample shows that there may be many more.
func firstCheckFor(req *Request, rivals []storage.Row) firstCheck {
	if !req.Exclusive() && len(rivals) == sampleSize {
		return sumInDatabase
	}
	return readQueue
}

// acquireByTicket draws a ticket, waits until no claim ahead is in the way, and promotes the claim to a holder.
func (c *Client) acquireByTicket(ctx context.Context, req *Request, check firstCheck) (held *Lease, err error) {
	claim := newTicketClaim(req)

	// Any failure may leave the ticket row behind. The receipt is that of the last write that was sent.
	var sent receipt
	defer func() {
		if err != nil {
			c.abandon(claim.Ref, req.TTL, sent.inFlight)
		}
	}()

	_, sent, err = send(ctx, &c.draws, storage.Key{Name: req.Name}, claim.Lease, claim)
	if err != nil {
		return nil, err
	}
	if !answeredInTime(sent.firstSent, claim.Lease) {
		return nil, errSlow
	}

	// The waiter has a short lease of its own, with no fence. Renewing that lease is the waiter's heartbeat.
	self := newWaiter(claim.Ref, req.Until)
	heartbeat := c.newLease(claim.Ref, storage.Terms{TTL: claim.Lease}, 0, sent.firstSent, 0)
	heartbeat.Start(Hooks{Ended: func(error) { self.tell(waitResult{err: errLapsed}) }})
	defer heartbeat.End(context.Canceled)

	ticket, err := c.awaitAdmission(ctx, self, claim.Lease, check)
	if err != nil {
		return nil, err
	}

	// The wait has shown that nobody ahead is in the way. The promotion shows that nobody behind has
	// evicted this claim, and gives the claim a full lease. The promotion cannot be left until after
	// the grant, because the holder's own transaction could then block it past the waiter's lease.
	promotion := storage.Extension{Ref: claim.Ref, Lease: req.firstLease(), Ticket: ticket}
	var result storage.Result
	result, sent, err = send(ctx, &c.extends, claim.Key, req.TTL, promotion)
	switch {
	case err != nil:
		return nil, err
	case result.Outcome != storage.Done:
		return nil, errLapsed
	case !answeredInTime(sent.lastSent, req.TTL):
		return nil, errSlow
	}

	// Every copy of an extension moves the expiry, so the lease counts from the copy that was answered.
	return c.newLease(claim.Ref, req.Terms, ticket, sent.lastSent, result.Expires), nil
}

// newTicketClaim returns a claim for a ticket row, with a random slot and a random token.
func newTicketClaim(req *Request) storage.Claim {
	key := storage.Key{Name: req.Name, Slot: 1 + mathrand.Int64N(math.MaxInt64)}
	claim := storage.Claim{
		Ref:   storage.Ref{Key: key, Token: rand.Text()},
		Terms: req.Terms,
		State: storage.Waiting,
		Lease: min(req.TTL, waiterLease),
	}
	if !req.mayWait() {
		claim.State = storage.Trying
	}
	return claim
}

// awaitAdmission returns the waiter's ticket once no claim ahead of it is in the way.
func (c *Client) awaitAdmission(ctx context.Context, self *waiter, lease time.Duration, check firstCheck) (int64, error) {
	if check == sumInDatabase {
		ticket, err := readWithRetry(ctx, lease, func(ctx context.Context) (int64, error) { return c.table.Admits(ctx, self.ref) })
		if ticket != 0 || err != nil {
			return ticket, err
		}
	}
	result := c.watcher.await(ctx, self)
	if result.hadToWait {
		c.contention.noteWait(self.ref.Name, time.Now())
	}
	return result.ticket, result.err
}
