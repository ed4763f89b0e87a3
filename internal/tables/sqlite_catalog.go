package tables

import (
	"cmp"
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"
)

// sqliteMain is the schema of the file itself. Temporary tables are in another, and so are never found.
const sqliteMain = "main"

func (sqlite) exists(ctx context.Context, c *Conn, table string) (exists bool, err error) {
	const query = `SELECT COUNT(*) > 0 FROM main.sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE`
	err = c.tx.QueryRowContext(ctx, query, table).Scan(&exists)
	return exists, err
}

var sqliteCountable = regexp.MustCompile(`(?i)INT|DEC|NUM|^$`)

// describe needs no lock, since a transaction that writes has the whole file.
func (sqlite) describe(ctx context.Context, c *Conn, name Name) (*Table, error) {
	table := &Table{Name: Name{Schema: strings.ToLower(cmp.Or(name.Schema, sqliteMain))}}
	query := `SELECT type, tbl_name, rootpage = 0 FROM ` + c.quote(table.Name.Schema) + `.sqlite_master WHERE tbl_name = ? COLLATE NOCASE`
	err := c.each(ctx, query, []any{name.Table}, func(rows *sql.Rows) error {
		var kind, tableName string
		var hasNoStorage bool
		err := rows.Scan(&kind, &tableName, &hasNoStorage)
		switch kind {
		case "trigger":
			table.HasTriggers = true
		case "table", "view":
			table.Name.Table = tableName
			if hasNoStorage {
				table.Unfit = "it is a view or a virtual table"
			}
		}
		return err
	})
	foundNothing := err == nil && table.Name.Table == ""
	reportedMissing := err != nil && strings.Contains(err.Error(), "no such table")
	if foundNothing || reportedMissing {
		return nil, &MissingError{Name: name}
	}
	if err != nil {
		return nil, err
	}

	const generatedFrom = 2
	placeInKey := map[*Column]int{}
	query = `SELECT name, type, pk, hidden FROM pragma_table_xinfo(?, ?) ORDER BY cid`
	err = c.each(ctx, query, []any{table.Name.Table, table.Name.Schema}, func(rows *sql.Rows) error {
		column := &Column{Indexed: true} // finding the foreign keys costs little more than finding the indexes would
		var place, hidden int
		err := rows.Scan(&column.Name, &column.Type, &place, &hidden)
		column.Generated = hidden >= generatedFrom
		column.Countable = sqliteCountable.MatchString(column.Type)
		table.Columns = append(table.Columns, column)
		if place > 0 {
			placeInKey[column] = place
			table.Key = append(table.Key, column)
		}
		return err
	})
	slices.SortFunc(table.Key, func(a, b *Column) int { return placeInKey[a] - placeInKey[b] })
	return table, err
}

// references fills in the columns of a foreign key that names none, which are those of the primary key.
func (sqlite) references(ctx context.Context, c *Conn, table *Table) ([]Reference, error) {
	query := `SELECT f.id, ?2, m.name, f."from",
			(SELECT p.name FROM pragma_table_xinfo(?1, ?2) p
				WHERE CASE WHEN f."to" IS NULL THEN p.pk = f.seq + 1 ELSE p.name = f."to" COLLATE NOCASE END),
			f.on_delete, f.on_update
		FROM ` + c.quote(table.Name.Schema) + `.sqlite_master m JOIN pragma_foreign_key_list(m.name, ?2) f
		WHERE m.type = 'table' AND instr(lower(m.sql), 'references') > 0 AND f."table" = ?1 COLLATE NOCASE
		ORDER BY m.name, f.id, f.seq`
	return c.readReferences(ctx, query, table.Name.Table, table.Name.Schema)
}
