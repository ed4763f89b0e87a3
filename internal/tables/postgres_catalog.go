package tables

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

func (postgres) exists(ctx context.Context, c *Conn, table string) (exists bool, err error) {
	err = c.tx.QueryRowContext(ctx, `SELECT to_regclass($1) IS NOT NULL`, c.quote(table)).Scan(&exists)
	return exists, err
}

// postgresColumns has a row for each column of the table whose oid follows it.
// A partitioned table has the triggers of its partitions too.
const postgresColumns = `SELECT n.nspname::text, c.relname::text, c.relkind::text, c.relpersistence = 't', c.relhasrules,
		c.relkind = 'r' AND c.relhassubclass AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid),
		g.own, g.deferrable, g.hidden, a.attname::text, a.attgenerated <> '',
		replace(format_type(a.atttypid, a.atttypmod), '"', ''), (SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = t.typnamespace), t.typname::text,
		COALESCE(NULLIF(t.typbasetype, 0), t.oid) IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'numeric'::regtype),
		COALESCE((SELECT bool_or(a.attnum = ANY (i.indkey)) FROM pg_catalog.pg_index i WHERE i.indrelid = c.oid AND i.indisunique), false),
		COALESCE((SELECT array_position(k.conkey, a.attnum) FROM pg_catalog.pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'p'), 0)
	FROM pg_catalog.pg_class c
	JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
	JOIN pg_catalog.pg_type t ON t.oid = a.atttypid,
	LATERAL (SELECT COALESCE(bool_or(NOT tgisinternal AND tgenabled <> 'D'), false) AS own, COALESCE(bool_or(tgdeferrable), false) AS deferrable,
			COALESCE(bool_or(row_security_active(tgconstrrelid) AND tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)'), false) AS hidden
		FROM pg_catalog.pg_trigger
		WHERE tgrelid = ANY (c.oid || CASE c.relkind WHEN 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) END)) g
	WHERE c.oid = `

func (postgres) describe(ctx context.Context, c *Conn, name Name) (*Table, error) {
	quoted := c.quoteTable(name)
	// Naming the table itself locks its definition.
	query := postgresColumns + `(SELECT to_regclass($1)::oid) AND NOT EXISTS (SELECT FROM ` + quoted + ` LIMIT 0) ORDER BY a.attnum`

	table := &Table{}
	placeInKey := map[*Column]int{}
	err := c.each(ctx, query, []any{quoted}, func(rows *sql.Rows) error {
		column := &Column{Form: postgresText}
		var kind string
		var temporary, hasRules, hasHeirs, cascadesToPolicy bool
		var place int
		err := rows.Scan(&table.Name.Schema, &table.Name.Table, &kind, &temporary, &hasRules, &hasHeirs,
			&table.HasTriggers, &table.hasDeferrable, &cascadesToPolicy,
			&column.Name, &column.Generated, &column.Type, &column.postgresType.Schema, &column.postgresType.Table, &column.Countable, &column.Indexed, &place)
		if cascadesToPolicy {
			table.HiddenCascades = "a foreign key cascades from it to a table whose row-level security hides rows"
		}
		switch {
		case (kind != "r" && kind != "p") || temporary:
			table.Unfit = "it is a view, a foreign table or a temporary table"
		case hasRules || hasHeirs:
			table.Unfit = "it has rules, or tables that inherit from it"
		}
		if isBuiltIn(column, "bytea") {
			column.Form = postgresBytes
		}
		table.Columns = append(table.Columns, column)
		if place > 0 {
			placeInKey[column] = place
			table.Key = append(table.Key, column)
		}
		return err
	})

	const noSuchTable, noSuchSchema = "42P01", "3F000"
	code := sqldb.ErrorCode(err)
	foundNothing := err == nil && len(table.Columns) == 0
	if code == noSuchTable || code == noSuchSchema || foundNothing {
		return nil, &MissingError{Name: name}
	}
	slices.SortFunc(table.Key, func(a, b *Column) int { return placeInKey[a] - placeInKey[b] })
	return table, err
}

// postgresReferences includes the keys that refer to one of the table's partitions.
const postgresReferences = `SELECT k.oid::text, n.nspname::text, c.relname::text, child.attname::text, parent.attname::text,
		CASE WHEN k.confdeltype IN ('a', 'r') THEN 'RESTRICT' ELSE 'CASCADE' END,
		CASE WHEN k.confupdtype IN ('a', 'r') THEN 'RESTRICT' ELSE 'CASCADE' END
	FROM pg_catalog.pg_constraint k
	JOIN pg_catalog.pg_class c ON c.oid = k.conrelid
	JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY pair (child, parent, place)
	JOIN pg_catalog.pg_attribute child ON child.attrelid = k.conrelid AND child.attnum = pair.child
	JOIN pg_catalog.pg_attribute parent ON parent.attrelid = k.confrelid AND parent.attnum = pair.parent
	WHERE k.contype = 'f' AND k.confrelid IN (SELECT to_regclass($1)::oid UNION SELECT relid::oid FROM pg_partition_tree(to_regclass($1)))
	ORDER BY k.oid, pair.place`

func (postgres) references(ctx context.Context, c *Conn, table *Table) ([]Reference, error) {
	return c.readReferences(ctx, postgresReferences, c.quoteTable(table.Name))
}
