package undo

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/tables"
)

var errRecordGone = errors.New("the undo record has been restored or abandoned meanwhile")

// undo is a step's Undo. It has nothing to do if the step wrote nothing, or an operator has seen to its record.
func (l *Log) undo(ctx context.Context, tx *sql.Tx, id string) error {
	_, err := l.restore(ctx, tx, id, keepOthersWrites)
	c, isConflict := errors.AsType[conflict](err)
	if !isConflict {
		return err
	}
	l.noteConflict(id, c)
	// The error is permanent, so that the saga shows as stuck at once. It is still tried again now and then.
	return errs.Permanent(fmt.Errorf("%w: nothing is undone, because of %s: see \"dblock undo show %s\"", errs.ErrConflict, c.Error(), id))
}

// noteConflict has a record listed as in conflict. The undo's own transaction is about to be
// rolled back, and may have the only connection, so this write is not waited for. The next attempt repeats it.
func (l *Log) noteConflict(id string, c conflict) {
	done := l.host.BeginOwnWork()
	go func() {
		defer done()
		ctx := l.host.Stopping()
		if err := storeConflict(ctx, l.host.DB(), id, optin.ErrorText(c)); err != nil && ctx.Err() == nil {
			l.host.Warn("dblock: the database failed, and will be tried again", "name", "undo", "error", err)
		}
	}()
}

// A policy says what a restore does with a row that somebody else has written since the step.
type policy int

const (
	keepOthersWrites policy = iota
	overwrite
)

// restore undoes a record's writes, last first, and deletes the record. After an error the caller must roll back.
func (l *Log) restore(ctx context.Context, tx *sql.Tx, id string, p policy) (found bool, err error) {
	records := l.recordsIn(ctx, tx)
	rec, err := records.read(id)
	if err != nil || rec.parts == 0 {
		return false, err
	}
	j, err := decodeJournal(rec.images)
	if err != nil {
		return true, err
	}
	rivals, err := rivalsOf(rec.claims, id, records.claims)
	if err != nil {
		return true, err
	}
	for _, c := range rec.claims {
		for _, rival := range rivals[c.name] {
			if rival.saga == rec.saga && rival.depth > c.depth {
				return true, errHeld(records, "a later write to the same row must be undone first, by", rival)
			}
		}
	}

	r := restorer{log: l, conn: l.catalog.In(tx, tables.Restoring), policy: p, byTriggers: rec.byTriggers}
	if err := r.restoreAll(ctx, j); err != nil {
		return true, err
	}
	for name, columns := range r.byTriggers {
		for _, earlier := range rivals[name] {
			if err := records.setByTriggers(earlier, columns); err != nil {
				return true, err
			}
		}
	}

	// The record was read without a lock, so only this shows that nobody else has restored it too.
	deleted, err := records.delete(id)
	if err == nil && deleted != rec.parts {
		return true, errRecordGone
	}
	return true, err
}

// A restorer undoes the writes of one record.
type restorer struct {
	log    *Log
	conn   *tables.Conn
	policy policy
	// byTriggers has the columns that a trigger has kept an undo from restoring, by the exclusive claim on their row. The undo of
	// the saga's earlier insert would otherwise take such a column for somebody else's write.
	byTriggers map[claimName][]string
}

func (r restorer) restoreAll(ctx context.Context, j journal) error {
	fits := make([]fitted, len(j.Tables))
	for i, s := range j.Tables {
		var err error
		fits[i], err = fit(ctx, r.conn, s)
		if err != nil {
			return err
		}
		newTriggers := fits[i].HasTriggers && !s.Triggers && !r.log.allowsTriggers(fits[i].Table)
		if newTriggers && r.policy == keepOthersWrites {
			return conflictIn(s.Name, "it has been given triggers, which undo.AllowTriggers does not allow")
		}
	}

	for _, w := range slices.Backward(j.Writes) {
		if err := r.restoreWrite(ctx, fits[w.Table], w); err != nil {
			return asConflict(fits[w.Table].Name, err)
		}
	}
	for _, f := range fits {
		if err := r.conn.FinishRestore(ctx, f.Table); err != nil {
			return asConflict(f.Name, err)
		}
	}
	return nil
}

