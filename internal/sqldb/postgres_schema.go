package sqldb

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"strings"
)

// On Postgres the default search path is `"$user", public`, so two roles can mean different schemas by one
// bare name. Each would then have a set of tables of its own, and the two sets would grant the same locks.
// A set is known by its version tables.

// SecondSetCure says what to do about a second set of tables.
const SecondSetCure = "name the schema in the table prefix: the same one everywhere, unless each tenant is to have its own"

// pathNamesSchema is SQL that is true if somebody has chosen the current schema by writing it into the search path.
// The "public" that comes after "$user" is only the default.
const pathNamesSchema = `EXISTS (
	SELECT FROM regexp_matches(current_setting('search_path'), '"((?:[^"]|"")*)"|([^", ]+)', 'g') entry
	WHERE COALESCE(replace(entry[1], '""', '"'), lower(entry[2])) = current_schema()
		AND (current_schema() <> 'public' OR strpos(current_setting('search_path'), chr(36) || 'user') = 0))`

// postgresText returns a literal that means the same under any setting for backslashes.
func postgresText(text string) string {
	return `convert_from(decode('` + hex.EncodeToString([]byte(text)) + `', 'hex'), 'UTF8')`
}

// versionTables returns the SQL for a table c of the version tables that have these local names, with their schemas n.
func (p Prefix) versionTables(objects []string) string {
	var names []string
	for _, object := range objects {
		names = append(names, "'"+p.Local(object)+"'") // ParsePrefix lets in nothing that needs escaping
	}
	return `pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'r' AND c.relname IN (` + strings.Join(names, ", ") + `)`
}

// Named reports whether the user wrote the schema into the prefix.
func (p Prefix) Named() bool { return p.schema != "" && !p.found }

// SecondSet returns a Postgres expression for the reason not to make tables under this prefix, which is NULL if there
// is none. There is one if the prefix's schema has none of these version tables, another has, and nobody chose the schema.
func (p Prefix) SecondSet(objects ...string) string {
	schema := `current_schema()::text`
	if p.schema != "" {
		schema = postgresText(p.schema)
	}
	return `(SELECT format('the tables are in the schema %I, and a second set in %I would grant the same locks again', min(n.nspname::text), ` + schema + `)
FROM ` + p.versionTables(objects) + `
HAVING NOT bool_or(n.nspname = ` + schema + `) AND NOT ` + pathNamesSchema + `)`
}

// SettleForMigration fixes the schema in which a migration is to work on Postgres, unless the prefix has one. That is the schema which the
// search path names, or else the one whose version table the session sees. An earlier object takes precedence over a later one.
func (p Prefix) SettleForMigration(ctx context.Context, pool *sql.DB, objects ...string) (Prefix, error) {
	if p.schema != "" {
		return p, nil
	}
	candidates := `(SELECT current_schema()::text WHERE ` + pathNamesSchema + `), `
	for _, object := range objects {
		candidates += `(SELECT n.nspname::text FROM ` + p.versionTables([]string{object}) + ` AND pg_table_is_visible(c.oid)), `
	}
	var schema string
	err := Retry(ctx, func() error {
		return Postgres.Classify(pool.QueryRowContext(ctx, `SELECT COALESCE(`+candidates+`current_schema()::text, '')`).Scan(&schema))
	})
	p.settle(schema)
	return p, err
}

// settleSchema finds the schema that has the tables, or that would get them.
func (postgres) settleSchema(ctx context.Context, db *DB) error {
	if db.Prefix.schema == "" {
		var schema, others string
		var more int
		var refused bool
		err := db.pool.QueryRowContext(ctx, `SELECT * FROM (WITH sets AS (
				SELECT nspname::text AS schema, pg_table_is_visible(c.oid) AS visible FROM `+db.Prefix.versionTables([]string{"migrations"})+`),
			ours AS (SELECT COALESCE((SELECT schema FROM sets WHERE visible), current_schema()::text, '') AS schema),
			others AS (SELECT schema FROM sets EXCEPT SELECT schema FROM ours)
			SELECT schema, array_to_string(ARRAY (SELECT quote_ident(schema) FROM others ORDER BY 1 LIMIT 3), ', '),
				(SELECT count(*) - 3 FROM others), NOT EXISTS (SELECT FROM sets WHERE visible) AND NOT `+pathNamesSchema+`
			FROM ours) answer`).Scan(&schema, &others, &more, &refused)
		if err != nil {
			return err
		}
		db.Prefix.settle(schema)
		if more > 0 {
			others += fmt.Sprintf(" and %d more", more)
		}
		switch {
		case others == "":
		case refused:
			db.refuse(fmt.Sprintf("the tables are in the schema %s, and a second set in %q would grant the same locks again", others, schema), SecondSetCure)
		default:
			db.caution(fmt.Sprintf("these locks are in the schema %q, but there is another set of tables in %s, and the two do not exclude each other", schema, others), SecondSetCure)
		}
	}
	db.pin = `set_config('bytea_output', 'hex', true)` // pgx cannot read the other form
	if db.Prefix.schema != "" {
		db.pin += ` || ` + db.Prefix.SetSearchPath()
	}
	return nil
}

// SetSearchPath returns a Postgres expression that, until the transaction ends, has bare names mean those in the
// prefix's schema. The functions need it, since their bodies have the names as the prefix was first given.
func (p Prefix) SetSearchPath() string {
	return `set_config('search_path', ` + postgresText(Postgres.Quote(p.schema)+", pg_temp") + `, true)`
}
