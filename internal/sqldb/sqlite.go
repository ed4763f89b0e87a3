package sqldb

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
)

// sqlite is the Engine for SQLite.
type sqlite struct{}

// sqliteNow gives the current time. SQLite's clock moves in milliseconds, and 2440587.5 is the Julian day on which 1970 began.
const sqliteNow = `(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)`

func (sqlite) Name() string { return "sqlite" }

// Quote avoids double quotes, in which SQLite takes an unknown name for a string.
func (sqlite) Quote(identifier string) string { return backquote(identifier) }

func (sqlite) productQuery() string { return `SELECT 'SQLite ' || sqlite_version()` }

func (sqlite) recognizes(product string) bool { return strings.HasPrefix(product, "SQLite ") }

func (sqlite) keywords() *strings.Replacer {
	return strings.NewReplacer(
		"{now}", sqliteNow,
		"{greatest}", "max",
		"{least}", "min",
		"{insert_new}", "INSERT",
		"{if_absent}", "ON CONFLICT DO NOTHING",
		"{among}", "IN (?)",
	)
}

func (sqlite) send(_ context.Context, _ *DB, query string, args []any, run runFunc) error {
	return run(inlineIDs(query, args))
}

// Classify goes by SQLite's own messages, which are all that its drivers have in common.
func (sqlite) Classify(err error) error {
	switch {
	case err == nil:
		return nil
	case mentionsAny(err, "database is locked (517)", "SQLITE_BUSY_SNAPSHOT"):
		return WithKind(Starved, staleError{err})
	case mentionsAny(err, "database is locked", "table is locked", "schema is locked", "locking protocol"):
		return WithKind(Starved, err)
	case mentionsAny(err, "no such table"):
		return missingTable(err)
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return WithKind(Unknown, err)
	case mentionsAny(err, "interrupted", "disk I/O error"):
		return WithKind(Unknown, err)
	default:
		return err
	}
}

// mentionsAny reports whether err's text contains one of the phrases. It reports false for nil.
func mentionsAny(err error, phrases ...string) bool {
	if err == nil {
		return false
	}

	text := err.Error()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}

// isSQLiteLocked reports whether a driver's error says that a SQLite file is locked.
func isSQLiteLocked(err error) bool { return KindOf(SQLite.Classify(err)).IsContention() }

// isSQLiteUnknownName reports whether SQLite did not find something that a migration adds.
func isSQLiteUnknownName(err error) bool {
	return mentionsAny(err, "no such table", "no such column", "no such index", "has no column named")
}

// withFreshSchema runs op, whose statements are on conn. If SQLite says that a name is unknown, it has the connection
// read the schema, and runs op once more. On the other engines it only runs op.
//
// When the file is too busy to be read, SQLite answers from the connection's old copy of the schema.
// It then says that a newer name is unknown, rather than that the file is busy.
func (db *DB) withFreshSchema(ctx context.Context, conn Execer, op func() error) error {
	err := op()
	if db.Engine != SQLite || !isSQLiteUnknownName(err) {
		return err
	}

	if _, err := conn.ExecContext(ctx, `SELECT 1 FROM sqlite_schema LIMIT 1`); err != nil {
		return db.Classify(err)
	}
	return op()
}

// sqliteIdentity returns an expression for the path of the file that has the tables, which may be an attached file: see
// identity.go.
func sqliteIdentity(prefix Prefix) string {
	schema := "main"
	if prefix.schema != "" {
		schema = prefix.schema // ParsePrefix lets in nothing that needs escaping
	}
	path := "file"
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		path = "lower(file)" // their file systems usually ignore case
	}
	return fmt.Sprintf(`COALESCE((SELECT %s FROM pragma_database_list WHERE name = '%s' COLLATE NOCASE), '')`, path, schema)
}

// hasIdentity gets its answer as an error, since SQLite counts only the rows that a statement changes.
// If the identities differ, the query asks for the absolute value of the smallest integer, which overflows.
func (sqlite) hasIdentity(ctx context.Context, tx CallerTx, expression, want string) (bool, error) {
	_, err := tx.Exec(ctx, `SELECT abs(-9223372036854775807 - (`+expression+` <> ?))`, want)
	if mentionsAny(err, "integer overflow") {
		return false, nil
	}
	return err == nil, err
}
