package storage

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// This file describes the rows of the table of locks. A claim is a row that holds a lock or waits for it,
// and a name's claims, in order, are its wait queue. There are two kinds of row:
//
//   - The key row, in slot 0, has the counter from which the name's fences come, and room for one claim.
//     A lock that nobody else wants needs only this row.
//   - A ticket row, in a random slot, is any further claim. Its ticket is a number drawn from the key row's
//     counter. The ticket gives the claim its place in the wait queue, and is its fence once it holds.

// A Space keeps one family of names apart from the others. Its values are stored.
type Space int64

// The store's own spaces.
const (
	Locks       Space = 0
	Idempotency Space = 1
)

// SpaceOf returns the space of an opt-in package. The space is a hash of the namespace, so that every
// process agrees on it with no list to keep. The formula is therefore part of the stored format.
func SpaceOf(namespace string) Space {
	sum := sha256.Sum256([]byte(namespace))
	return Space(1<<48 | binary.BigEndian.Uint64(sum[:])>>16)
}

// A Name is what claims compete for.
type Name struct {
	Space Space
	Text  string
}

// A Key is a row's primary key. Slot 0 is the name's key row, and any other slot is a ticket row.
type Key struct {
	Name
	Slot int64
}

// IsKeyRow reports whether the key is that of a name's key row, rather than of a ticket row.
func (k Key) IsKeyRow() bool { return k.Slot == 0 }

// Compare gives the order in which every statement locks rows. One order keeps statements from deadlocking.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Space, other.Space), cmp.Compare(k.Text, other.Text), cmp.Compare(k.Slot, other.Slot))
}

// A Ref names one claim. Claims reuse the key row, so a Ref matches a row only while the row carries its token.
type Ref struct {
	Key
	Token string
}

// State is a claim's stage of life. Its values are stored.
type State int64

// The states of a claim.
const (
	// Released is final: nothing extends the claim again. The claim still counts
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
	// TTL is the length of the lease.
	TTL time.Duration
	// Hold is the minimum hold: others stay out for this long after the grant, even if the claim is released.
	Hold time.Duration
	// Manual is set if the lease is renewed only on request.
	Manual bool
	// Weight is the number of permits that the claim takes, out of Limit. Package waitqueue has the rule.
	Weight, Limit int
	// Owner and Note are only shown in listings.
	Owner, Note string
}

// Exclusive reports whether the claim conflicts with every other.
func (t Terms) Exclusive() bool { return t.Weight == t.Limit }

// A Row is a claim as it was read.
type Row struct {
	Ref
	Terms
	State State
	// Fence is 0 in a ticket row whose draw has not finished.
	Fence int64
	// Since is when the claim was granted, or joined the wait queue. Now is when the row was read.
	Since, Expires, Now sqldb.Time

	// Counter is set only in a key row. No fence of the name is above it.
	Counter int64
	// Queued is set in a key row if ticket rows may exist. It keeps a newcomer from taking the key row ahead of them.
	Queued bool
}

// Live reports whether the claim had its fence, and had not expired, when it was read.
func (r *Row) Live() bool { return r.Expires > r.Now && r.Fence != 0 }

// A Mark identifies a claim in a notification. Those who have read the claim's wait
// queue recognize the mark, and anybody else learns nothing of the lock's name from it.
type Mark int64

// AnyMark stands for every claim.
const AnyMark Mark = 0

// Mark returns a ticket row's slot, which is random, or a key row's fence, which is a time.
func (r *Row) Mark() Mark {
	if r.IsKeyRow() {
		return Mark(r.Fence)
	}
	return Mark(r.Slot)
}
