// Package storage is the contract between dblock's machinery and its dialects:
// the rows of claims, records and runs, and the operations on them.
//
// Unless its doc says otherwise, an operation makes one attempt, and its error has a sqldb.Kind.
package storage

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// Grace is how long a dead row stays before it may be reaped. Fences and
// versions restart from the clock in a new row, and the grace is what puts that
// clock beyond every number the old row gave out.
const Grace = time.Minute

// The levels of the store's own migrations.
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
	Tables(db *sqldb.DB) Tables
	// Change applies a versioned update or delete to an application's table.
	Change(ctx context.Context, db Querier, c Change) error
}

// Tables are the operations on dblock's own tables in one database.
type Tables struct {
	Claims    Claims
	Records   Records
	Runs      Runs
	Schedules Schedules
	// Sweeps find the dead rows of tables at a level, in the order in which they are to be reaped.
	Sweeps func(level int64) []sqldb.Sweep
	Turns  Turns
}

// Turns let one store at a time sweep a table.
type Turns interface {
	// Last returns when each table was last being swept.
	Last(ctx context.Context) (map[string]sqldb.Time, error)
	// Take moves a table's time to now, and reports true, if it is still last. 0 stands for none.
	Take(ctx context.Context, table string, last, now sqldb.Time) (bool, error)
}

// A Handle hides a Dialect inside a public type.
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
	Key                             any
	Version                         int64
	Set                             map[string]any
	Delete                          bool
}
