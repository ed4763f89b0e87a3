package connect

import (
	"cmp"
	"database/sql"
	"errors"
	"net/url"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/dblock/dblock/internal/address"
)

func newSQLitePool(database address.SQLite) (*sql.DB, error) {
	addSQLiteDefaults(database)
	db, err := sql.Open("sqlite", database.URI())
	if err != nil {
		return nil, err
	}

	if database.InMemory() {
		db.SetMaxOpenConns(1) // the connection is the database
	} else {
		limitPool(db, defaultPoolSize)
	}
	return db, nil
}

// addSQLiteDefaults adds the settings that suit dblock to an address's parameters, unless the address has its own.
func addSQLiteDefaults(database address.SQLite) {
	params := database.Params
	addPragmaUnlessSet(params, "busy_timeout", "5000")
	// A mode that cannot create the file is for looking at somebody else's file, whose journal is left as it is.
	if database.MayCreate() {
		addPragmaUnlessSet(params, "journal_mode", "WAL")
	}
	addPragmaUnlessSet(params, "synchronous", "FULL")
	params.Set("_txlock", cmp.Or(params.Get("_txlock"), "immediate"))
}

// addPragmaUnlessSet adds a pragma, unless params has it already as _pragma=name(value) or as _name=value.
func addPragmaUnlessSet(params url.Values, name, value string) {
	pragmas := strings.ToLower(strings.Join(params["_pragma"], " "))
	if strings.Contains(pragmas, name) || params.Has("_"+name) {
		return
	}
	params.Add("_pragma", name+"("+value+")")
}

// isSQLiteBusy reports whether err is SQLITE_BUSY, or one of the extended codes, which have that in their lowest byte.
func isSQLiteBusy(err error) bool {
	sqliteErr, ok := errors.AsType[*sqlite.Error](err)
	return ok && sqliteErr.Code()&0xff == sqlite3.SQLITE_BUSY
}
