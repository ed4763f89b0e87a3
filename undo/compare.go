package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/tables"
)

// A presentRow has the values that some columns of a row have now. It is nil for a row that does not exist.
type presentRow map[*tables.Column]tables.Value

func presentRowOf(columns []*tables.Column, row tables.Row) presentRow {
	present := make(presentRow, len(columns))
	for i, column := range columns {
		present[column] = row.Values[i]
	}
	return present
}

// readPresent reads what a write has changed, by the IDs of the rows' keys.
func readPresent(ctx context.Context, conn *tables.Conn, f fitted, w write) (map[string]presentRow, error) {
	columns := f.columnsOf(w)
	rows, err := conn.Get(ctx, f.Table, columns, w.keys())
	present := make(map[string]presentRow, len(rows))
	for _, row := range rows {
		present[row.Key.ID()] = presentRowOf(columns, row)
	}
	return present, err
}

// A difference is how a row differs from what a write has left, as far as that keeps the write from being undone.
type difference struct {
	missing, present bool
	columns          []string
}

// compare looks for somebody else's write to a row. byTriggers is as in a [record].
func compare(f fitted, kind Kind, image rowImage, now presentRow, byTriggers map[claimName][]string) difference {
	_, changedAnything := image.assigned()
	switch {
	case kind == Deleted:
		return difference{present: now != nil}
	case now == nil:
		return difference{missing: changedAnything || kind == Inserted}
	}

	var ignored []string
	if kind == Inserted {
		ignored = byTriggers[claimOn(f.Name, image.Key, exclusive)]
	}
	var d difference
	for _, c := range image.Cells {
		column := f.columns[c.Column]
		if column == nil || c.Maintained || slices.Contains(ignored, column.Name) {
			continue
		}
		undoable := now[column].Equal(c.After)
		if kind == Added {
			// An addition is undone by a subtraction, whatever the number has become.
			undoable = now[column].IsNumber()
		}
		if !undoable {
			d.columns = append(d.columns, column.Name)
		}
	}
	return d
}

// text is empty if there is no difference.
func (d difference) text() string {
	switch {
	case d.missing:
		return "a row that the step wrote has been deleted"
	case d.present:
		return "another row has the key of one that the step deleted"
	case len(d.columns) > 0:
		return fmt.Sprintf("somebody else has changed the columns %q of a row that the step wrote", d.columns)
	default:
		return ""
	}
}
