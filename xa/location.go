package xa

import (
	"context"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// A location says where a store's tables are. Copying the tables does not copy it, and a failover does not change it.
type location struct {
	// name is a digest of what the tables are called in full.
	name string
	// file is a digest of a SQLite file's number, by which containers that mount it at different paths agree. Otherwise it is noFile.
	file string
}

const noFile = "-"

func (l location) matches(other location) bool {
	return l.name == other.name || l.file != noFile && l.file == other.file
}

func locate(ctx context.Context, db *sqldb.DB) (location, error) {
	here := location{file: noFile}
	var database string
	switch db.Engine {
	case sqldb.Postgres:
		var err error
		database, err = sqldb.Fetch(ctx, func(ctx context.Context) (string, error) {
			return sqldb.First(ctx, db, sqldb.Scalar[string], `SELECT concat_ws(' ', system_identifier, current_database()) FROM pg_control_system()`)
		})
		if err != nil {
			return location{}, err
		}
	case sqldb.SQLite:
		path, info := db.File()
		database = path
		if info != nil && fileNumber(info) != "" {
			here.file = digest(fileNumber(info) + "\x00" + db.Prefix.Local(""))
		}
	}
	// On MySQL the schema is the database. Nothing there tells a promoted replica from a copy, so the server is left out.
	here.name = digest(strings.Join([]string{database, db.Prefix.Schema(), db.Prefix.Local("")}, "\x00"))
	return here, nil
}
