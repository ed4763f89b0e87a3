package sagastore

import (
	"cmp"
	"crypto/sha256"
	"math"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Ref is the unique key of a saga's row.
type Ref [sha256.Size]byte

// RefOf returns the key of the saga that has this name and id. The hash is part of the stored format.
func RefOf(name, id string) Ref { return sha256.Sum256([]byte(name + "\x00" + id)) }

// Forever is the expiry of a saga that has not ended.
const Forever = sqldb.Time(math.MaxInt64)

// A Summary is the small part of a row, which is enough to tell whether the saga has changed or may be claimed.
type Summary struct {
	Exists bool
	store.Header
	// Version counts the writes of the progress.
	Version int64
	// Amendments counts the changes from outside the driver: signals, aborts and operators' requests. It is in the column mail.
	Amendments int64
}

// A Stamp is what a write to a saga's row is conditional on. Every change to the row changes one of its fields.
type Stamp struct {
	store.Claim
	Version    int64
	Amendments int64
}

// Stamp returns the row's stamp.
func (s Summary) Stamp() Stamp {
	return Stamp{Claim: s.Claim, Version: s.Version, Amendments: s.Amendments}
}

// A Record is a saga's whole row.
type Record struct {
	Summary
	Name string
	ID   string
	// Nonce tells this start of the saga from an earlier one with the same id.
	Nonce string
	// FirstHash is the hash of the first state's JSON.
	FirstHash      []byte
	Started        sqldb.Time
	Expires        sqldb.Time
	AbortRequested bool

	// Obstacle says why the last process that claimed the saga could not drive it, and Blocked is since when that has been so.
	// With no obstacle, Blocked is 0, or else the time until which the call that is under way may run: see [Record.Calling].
	Obstacle string
	Blocked  sqldb.Time

	Progress progress.Progress
	// StateJSON is the user's state.
	StateJSON []byte
	// Damage says why the progress could not be read. The stored bytes are then kept in damaged, and are written back as they are.
	Damage  error
	damaged []byte
}

// Ref returns the row's key.
func (r Record) Ref() Ref { return RefOf(r.Name, r.ID) }

// Standing returns the standing that is stored. It does not show that a saga is [Record.Overdue].
func (r Record) Standing() progress.Standing {
	if r.Obstacle != "" || r.Damage != nil {
		return progress.StandingStuck
	}
	return r.Progress.Standing()
}

// Trouble says why the saga is stuck, or else why it is rolling back.
func (r Record) Trouble() string {
	if r.Damage != nil {
		return r.Damage.Error()
	}
	return cmp.Or(r.Obstacle, r.Progress.Outline().Stuck, r.Progress.Cause)
}

// fixedFields are the saga's own columns that only an insert writes.
func (r Record) fixedFields() []store.Field {
	key := r.Ref()
	return []store.Field{
		{Column: "ref", Value: key[:]},
		{Column: "name", Value: []byte(r.Name)},
		{Column: "id", Value: []byte(r.ID)},
		{Column: "nonce", Value: []byte(r.Nonce)},
		{Column: "first_hash", Value: r.FirstHash},
	}
}

// changingFields are the saga's own columns that a save writes.
func (r Record) changingFields() []store.Field {
	return append(r.progressFields(), store.Field{Column: "payload", Value: r.StateJSON})
}

// progressFields are changingFields without the user's state.
func (r Record) progressFields() []store.Field {
	encoded := r.Progress.Encode()
	if r.Damage != nil {
		encoded = sqldb.NonNilBytes(r.damaged)
	}
	return []store.Field{
		{Column: "version", Value: r.Version},
		{Column: "mail", Value: r.Amendments},
		{Column: "aborted", Value: sqldb.BoolToInt(r.AbortRequested)},
		{Column: "obstacle", Value: []byte(r.Obstacle)},
		{Column: "blocked", Value: int64(r.Blocked)},
		{Column: "expires", Value: int64(r.Expires)},
		{Column: "standing", Value: int64(r.Standing())},
		{Column: "progress", Value: encoded},
	}
}

// unclaimedRow returns the record as a new row that any worker may claim at once.
func (r Record) unclaimedRow() store.NewRow {
	return store.NewRow{Queue: QueueID(r.Name), Own: append(r.fixedFields(), r.changingFields()...)}
}

// row returns the record as a row that has the record's header.
func (r Record) row() store.NewRow {
	row := r.unclaimedRow()
	row.Header = new(r.Header)
	return row
}
