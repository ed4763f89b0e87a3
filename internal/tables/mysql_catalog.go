package tables

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// everyRow overrides sql_select_limit.
const everyRow = ` LIMIT 1000000`

// selectFromCatalog begins a query that the session's limits on the application's own SQL must not refuse.
func (m *mysql) selectFromCatalog() string { return m.verb("SELECT", Reading, nil) + " " }

// mysqlName returns a name as a literal. An argument would cost the query another round trip.
func mysqlName(name string) string { return fmt.Sprintf("_utf8mb4 x'%x'", name) }

// isTable returns the condition that two columns of the information schema name a table.
func isTable(schemaColumn, tableColumn string, name Name) string {
	schema := "DATABASE()"
	if name.Schema != "" {
		schema = mysqlName(name.Schema)
	}
	return fmt.Sprintf(" %s = %s AND %s = %s", schemaColumn, schema, tableColumn, mysqlName(name.Table))
}

func (m *mysql) exists(ctx context.Context, c *Conn, table string) (exists bool, err error) {
	query := m.selectFromCatalog() + `COUNT(*) > 0 FROM information_schema.TABLES WHERE` + isTable("TABLE_SCHEMA", "TABLE_NAME", Name{Table: table}) + everyRow
	err = c.tx.QueryRowContext(ctx, query).Scan(&exists)
	return exists, err
}

// A mysqlDefinition is a table as the information schema had it, which is slow to read. It holds for as long as the table's SQL stays the same.
type mysqlDefinition struct {
	sql   string
	sight sight
	table Table
}

var autoIncrementOption = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

func (m *mysql) describe(ctx context.Context, c *Conn, name Name) (*Table, error) {
	// Naming the table itself locks its definition.
	query := m.selectFromCatalog() + `DATABASE(), @@max_allowed_packet, (SELECT 1 FROM ` + c.quoteTable(name) + ` LIMIT 0),
		(SELECT COUNT(*) FROM information_schema.TRIGGERS WHERE` + isTable("EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE", name) + `)` + everyRow
	var database sql.NullString
	var packetBytes, triggers int
	err := c.tx.QueryRowContext(ctx, query).Scan(&database, &packetBytes, new(any), &triggers)
	const noSuchDatabase, badName, noSuchTable = "1049", "1103", "1146"
	if code := sqldb.ErrorCode(err); code == noSuchDatabase || code == badName || code == noSuchTable {
		return nil, &MissingError{Name: name}
	}
	if err != nil {
		return nil, err
	}
	if name.Schema == "" {
		name.Schema = database.String
	}

	table, err := m.definition(ctx, c, name)
	if err != nil {
		return nil, err
	}
	table.HasTriggers = triggers > 0 || table.TriggersHidden
	// A row is written back as hexadecimal, in one statement.
	const roomForNames = 64 << 10
	table.MaxRowBytes = max(packetBytes/2-roomForNames, packetBytes/4)
	return &table, nil
}

func (m *mysql) definition(ctx context.Context, c *Conn, name Name) (Table, error) {
	var tableSQL string
	isView := false
	err := c.each(ctx, `SHOW CREATE TABLE `+c.quoteTable(name), nil, func(rows *sql.Rows) error {
		columns, err := rows.Columns()
		isView = len(columns) > 2
		if err != nil || isView {
			return err
		}
		return rows.Scan(new(any), &tableSQL)
	})
	if err != nil || isView {
		return Table{Name: name, Unfit: "it is a view"}, err
	}
	tableSQL = autoIncrementOption.ReplaceAllString(tableSQL, "")
	cached, _ := m.definitions.Load(name)
	known, isKnown := cached.(mysqlDefinition)
	isKnown = isKnown && known.sql == tableSQL
	if isKnown && known.sight.isWhole() {
		return known.table, nil
	}
	// A privilege may have been granted since.
	seen, err := m.sightOf(ctx, c, name)
	if err != nil || (isKnown && seen == known.sight) {
		return known.table, err
	}

	table, err := m.readDefinition(ctx, c, name)
	if err != nil {
		return table, err
	}
	table.TriggersHidden = !seen.triggers
	if !seen.foreignKeys {
		table.HiddenCascades = "a foreign key may cascade from it to a table that this user cannot see: grant SELECT on the whole database"
	}
	m.definitions.Store(name, mysqlDefinition{sql: tableSQL, sight: seen, table: table})
	return table, nil
}

