package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Space keeps one family of names apart from the others. Its values are stored.
type Space int64

// The store's own spaces.
const (
	Locks       Space = 0
	Idempotency Space = 1
)

// SpaceOf returns the space of an opt-in package. It comes from the name alone, so that every process
// agrees on it with no list to keep, and the way in which it does so is part of the stored format.
func SpaceOf(namespace string) Space {
	sum := sha256.Sum256([]byte(namespace))
	return Space(1<<48 | binary.BigEndian.Uint64(sum[:])>>16)
}

// A Name is what claims compete for.
type Name struct {
	Space Space
	Text  string
}

// A Key is a row's primary key. Slot 0 is the name's key row, and any other is a ticket row.
type Key struct {
	Name
	Slot int64
}

// Compare gives the order in which every statement locks rows.
func (k Key) Compare(o Key) int {
	return cmp.Or(cmp.Compare(k.Space, o.Space), cmp.Compare(k.Text, o.Text), cmp.Compare(k.Slot, o.Slot))
}

// A Ref names one claim: a row, while it carries this token.
type Ref struct {
	Key
	Token string
}

// State is a claim's stage of life. Its values are stored.
type State int64

// The states.
const (
	// Released is final: nothing extends the claim again. It still counts
	// until it expires, which is how a minimum hold outlasts a release.
	Released State = 0
	Holding  State = 1
	Waiting  State = 2
	// Trying is Waiting by a caller that will leave if it has to wait.
	Trying State = 3
)

// Unlimited is the limit of a shared claim.
const Unlimited = 1<<31 - 1

// Terms are what a claim asks for.
type Terms struct {
	TTL, Hold     time.Duration
	Manual        bool // renewed only on request
	Weight, Limit int
	Owner, Note   string
}

// Exclusive reports whether the claim conflicts with every other.
func (t Terms) Exclusive() bool { return t.Weight == t.Limit }

// A Claim is a request for a row.
type Claim struct {
	Ref
	Terms
	State State
	Lease time.Duration
}

// An Extension makes a live claim last at least Lease from now.
type Extension struct {
	Ref
	Lease time.Duration
	// Ticket is 0 for a waiter's heartbeat. Any other makes the claim a holder,
	// and must be its row's fence: once a claim has been removed, a late copy of
	// its request can bring the same Ref back at the end of the line.
	Ticket int64
}

// A Release ends a claim, but no sooner than Hold after its grant.
type Release struct {
	Ref
	Hold time.Duration
}

// A Row is a claim as it was read.
type Row struct {
	Ref
	Terms
	State               State
	Fence               int64 // 0 in a ticket row whose draw has not finished
	Since, Expires, Now sqldb.Time
	Counter             int64 // key rows only
	Queued              bool  // key rows only: ticket rows may exist
}

// Live reports whether the claim had not expired when it was read.
func (r *Row) Live() bool { return r.Expires > r.Now && r.Fence != 0 }

// A Mark identifies a claim to those who have read its line, and tells anybody else nothing of its name.
type Mark int64

// AnyMark stands for every claim.
const AnyMark Mark = 0

// Mark returns a ticket row's slot, which is random, or a key row's fence, which is a time.
func (r *Row) Mark() Mark { return Mark(cmp.Or(r.Slot, r.Fence)) }

// Outcome is what a write did to one claim.
type Outcome int

// The outcomes.
const (
	Refused Outcome = iota
	Done
	// Skipped means that a group could not settle this claim. It is to be sent alone.
	Skipped
)

// A Result answers one request. Expires is never later than the stored expiry.
type Result struct {
	Outcome Outcome
	Fence   int64
	Expires sqldb.Time
	// Untouched is set if a request that was skipped has certainly not applied.
	Untouched bool
}

// Claims are the operations on locks. A list is sorted by key and repeats none,
// and its results come in its order. Every write is safe to repeat.
type Claims interface {
	// Take claims key rows that are absent, or expired and not queued. Refused
	// does not prove that the claim failed: a repeat is refused too, so the
	// caller looks for its token in the line. Nor does it prove that the row
	// exists, so the caller tries again if the line is empty.
	Take(ctx context.Context, claims []Claim) ([]Result, error)
	// Draw adds a ticket row at the end of the line. The caller reads the
	// ticket from the line, and draws again with a new Ref if it is missing.
	Draw(ctx context.Context, claim Claim) error
	Extend(ctx context.Context, extensions []Extension) ([]Result, error)
	// Release has changed nothing if it is Busy or Rejected.
	Release(ctx context.Context, releases []Release) ([]Result, error)
	// Lines reads the names' rows in one snapshot, less the tickets above last.
	// Of Terms it fills only Weight and Limit, and it leaves Since out.
	Lines(ctx context.Context, names []Name, last int64) ([]Row, error)
	// Rows is Lines for the rows that have these keys.
	Rows(ctx context.Context, keys []Key) ([]Row, error)
	// Sample is Lines for up to limit of a name's rows. The key row is among them.
	Sample(ctx context.Context, name Name, limit int) ([]Row, error)
	// Admits returns a ticket row's fence if the rule in package line says that it holds, and otherwise 0.
	Admits(ctx context.Context, ref Ref) (int64, error)
	// List reads the whole rows of a space's names from first up to, but not including, end.
	List(ctx context.Context, space Space, first, end string) ([]Row, error)
	// EvictExpired takes one name's rows, as read. It evicts the expired claims unless
	// they have changed. Given only a queued key row, which must then be the
	// whole line, it unmarks that.
	EvictExpired(ctx context.Context, rows []Row) error
	// Pin keeps a name's key row from the reaper for at least d.
	Pin(ctx context.Context, name Name, d time.Duration) error
	// Age has d pass for the claims that nothing renews by itself. It is for tests.
	Age(ctx context.Context, d time.Duration) error
	// Guard raises the name's guarded fence in the caller's transaction. It
	// reports false if a higher one has guarded or expires has passed. If the
	// transaction's snapshot lacks the last guarded commit, sqldb.IsStale is true of the error.
	Guard(ctx context.Context, tx sqldb.Execer, name Name, fence int64, expires sqldb.Time) (bool, error)
	// Listen calls wake with the mark of each claim that leaves a line, until ctx ends. Once it
	// is listening it calls wake with AnyMark. It gives errors.ErrUnsupported where it can never work.
	Listen(ctx context.Context, wake func(Mark)) error
}
