package admin

import (
	"cmp"

	"github.com/dblock/dblock/internal/address"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file has everything that an operator's tools must know about one engine in particular.
// Only SQLite needs any of it, because only SQLite is a file rather than a server.

// InMemory reports whether url is that of a database in this process's memory, which no other process could see.
func InMemory(url string) bool {
	file, ok := parseSQLite(url)
	return ok && file.MeantForMemory()
}

// ExistingOnly returns url in a form that opens the database only if it exists. A mistyped path then creates no file.
func ExistingOnly(url string) string {
	file, ok := parseSQLite(url)
	if !ok || !file.MayCreate() {
		return url
	}
	file.Params.Set("mode", "rw")
	return file.URI()
}

func parseSQLite(url string) (address.SQLite, bool) {
	parsed, _ := address.Parse(url) // A malformed url is reported when it is opened.
	file, ok := parsed.(address.SQLite)
	return file, ok
}

// schemaName returns the schema that has the tables. SQLite's prefix names a schema only if the user has given one.
func schemaName(db *sqldb.DB) string {
	if db.Engine == sqldb.SQLite {
		return cmp.Or(db.Prefix.Schema(), "main")
	}
	return db.Prefix.Schema()
}
