package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/tables"
)

// A table may be altered while a saga is open. A column that has been dropped is passed over, and one that has been added is left as it is.

// A fitted table is a table as it is now, together with its shape when the step wrote to it.
type fitted struct {
	*tables.Table
	shape shape
	// columns has the present column for each of the shape's, or nil if that is gone.
	columns []*tables.Column
}

// fit gives a conflict if the table's rows can no longer be found.
func fit(ctx context.Context, conn *tables.Conn, s shape) (fitted, error) {
	table, err := conn.Describe(ctx, s.Name)
	if errors.As(err, new(*tables.MissingError)) {
		return fitted{}, conflictIn(s.Name, "it has been dropped or renamed")
	}
	if err != nil {
		return fitted{}, err
	}

	f := fitted{Table: table, shape: s}
	for _, was := range s.Columns {
		column := table.Column(was.Name)
		if column != nil && slices.Contains(table.Key, column) && column.Form != was.Form {
			return fitted{}, conflictIn(s.Name, "the type of its key column %q has changed", was.Name)
		}
		f.columns = append(f.columns, column)
	}
	if !slices.Equal(tables.Names(table.Key), s.Key) {
		return fitted{}, conflictIn(s.Name, "its primary key has changed")
	}
	if table.Unfit != "" {
		return fitted{}, conflictIn(s.Name, "%s", table.Unfit)
	}
	return f, nil
}

// columnsOf returns the present columns that a write has changed in any of its rows.
func (f fitted) columnsOf(w write) []*tables.Column {
	var columns []*tables.Column
	for _, index := range changedColumns(w) {
		if f.columns[index] != nil {
			columns = append(columns, f.columns[index])
		}
	}
	return columns
}

// changedColumns returns indexes in the write's shape, in order.
func changedColumns(w write) []int {
	changed := map[int]bool{}
	for _, row := range w.Rows {
		for _, c := range row.Cells {
			changed[c.Column] = true
		}
	}
	return slices.Sorted(maps.Keys(changed))
}

// checkColumns gives a conflict if a column that a write has changed would now take the recorded values for something else.
func (f fitted) checkColumns(w write) error {
	for _, index := range changedColumns(w) {
		was, column := f.shape.Columns[index], f.columns[index]
		if column != nil && (column.Form != was.Form || column.Generated) {
			return conflictIn(f.Name, "the type of the column %q has changed", was.Name)
		}
	}
	return nil
}

// checkRenames gives a conflict if a column that a write has changed is gone, and the table has a new one.
// That may be the same column under another name, and passing it over would leave the write in place.
func (f fitted) checkRenames(w write) error {
	isNew := func(column *tables.Column) bool { return !slices.Contains(f.columns, column) }
	added := slices.IndexFunc(f.Columns, isNew)
	for _, index := range changedColumns(w) {
		if f.columns[index] == nil && added >= 0 {
			return conflictIn(f.Name, "the column %q is gone, and may have been renamed to %q", f.shape.Columns[index].Name, f.Columns[added].Name)
		}
	}
	return nil
}

// A conflict is why a record cannot be restored. Its text names tables and columns, and never quotes a value.
type conflict struct{ text string }

func conflictIn(table tables.Name, format string, args ...any) error {
	return conflict{text: fmt.Sprintf("the table %q: ", table) + fmt.Sprintf(format, args...)}
}

func (c conflict) Error() string { return c.text }
