package sqldb

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// sqliteValues returns the list as a table, as in "(VALUES (?, ?), (?, ?))", and that table's arguments.
// SQLite calls its columns column1, column2 and so on.
func (l List) sqliteValues() (table string, args []any) {
	row := placeholderTuple(len(l.Columns))
	return "(VALUES " + repeatJoined(row, len(l.Rows)) + ")", slices.Concat(l.Rows...)
}

// deleteRows deletes row by row, in one transaction. Given a list of tuples, SQLite would scan the table.
func (sqlite) deleteRows(ctx context.Context, db *DB, table string, rows List) (int64, error) {
	query := db.SQL(`DELETE FROM ` + table + ` WHERE ` + strings.Join(rows.Columns, " = ? AND ") + ` = ?`)

	var total int64
	deleteEach := func(s *Session) error {
		total = 0 // the transaction may be run again
		for _, row := range rows.Rows {
			deleted, err := s.Exec(query, row...)
			if err != nil {
				return err
			}
			total += deleted
		}
		return nil
	}
	if err := db.Transact(ctx, deleteEach, query); err != nil {
		return 0, err
	}
	return total, nil
}

// lookup uses CROSS JOIN, with which SQLite keeps the tables in the order given, and so looks up each key.
func (sqlite) lookup(db *DB, lookup Lookup) (string, []any) {
	conditions := []string{lookup.Where}
	for i, column := range lookup.Keys.Columns {
		conditions = append(conditions, fmt.Sprintf("t.%s = k.column%d", column, i+1))
	}

	keys, args := lookup.Keys.sqliteValues()
	head := db.SQL(`SELECT ` + lookup.Select)
	tail := db.SQL(` k CROSS JOIN ` + lookup.Table + ` t WHERE ` + strings.Join(conditions, " AND "))
	return head + ` FROM ` + keys + tail, args
}

func (sqlite) selectFromList(db *DB, head string, headArgs []any, list List) (string, []any) {
	aliases := make([]string, len(list.Columns))
	for i, column := range list.Columns {
		aliases[i] = fmt.Sprintf("column%d AS %s", i+1, column)
	}

	values, args := list.sqliteValues()
	query := db.SQL(head) + "(SELECT " + strings.Join(aliases, ", ") + " FROM " + values + ") c"
	return query, slices.Concat(headArgs, args)
}

func (sqlite) keyAfter(columns []string, key []any) (string, []any) {
	return keyAfterByRowComparison(columns, key)
}
