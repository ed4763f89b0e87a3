package sqldb

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"strings"
)

// This file decides which Postgres schema has dblock's tables.
//
// The default search path is `"$user", public`, so two roles can mean different schemas by one bare name. Each role would
// then have a set of tables of its own, and the two sets would grant the same locks. So dblock makes no second set unless
// somebody has chosen its schema, in the prefix or in the search path.
//
// A set of tables is recognized by its version tables, in which migrations are recorded. The functions
// here take their names less the prefix, as in "migrations".

// SecondSetCure says what to do about a second set of tables.
const SecondSetCure = "name the schema in the table prefix: the same one everywhere, unless each tenant is to have its own"

// searchPathNamesSchema is SQL that is true if somebody has chosen the current schema by writing it into the search path.
// The "public" that comes after "$user" is only the default, and does not count. chr(36) is the dollar sign.
const searchPathNamesSchema = `EXISTS (
	SELECT FROM regexp_matches(current_setting('search_path'), '"((?:[^"]|"")*)"|([^", ]+)', 'g') entry
	WHERE COALESCE(replace(entry[1], '""', '"'), lower(entry[2])) = current_schema()
		AND (current_schema() <> 'public' OR strpos(current_setting('search_path'), chr(36) || 'user') = 0))`

// postgresTextLiteral returns an expression for a text, which means the same under any setting for backslashes.
func postgresTextLiteral(text string) string {
	return `convert_from(decode('` + hex.EncodeToString([]byte(text)) + `', 'hex'), 'UTF8')`
}

// versionTablesFrom returns what follows FROM in a query for these version tables, in every schema.
// The query has each table as c, and the table's schema as n. It ends in a WHERE clause.
func (p Prefix) versionTablesFrom(versionTables ...string) string {
	var names []string
	for _, table := range versionTables {
		names = append(names, "'"+p.Local(table)+"'") // ParsePrefix lets in nothing that needs escaping
	}
	return `pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace ` +
		`WHERE c.relkind = 'r' AND c.relname IN (` + strings.Join(names, ", ") + `)`
}

// SecondSetRefusal returns a Postgres expression for the reason not to make tables under this prefix, or for NULL if there
// is no such reason. There is one if the prefix's schema has none of these version tables, another schema has one of them,
// and the search path does not name the schema.
func (p Prefix) SecondSetRefusal(versionTables ...string) string {
	schema := `current_schema()::text`
	if p.schema != "" {
		schema = postgresTextLiteral(p.schema)
	}

	const message = `'the tables are in the schema %I, and a second set in %I would grant the same locks again'`
	return `(SELECT format(` + message + `, min(n.nspname::text), ` + schema + `)
FROM ` + p.versionTablesFrom(versionTables...) + `
HAVING NOT bool_or(n.nspname = ` + schema + `) AND NOT ` + searchPathNamesSchema + `)`
}

// WithMigrationSchema returns the prefix with the Postgres schema in which a migration is to work. That is the first of:
//
//  1. the schema that the prefix has already;
//  2. the current schema, if the search path names it;
//  3. the schema of the first of these version tables that the connection sees;
//  4. the current schema.
func (p Prefix) WithMigrationSchema(ctx context.Context, pool *sql.DB, versionTables ...string) (Prefix, error) {
	if p.schema != "" {
		return p, nil
	}

	candidates := []string{`(SELECT current_schema()::text WHERE ` + searchPathNamesSchema + `)`}
	for _, table := range versionTables {
		candidates = append(candidates, `(SELECT n.nspname::text FROM `+p.versionTablesFrom(table)+` AND pg_table_is_visible(c.oid))`)
	}
	candidates = append(candidates, `current_schema()::text`, `''`)
	query := `SELECT COALESCE(` + strings.Join(candidates, ", ") + `)`

	var schema string
	err := Retry(ctx, func() error {
		return Postgres.Classify(pool.QueryRowContext(ctx, query).Scan(&schema))
	})
	return p.withDefaultSchema(schema), err
}

// inferPostgresSchema gives db's prefix the schema that has the store's tables, or that would get them.
// If other schemas have a set of tables too, it records a warning or a refusal.
func inferPostgresSchema(ctx context.Context, db *DB) error {
	var (
		schema       string
		otherSchemas string // the first three of those that have a set of tables
		unlisted     int    // how many more there are
		wouldBeNew   bool   // the connection sees no set of tables, and nobody has chosen the schema
	)
	versionTables := db.Prefix.versionTablesFrom("migrations")
	err := db.pool.QueryRowContext(ctx, `SELECT * FROM (WITH sets AS (
				SELECT nspname::text AS schema, pg_table_is_visible(c.oid) AS visible FROM `+versionTables+`),
			ours AS (SELECT COALESCE((SELECT schema FROM sets WHERE visible), current_schema()::text, '') AS schema),
			others AS (SELECT schema FROM sets EXCEPT SELECT schema FROM ours)
			SELECT schema, array_to_string(ARRAY (SELECT quote_ident(schema) FROM others ORDER BY 1 LIMIT 3), ', '),
				(SELECT count(*) - 3 FROM others), NOT EXISTS (SELECT FROM sets WHERE visible) AND NOT `+searchPathNamesSchema+`
			FROM ours) answer`).Scan(&schema, &otherSchemas, &unlisted, &wouldBeNew)
	if err != nil {
		return err
	}
	db.Prefix = db.Prefix.withDefaultSchema(schema)

	if unlisted > 0 {
		otherSchemas += fmt.Sprintf(" and %d more", unlisted)
	}
	if otherSchemas == "" {
		return nil
	}

	if wouldBeNew {
		const finding = "the tables are in the schema %s, and a second set in %q would grant the same locks again"
		db.refuse(fmt.Sprintf(finding, otherSchemas, schema), SecondSetCure)
	} else {
		const finding = "these locks are in the schema %q, but there is another set of tables in %s, " +
			"and the two do not exclude each other"
		db.warn(fmt.Sprintf(finding, schema, otherSchemas), SecondSetCure)
	}
	return nil
}

// SetSearchPath returns a Postgres expression that makes bare names mean objects in the prefix's schema, until the transaction
// ends. dblock's SQL functions need that, since their bodies name the tables by the prefix as the user first gave it.
func (p Prefix) SetSearchPath() string {
	path := Postgres.Quote(p.schema) + ", pg_temp"
	return `set_config('search_path', ` + postgresTextLiteral(path) + `, true)`
}