// asConflict turns the database's refusal of a restored value into a conflict.
func asConflict(table tables.Name, err error) error {
	if hidden, ok := errors.AsType[hiddenCascadesError](err); ok {
		return conflictIn(table, "%s", hidden.reason)
	}
	if refusal, ok := errors.AsType[*tables.RefusalError](err); ok {
		return conflictIn(table, "the database does not accept the earlier values: %s", refusal.Reason)
	}
	return err
}

func (r restorer) restoreWrite(ctx context.Context, f fitted, w write) error {
	if err := f.checkColumns(w); err != nil {
		return err
	}
	present, err := readPresent(ctx, r.conn, f, w)
	if err != nil {
		return err
	}
	if r.policy == keepOthersWrites {
		if err := f.checkRenames(w); err != nil {
			return err
		}
		for _, image := range w.Rows {
			if text := compare(f, w.Kind, image, present[image.Key.ID()], r.byTriggers).text(); text != "" {
				return conflictIn(f.Name, "%s", text)
			}
		}
	}

	switch w.Kind {
	case Inserted:
		return r.deleteAgain(ctx, f, w, present)
	case Deleted:
		return r.putBack(ctx, f, w, present)
	default:
		return r.changeBack(ctx, f, w, present)
	}
}

func (r restorer) deleteAgain(ctx context.Context, f fitted, w write, present map[string]presentRow) error {
	if err := checkCascadesShow(f.Table); err != nil {
		return err
	}
	keys := slices.DeleteFunc(w.keys(), func(key tables.Key) bool { return present[key.ID()] == nil })
	from, err := firstReferrer(ctx, r.conn, f.Table, keys, func(tables.Reference) bool { return true })
	if err != nil {
		return err
	}
	if from != nil {
		return conflictIn(f.Name, "the table %q now refers to a row that the step inserted", from)
	}
	return r.conn.Delete(ctx, f.Table, keys)
}

func (r restorer) putBack(ctx context.Context, f fitted, w write, present map[string]presentRow) error {
	columns := f.columnsOf(w)
	for _, image := range slices.Backward(w.Rows) {
		_, row := f.valuesBefore(image, image.Cells)
		var err error
		switch {
		case present[image.Key.ID()] == nil:
			err = r.conn.PutBack(ctx, f.Table, columns, row)
		case len(columns) > 0: // an operator has chosen to overwrite the row that has taken this one's place
			_, err = r.conn.Put(ctx, f.Table, columns, row)
		}
		if err != nil {
			return err
		}
	}

	restored, err := readPresent(ctx, r.conn, f, w)
	if err != nil {
		return err
	}
	for _, image := range w.Rows {
		now := restored[image.Key.ID()]
		if now == nil {
			return conflictIn(f.Name, "a row that was put back is not found by its key")
		}
		if err := r.mendPutBack(ctx, f, image, now); err != nil {
			return err
		}
	}
	return nil
}

// mendPutBack is for a row that has been inserted again. An insertion's trigger may have stamped some of its columns, so those are written once more.
func (r restorer) mendPutBack(ctx context.Context, f fitted, image rowImage, now presentRow) error {
	differing := slices.DeleteFunc(slices.Clone(image.Cells), func(c cell) bool {
		return f.columns[c.Column] == nil || now[f.columns[c.Column]].Equal(c.Before)
	})
	if len(differing) > 0 && f.HasTriggers {
		columns, row := f.valuesBefore(image, differing)
		if _, err := r.conn.Put(ctx, f.Table, columns, row); err != nil {
			return err
		}
		rows, err := readPresent(ctx, r.conn, f, write{Rows: []rowImage{image}})
		if err != nil {
			return err
		}
		now = rows[image.Key.ID()]
	}

	for _, c := range image.Cells {
		// If the column still differs although its type is the same, a trigger insists on its own value.
		column := f.columns[c.Column]
		c.Maintained = f.HasTriggers && column != nil && column.Type == f.shape.Columns[c.Column].Type
		if err := r.checkRestored(f, image.Key, c, now); err != nil {
			return err
		}
	}
	return nil
}

