// Package storage describes the rows of claims, records and runs, and the operations on them.
// Package dialect implements the operations in SQL, and the rest of dblock knows only these interfaces.
//
// Unless its doc says otherwise, an operation makes one attempt, and its error has a sqldb.Kind.
package storage

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// Grace is how long a dead row stays before it may be reaped. In a new row, fences and versions start
// again from the clock. The grace ensures that the clock has by then passed every number that the old row gave out.
const Grace = time.Minute

// The levels of the store's own tables. A level is the number of the last migration that has been applied.
const (
	// RequiredLevel has every table. A store does not open on less.
	RequiredLevel = 2
	// ExpiryLevel adds only indexes. Building them is put off while that could cost running processes their locks.
	ExpiryLevel = 3
	LatestLevel = ExpiryLevel
)

// A Dialect is the SQL for one kind of database.
type Dialect interface {
	Engine() sqldb.Engine
	// Tables returns the operations on dblock's own tables in db.
	Tables(db *sqldb.DB) Tables
	// Change applies a versioned update or delete to an application's table.
	Change(ctx context.Context, db Querier, change Change) error
	// StaleSnapshotEndsTx reports whether the server ends a transaction when it refuses the transaction's
	// snapshot as stale. Any further statements on that connection would then commit one by one.
	StaleSnapshotEndsTx() bool
}

// Tables are the operations on dblock's own tables in one database.
type Tables struct {
	Claims    Claims
	Records   Records
	Runs      Runs
	Schedules Schedules
	// Sweeps says which rows are dead in tables of the given level. The sweeps are to be made in this order.
	Sweeps     func(level int64) []sqldb.Sweep
	SweepTimes SweepTimes
}

// SweepTimes record when each table was last swept, so that one store at a time sweeps it.
type SweepTimes interface {
	// Last returns when each table was last being swept.
	Last(ctx context.Context) (map[string]sqldb.Time, error)
	// Swap sets a table's time to now, and reports true, if the time is still last. A last of 0 means never.
	Swap(ctx context.Context, table string, last, now sqldb.Time) (bool, error)
}

// A Handle hides a Dialect inside a public type, so that the Dialect's methods are no part of the API.
type Handle struct{ dialect Dialect }

// Hide wraps a dialect.
func Hide(d Dialect) Handle { return Handle{d} }

// Dialect unwraps the dialect. It is nil in the zero Handle.
func (h Handle) Dialect() Dialect { return h.dialect }

// Engine returns the dialect's engine. It is nil in the zero Handle.
func (h Handle) Engine() sqldb.Engine {
	if h.dialect == nil {
		return nil
	}
	return h.dialect.Engine()
}

// Querier runs statements on a caller's pool, connection or transaction.
type Querier interface {
	sqldb.Execer
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// A Change is a compare-and-swap on an application's own row.
type Change struct {
	Table, KeyColumn, VersionColumn string

	// The change applies to the row that has this Key, if the row is at this Version.
	Key     any
	Version int64

	// Set has the new value of each column. It is ignored if Delete is set.
	Set    map[string]any
	Delete bool
}
