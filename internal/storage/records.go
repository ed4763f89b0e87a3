package storage

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Record is a versioned value as it was read. Version is 0 if there was no row.
type Record struct {
	Value   []byte
	Version int64
	Writer  string // the token of the swap that made this version
	Live    bool   // false in a tombstone, which is the row that a deleted or expired record leaves behind
	Now     sqldb.Time
}

// A Swap writes a record's next version.
type Swap struct {
	Key     string
	Value   []byte
	Writer  string
	KeepFor time.Duration // 0: for ever
	Delete  bool
	// From is the version to replace, or 0 to insert a row. To is the new one.
	From, To int64
	// Before is set when the record was read as absent, and is the time from which the swap does nothing. Otherwise a
	// late copy of the swap could create the record again, after the record had been deleted and its tombstone reaped.
	Before sqldb.Time
}

// Records are the operations on optimistic locks.
type Records interface {
	// Record reads a record, which may be absent or a tombstone.
	Record(ctx context.Context, key string) (Record, error)
	// Swap reports whether it wrote. A repeat never writes twice.
	Swap(ctx context.Context, swap Swap) (bool, error)
}
