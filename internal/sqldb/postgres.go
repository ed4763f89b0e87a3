package sqldb

import (
	"context"
	"errors"
	"strings"
)

// postgres is the Engine for PostgreSQL.
type postgres struct{}

// postgresNow gives the current time. now() would give the start of the transaction, which may be a caller's long one.
const postgresNow = `CAST(date_part('epoch', clock_timestamp()) * 1e6 AS bigint)`

// postgresPlanByIndex has a transaction's statements planned as if every table were large. A plan that is cached while
// a table is small would otherwise stay in use as the table grows. The last setting bounds how long a host that freezes
// can keep the transaction's rows locked.
const postgresPlanByIndex = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), ` +
	`set_config('enable_sort', 'off', true),
	set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', '10s', true)`

func (postgres) Name() string { return "postgres" }

func (postgres) Quote(identifier string) string {
	return `"` + strings.ReplaceAll(identifier, `"`, `""`) + `"`
}

func (postgres) productQuery() string { return `SELECT version()` }

func (postgres) recognizes(product string) bool {
	isLookalike := strings.Contains(product, "-YB-") || strings.Contains(product, "Redshift") // YB is YugabyteDB
	return strings.HasPrefix(product, "PostgreSQL ") && !isLookalike
}

func (postgres) keywords() *strings.Replacer {
	return strings.NewReplacer(
		"{now}", postgresNow,
		"{greatest}", "greatest",
		"{least}", "least",
		"{insert_new}", "INSERT",
		"{if_absent}", "ON CONFLICT DO NOTHING",
		"{among}", "= ANY (?::bigint[])",
	)
}

// send wraps a query so that it sets the search path and the output format of bytes, for that statement alone.
// The added condition does not depend on the rows, so Postgres evaluates it once and first, and keeps the rows in their order.
func (postgres) send(_ context.Context, db *DB, query string, args []any, run runFunc) error {
	if db.postgresSettings != "" && strings.HasPrefix(query, "SELECT ") {
		query = `SELECT * FROM (` + query + `) q WHERE (SELECT ` + db.postgresSettings + `) IS NOT NULL`
	}
	return run(query, idsAsArrays(args))
}

func (postgres) Classify(err error) error {
	if err == nil {
		return nil
	}

	var answer interface{ SQLState() string } // both pgx and lib/pq have this method
	if !errors.As(err, &answer) {
		return WithKind(Unknown, err)
	}
	return classifyPostgresAnswer(answer.SQLState(), err)
}

// classifyPostgresAnswer classifies an error that has an SQLSTATE, and so came from a server or a pooler.
func classifyPostgresAnswer(code string, err error) error {
	switch code {
	case "40001": // serialization failure
		return WithKind(Busy, staleError{err})

	case "40P01", "55P03": // deadlock, lock timeout
		return WithKind(Busy, err)

	case "42P01", "42883", "3F000": // no such table, function or schema
		return missingTable(err)

	case "42501": // no grant
		return BadSetup(err)

	case "25006": // read-only
		return wrongServerError{err}

	case "53300", // too many connections
		"57014", // cancelled
		"53100": // a disk that is full in a commit, whose record may yet be replayed
		return WithKind(Unknown, err)

	case "40003", // completion unknown
		"XX000": // what some poolers say when a server has gone
		return lostBackend(err)
	}

	// The first two characters are the code's class.
	switch {
	case strings.HasPrefix(code, "58"): // a disk that fails in a commit, whose record may yet be replayed
		return WithKind(Unknown, err)
	case strings.HasPrefix(code, "08"), strings.HasPrefix(code, "57"): // connection, shutdown
		return lostBackend(err)
	default:
		return err
	}
}

// postgresIdentity identifies one database of a running server: see identity.go.
const postgresIdentity = `concat(date_part('epoch', pg_postmaster_start_time())::numeric(20, 6), ' ', ` +
	`(SELECT oid FROM pg_database WHERE datname = current_database()))`

func (postgres) hasIdentity(ctx context.Context, tx CallerTx, expression, want string) (bool, error) {
	// The parentheses keep send from wrapping the query, which would set the search path for the rest of the caller's
	// transaction.
	matches, err := tx.Exec(ctx, `(SELECT WHERE `+expression+` = $1)`, want)
	return matches > 0, err
}
