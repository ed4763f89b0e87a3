package xa

import (
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// A location says where a store's tables are. A copy of the tables has another location, and a failover changes none.
// Locations are stored in the registry, so the way in which they are computed must not change.
type location struct {
	// name is a digest of the tables' full name: their database, schema and prefix.
	name string
	// file is a digest of a SQLite file's number, or else noFile. It lets containers that mount the file at different paths agree.
	file string
}

const noFile = "-"

// newLocation returns the location of db's tables, with no file. database is what the engine can say of the whole database.
func newLocation(db *sqldb.DB, database string) location {
	fullName := strings.Join([]string{database, db.Prefix.Schema(), db.Prefix.Local("")}, "\x00")
	return location{name: digest(fullName), file: noFile}
}

// matches reports whether two locations are those of the same tables.
func (l location) matches(other location) bool {
	sameFile := l.file != noFile && l.file == other.file
	return l.name == other.name || sameFile
}
