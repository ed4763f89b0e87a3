// Package dialect names the databases that dblock works on.
//
// It also holds the SQL of locks, records and runs, which is not exported and
// is free to change. It imports no driver.
package dialect

import (
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Dialect is a kind of database. The zero Dialect is none.
type Dialect storage.Handle

// The dialects.
var (
	// SQLite is SQLite 3.35 or later.
	SQLite = Dialect(storage.Hide(sqlite{}))
	// Postgres is PostgreSQL 12 or later.
	Postgres = Dialect(storage.Hide(postgres{}))
	// MySQL is MySQL 8.0.19 or later, or MariaDB 10.6 or later.
	MySQL = Dialect(storage.Hide(mysql{}))
)

// String returns "sqlite", "postgres" or "mysql", or "" for the zero Dialect.
func (d Dialect) String() string {
	engine := storage.Handle(d).Engine()
	if engine == nil {
		return ""
	}
	return engine.Name()
}

// newTables returns the operations on db. Only the SQL of claims differs much from one engine to another.
func newTables(db *sqldb.DB, claims storage.Claims, runs *runs) storage.Tables {
	return storage.Tables{
		Claims:     claims,
		Records:    records{db},
		Runs:       runs,
		Schedules:  schedules{db},
		Sweeps:     runs.sweeps,
		SweepTimes: sweepTimes{db},
	}
}

// micros returns a duration as it is stored.
func micros(d time.Duration) int64 { return d.Microseconds() }