func (m *mysql) readDefinition(ctx context.Context, c *Conn, name Name) (Table, error) {
	where := ` WHERE` + isTable("TABLE_SCHEMA", "TABLE_NAME", name)
	table := Table{Name: name, Unfit: "it is a temporary table"} // the information schema does not list those

	query := m.selectFromCatalog() + `TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES` + where + everyRow
	err := c.each(ctx, query, nil, func(rows *sql.Rows) error {
		var kind, engine sql.NullString
		err := rows.Scan(&table.Name.Schema, &table.Name.Table, &kind, &engine)
		switch {
		case kind.String != "BASE TABLE":
			table.Unfit = "its type is " + kind.String
		case engine.String != "InnoDB":
			table.Unfit = "its engine is " + engine.String + ", which has no transactions: use InnoDB"
		default:
			table.Unfit = ""
		}
		return err
	})
	if err != nil {
		return table, err
	}

	query = m.selectFromCatalog() + `COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, EXTRA, COLUMN_DEFAULT
		FROM information_schema.COLUMNS` + where + ` ORDER BY ORDINAL_POSITION` + everyRow
	err = c.each(ctx, query, nil, func(rows *sql.Rows) error {
		column, err := scanMySQLColumn(rows)
		table.Columns = append(table.Columns, column)
		return err
	})
	if err != nil {
		return table, err
	}

	query = m.selectFromCatalog() + `INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS` + where + ` ORDER BY SEQ_IN_INDEX` + everyRow
	err = c.each(ctx, query, nil, func(rows *sql.Rows) error {
		var index, columnName sql.NullString
		err := rows.Scan(&index, &columnName)
		column := table.Column(columnName.String)
		if column == nil { // the index is on an expression
			return err
		}
		column.Indexed = true
		if index.String == "PRIMARY" {
			table.Key = append(table.Key, column)
		}
		return err
	})
	return table, err
}

var unescapeDefault = strings.NewReplacer(`\'`, `'`, `\\`, `\`)

func scanMySQLColumn(rows *sql.Rows) (*Column, error) {
	column := &Column{}
	var dataType string
	var charset, extra, defaultValue sql.NullString
	err := rows.Scan(&column.Name, &dataType, &column.Type, &charset, &extra, &defaultValue)

	traits := strings.ToLower(extra.String)
	column.Form = mysqlFormOf(dataType, charset.String)
	column.Countable = column.Form == mysqlNumber && dataType != "year"
	column.Generated = strings.Contains(traits, "virtual generated") || strings.Contains(traits, "stored generated")
	column.Maintained = strings.Contains(traits, "on update")
	column.autoIncrement = strings.Contains(traits, "auto_increment")
	switch {
	case strings.Contains(traits, "default_generated"):
		column.keyDefault = unescapeDefault.Replace(defaultValue.String)
	case defaultValue.Valid:
		column.keyDefault = mysqlName(defaultValue.String)
	}
	return column, err
}

// references takes every foreign key for one that cascades, since a user who has grants only on tables is not shown the rules.
// A write that such a key does not let cascade would be refused by the server in any case.
//
// The query is slow on MariaDB, which opens every table that the user can see.
func (m *mysql) references(ctx context.Context, c *Conn, table *Table) ([]Reference, error) {
	query := m.selectFromCatalog() + `CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME, 'CASCADE', 'CASCADE'
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema') AND` +
		isTable("REFERENCED_TABLE_SCHEMA", "REFERENCED_TABLE_NAME", table.Name) +
		` ORDER BY TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, ORDINAL_POSITION` + everyRow
	return c.readReferences(ctx, query)
}
