package undo

import (
	"context"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/tables"
)

// previewTable works out what undoing a journal's writes to one table would meet, and writes nothing. It fills in
// the changes of those writes. If the table's rows cannot be read, the changes say why, and so does the error.
func previewTable(ctx context.Context, conn *tables.Conn, j journal, table int, byTriggers map[claimName][]string, changes [][]Change) error {
	s := j.Tables[table]
	f, fitErr := fit(ctx, conn, s)
	// undone has what the writes that have been passed would have left in their rows, by key.
	undone := map[string]presentRow{}

	for index, w := range slices.Backward(j.Writes) {
		if w.Table != table {
			continue
		}
		changes[index] = make([]Change, len(w.Rows))
		for i, image := range w.Rows {
			changes[index][i] = changeOf(s, w.Kind, image)
		}
		if fitErr != nil {
			setConflict(changes[index], fitErr)
			continue
		}

		present, err := readPresent(ctx, conn, f, w)
		if err != nil {
			return err
		}
		for i, image := range w.Rows {
			now := withUndone(present[image.Key.ID()], undone, image.Key)
			changes[index][i].Conflict = compare(f, w.Kind, image, now, byTriggers).text()
			for place, c := range image.Cells {
				if value, ok := now[f.columns[c.Column]]; ok {
					changes[index][i].Columns[place].Now = value.String()
				}
			}
			noteUndone(undone, f, w, image, now)
		}
		setConflict(changes[index], f.checkRenames(w))
		setConflict(changes[index], f.checkColumns(w))
	}
	return fitErr
}

func changeOf(s shape, kind Kind, image rowImage) Change {
	change := Change{Table: s.String(), Kind: kind}
	for i, value := range image.Key {
		change.Key = append(change.Key, s.Key[i]+" = "+value.String())
	}
	for _, c := range image.Cells {
		column := ColumnChange{Column: s.Columns[c.Column].Name}
		if kind != Inserted {
			column.Before = c.Before.String()
		}
		if kind != Deleted {
			column.After = c.After.String()
		}
		change.Columns = append(change.Columns, column)
	}
	return change
}

func setConflict(changes []Change, err error) {
	if err == nil {
		return
	}
	for i := range changes {
		changes[i].Conflict = err.Error()
	}
}

// withUndone returns a row as it would be once the later writes to it had been undone.
func withUndone(stored presentRow, undone map[string]presentRow, key tables.Key) presentRow {
	changed, ok := undone[key.ID()]
	if !ok {
		return stored
	}
	if changed == nil {
		return nil
	}
	now := presentRow{}
	maps.Copy(now, stored)
	maps.Copy(now, changed)
	return now
}

func noteUndone(undone map[string]presentRow, f fitted, w write, image rowImage, now presentRow) {
	if w.Kind == Inserted || (now == nil && w.Kind != Deleted) {
		undone[image.Key.ID()] = nil
		return
	}
	cells := image.Cells
	if w.Kind != Deleted {
		cells = f.cellsToRestore(w, image, now)
	}
	changed := presentRowOf(f.valuesBefore(image, cells))
	for column, value := range undone[image.Key.ID()] {
		if _, ok := changed[column]; !ok {
			changed[column] = value
		}
	}
	undone[image.Key.ID()] = changed
}
