// Package dialect names the databases that dblock works on.
//
// It also holds all of dblock's run-time SQL, which is not exported and is free
// to change. It imports no driver.
package dialect

import "github.com/dblock/dblock/internal/storage"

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
	if e := storage.Handle(d).Engine(); e != nil {
		return e.Name()
	}
	return ""
}
