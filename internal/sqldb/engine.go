package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// An Engine is one kind of database.
type Engine interface {
	// Name returns the engine's name, which is also the folder of its migrations.
	Name() string
	// Quote returns an identifier as SQL.
	Quote(identifier string) string
	// Classify gives a driver's error its [Kind]. A nil error stays nil.
	Classify(err error) error

	// productQuery returns a query with which a database describes itself.
	productQuery() string
	// recognizes reports whether an answer to productQuery comes from this engine.
	recognizes(product string) bool
	// inspect checks the database's version and settings, and finishes setting db up. It touches no table.
	inspect(ctx context.Context, db *DB) error
	// hasIdentity reports whether tx is on the database whose identity is want: see identity.go.
	// A caller's transaction can only execute, so the answer has to come as a count of rows or as an error.
	hasIdentity(ctx context.Context, tx CallerTx, expression, want string) (bool, error)

	// keywords returns a replacer for {now}, {greatest}, {least}, {insert_new}, {if_absent} and {among}.
	keywords() *strings.Replacer
	// send rewrites a statement so that it means the same under any settings of the connection, and calls run with the result.
	// It calls run again only if the database has refused the statement.
	send(ctx context.Context, db *DB, query string, args []any, run runFunc) error

	listSQL
}

// A runFunc hands a statement to the driver.
type runFunc func(query string, args []any) error

// listSQL is an engine's SQL for many rows at once.
type listSQL interface {
	// keyAfter returns a condition for the rows whose columns sort after key.
	keyAfter(columns []string, key []any) (condition string, args []any)
	// lookup implements [DB.Lookup].
	lookup(db *DB, lookup Lookup) (query string, args []any)
	// selectFromList returns a query that has list as its table c. head is a template for the query up to that table.
	selectFromList(db *DB, head string, headArgs []any, list List) (query string, args []any)
	// deleteRows implements [DB.DeleteRows], for a list that is not empty.
	deleteRows(ctx context.Context, db *DB, table string, rows List) (int64, error)
}

// These are the engines. MySQL also stands for MariaDB.
var (
	SQLite   Engine = sqlite{}
	Postgres Engine = postgres{}
	MySQL    Engine = mysql{}
)

// Detect returns the engine behind a pool. It asks the database rather than the driver, because the driver may be wrapped.
func Detect(ctx context.Context, pool *sql.DB) (Engine, error) {
	if err := pool.PingContext(ctx); err != nil && !isSQLiteLocked(err) {
		return nil, err
	}

	var unknownProduct string
	var firstErr error
	for _, engine := range []Engine{Postgres, MySQL, SQLite} {
		var product string
		err := pool.QueryRowContext(ctx, engine.productQuery()).Scan(&product)
		switch {
		case err == nil && engine.recognizes(product):
			return engine, nil
		case err == nil:
			unknownProduct = product
		case isSQLiteLocked(err):
			return SQLite, nil // only SQLite says that its file is locked
		case firstErr == nil:
			firstErr = err
		}
	}

	if unknownProduct == "" {
		return nil, fmt.Errorf("cannot tell what database this is (SQLite, Postgres, MySQL and MariaDB are supported): %w", firstErr)
	}
	return nil, errs.Invalid("unsupported database %.200q: SQLite, Postgres, MySQL and MariaDB are supported", unknownProduct)
}

// versionAtLeast reports whether a version such as "10.11.6-MariaDB" is minimum or later.
func versionAtLeast(version string, minimum ...int) bool {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // missing parts stay 0
	return slices.Compare([]int{major, minor, patch}, minimum) >= 0
}

// backquote quotes an identifier for MySQL or SQLite.
func backquote(identifier string) string {
	return "`" + strings.ReplaceAll(identifier, "`", "``") + "`"
}