// changeBack undoes an update or an addition.
func (r restorer) changeBack(ctx context.Context, f fitted, w write, present map[string]presentRow) error {
	cascades, err := findCascades(ctx, r.conn, f.Table, f.columnsOf(w), w.keys())
	if err != nil {
		return err
	}
	for _, image := range slices.Backward(w.Rows) {
		cells := f.cellsToRestore(w, image, present[image.Key.ID()])
		if len(cells) == 0 {
			continue
		}
		columns, row := f.valuesBefore(image, cells)
		for _, column := range columns {
			if from, ok := cascades.from(image.Key, column); ok {
				return conflictIn(f.Name, "the table %q now refers to the column %q", from, column.Name)
			}
		}

		written, err := r.conn.Put(ctx, f.Table, columns, row)
		if err != nil {
			return err
		}
		if len(written) != 1 {
			return conflictIn(f.Name, "a row that was restored is not found by its key")
		}
		now := presentRowOf(columns, written[0])
		for _, c := range cells {
			if w.Kind == Added && now[f.columns[c.Column]].SameNumber(c.Before) {
				continue // SQLite may write the same number in another way
			}
			if err := r.checkRestored(f, image.Key, c, now); err != nil {
				return err
			}
		}
	}
	return nil
}

// cellsToRestore returns the cells of one row that are to be written, each with the value to write as its Before.
func (f fitted) cellsToRestore(w write, image rowImage, now presentRow) []cell {
	cells := slices.DeleteFunc(slices.Clone(image.Cells), func(c cell) bool { return f.columns[c.Column] == nil })
	if now == nil || !slices.ContainsFunc(cells, func(c cell) bool { return !c.Before.Equal(c.After) }) {
		return nil
	}
	if !slices.ContainsFunc(cells, func(c cell) bool { return !now[f.columns[c.Column]].Equal(c.After) }) {
		return cells
	}

	// Somebody else has written the row, so the database goes on maintaining its columns.
	cells = slices.DeleteFunc(cells, func(c cell) bool { return c.Maintained })
	if w.Kind == Added {
		for i, counter := range cells {
			cells[i].Before = subtracted(counter, now[f.columns[counter.Column]], w.Delta)
		}
	}
	return cells
}

// subtracted returns the value that undoes an addition to a counter, whatever that has now.
func subtracted(counter cell, now tables.Value, delta int64) tables.Value {
	if now.Equal(counter.After) || !now.IsNumber() {
		return counter.Before
	}
	return now.Minus(delta)
}

// valuesBefore returns those of some cells' columns that still exist, and a row with the values to restore.
func (f fitted) valuesBefore(image rowImage, cells []cell) ([]*tables.Column, tables.Row) {
	var columns []*tables.Column
	row := tables.Row{Key: image.Key}
	for _, c := range cells {
		if column := f.columns[c.Column]; column != nil {
			columns = append(columns, column)
			row.Values = append(row.Values, c.Before)
		}
	}
	return columns, row
}

// checkRestored gives a conflict unless a column has exactly its earlier value again, or the database maintains it.
func (r restorer) checkRestored(f fitted, key tables.Key, c cell, now presentRow) error {
	column := f.columns[c.Column]
	if column == nil || now[column].Equal(c.Before) {
		return nil
	}
	if !c.Maintained {
		return conflictIn(f.Name, "the column %q does not hold its earlier value exactly", column.Name)
	}
	name := claimOn(f.Name, key, exclusive)
	if !slices.Contains(r.byTriggers[name], column.Name) {
		r.byTriggers[name] = append(r.byTriggers[name], column.Name)
	}
	return nil
}
