package storage

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// Claims are the operations on the table of locks.
//
// A list of requests is sorted by key and repeats no key, and the results come in the same
// order. Every write is safe to repeat, since a request whose reply is lost is sent again.
type Claims interface {
	// Take claims key rows that are absent, or that have expired and are not queued.
	//
	// Refused does not prove that the claim failed, because a repeat of a request that succeeded
	// is refused too. The caller therefore looks for its token in the wait queue. Nor does
	// Refused prove that the row exists, so the caller tries again if the wait queue is empty.
	Take(ctx context.Context, claims []Claim) ([]Result, error)
	// Draw adds ticket rows at the end of one name's wait queue, in the order given, which need not be that of their keys.
	// The caller reads each ticket from the wait queue, and draws again with a new Ref if the row is missing.
	Draw(ctx context.Context, claims ...Claim) error
	// Extend renews claims, and promotes waiters to holders. It refuses a claim that has expired or been released.
	Extend(ctx context.Context, extensions []Extension) ([]Result, error)
	// Share gives a holder the weight and the limit of a shared claim. It does nothing if the claim has gone.
	Share(ctx context.Context, ref Ref) error
	// Release ends claims. If its error is Busy or Rejected, it has changed nothing.
	Release(ctx context.Context, releases []Release) ([]Result, error)

	// WaitQueues reads the names' rows in one snapshot, leaving out the tickets above lastTicket.
	// Of a row's Terms it fills only Weight and Limit, and it does not fill Since.
	WaitQueues(ctx context.Context, names []Name, lastTicket int64) ([]Row, error)
	// Rows is WaitQueues for the rows that have these keys.
	Rows(ctx context.Context, keys []Key) ([]Row, error)
	// Sample is WaitQueues for up to limit of a name's rows. The key row is among them.
	Sample(ctx context.Context, name Name, limit int) ([]Row, error)
	// Admits returns a ticket row's fence if the rule in package waitqueue says that the claim holds, and otherwise 0.
	Admits(ctx context.Context, ref Ref) (int64, error)
	// List reads every column of the unexpired rows of a space's names, from first up to but not including end.
	List(ctx context.Context, space Space, first, end string) ([]Row, error)
	// Names returns the first names, up to limit, of the rows that List would read.
	Names(ctx context.Context, space Space, first, end string, limit int) ([]string, error)

	// EvictExpired is given one name's rows as they were read, and evicts the expired claims that have not changed since.
	// If the only row is a queued key row, that must be the whole wait queue, and EvictExpired clears Queued.
	EvictExpired(ctx context.Context, rows []Row) error
	// Pin keeps the reaper from deleting a name's key row for at least d.
	Pin(ctx context.Context, name Name, d time.Duration) error
	// Age makes the claims that nothing renews automatically older by d. It is for tests.
	Age(ctx context.Context, d time.Duration) error

	// Guard raises the name's guarded fence in the caller's transaction. It reports false
	// if a higher fence has guarded, or if expires has passed. If the transaction's
	// snapshot lacks the last guarded commit, sqldb.IsStale is true of the error.
	Guard(ctx context.Context, tx sqldb.Execer, name Name, fence int64, expires sqldb.Time) (bool, error)
	// Listen calls wake with the mark of each claim that leaves a wait queue, until ctx ends. It calls wake
	// with AnyMark as soon as it is listening. It gives errors.ErrUnsupported where it can never work.
	Listen(ctx context.Context, wake func(Mark)) error
}

// A Claim is a request for a row.
type Claim struct {
	Ref
	Terms
	State State
	// Lease is how long the row lasts unless it is extended. For a waiter or a minimum hold, that is not the TTL.
	Lease time.Duration
}

// An Extension makes a live claim last at least Lease from now.
type Extension struct {
	Ref
	Lease time.Duration
	// Ticket is 0 for a waiter's heartbeat. Any other value makes the claim a holder, and must equal the row's
	// fence. The Ref alone is not enough: after a claim has been removed, a late copy of its draw can bring
	// the same Ref back at the end of the wait queue.
	Ticket int64
}

// A Release ends a claim, but no sooner than Hold after its grant.
type Release struct {
	Ref
	Hold time.Duration
}

// Outcome is what a write did to one claim.
type Outcome int

// The outcomes.
const (
	// Refused means that the row did not meet the write's condition.
	Refused Outcome = iota
	// Done means that the write was applied.
	Done
	// Skipped means that a statement for several claims could not settle this one, which is to be sent again alone.
	Skipped
)

// A Result answers one request.
type Result struct {
	Outcome Outcome
	Fence   int64
	// Expires is never later than the stored expiry.
	Expires sqldb.Time
	// Untouched is set if a request that was skipped has certainly not been applied.
	Untouched bool
}
