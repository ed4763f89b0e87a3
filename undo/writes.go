package undo

import (
	"context"
	"errors"
	"slices"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/tables"
)

// Each write locks and reads the rows that it matches, claims them, writes them by their keys, and reads them again.

// The limits on one step.
const (
	maxRows  = 10_000
	maxBytes = 16 << 20
)

var errTooMuch = errs.Invalid("one step can record at most %d rows and %d MiB: split the work among several steps", maxRows, maxBytes>>20)

// checkCascadesShow refuses a write whose cascade could go unnoticed.
func checkCascadesShow(table *tables.Table) error {
	if table.HiddenCascades == "" {
		return nil
	}
	return hiddenCascadesError{reason: table.HiddenCascades}
}

// A hiddenCascadesError is a refusal in a step, and becomes a conflict in an undo.
type hiddenCascadesError struct{ reason string }

func (e hiddenCascadesError) Error() string {
	return errs.ErrInvalid.Error() + ": the write cannot be undone, since " + e.reason
}

func (hiddenCascadesError) Unwrap() error { return errs.ErrInvalid }

// checkFit refuses a table to which no write could be restored.
func (l *Log) checkFit(table *tables.Table) error {
	const cannot = "a write to the table %q cannot be undone: %s"
	switch {
	case table.Unfit != "":
		return errs.Invalid(cannot, table.Name, table.Unfit)
	case len(table.Key) == 0:
		return errs.Invalid(cannot, table.Name, "it has no primary key")
	case table.TriggersHidden && !l.allowsTriggers(table):
		return errs.Invalid(cannot, table.Name, "MySQL hides its triggers from this user: grant the privilege TRIGGER, or give undo.AllowTriggers")
	case table.HasTriggers && !l.allowsTriggers(table):
		return errs.Invalid(cannot, table.Name, "it has triggers: if they do nothing that needs undoing, give undo.AllowTriggers")
	default:
		return nil
	}
}

// match returns the rows that meet a condition, once it has locked and claimed them.
func (t *Tx) match(ctx context.Context, table *tables.Table, columns []*tables.Column, where tables.Fragment, kind claimKind) ([]tables.Row, error) {
	rows, err := t.conn.Match(ctx, table, columns, where, maxRows-t.rows, maxBytes-t.bytes)
	if errors.Is(err, tables.ErrTooMuch) {
		return nil, errTooMuch
	}
	if err != nil {
		return nil, err
	}
	return rows, t.claim(ctx, table, tables.KeysOf(rows), kind)
}

func (t *Tx) claim(ctx context.Context, table *tables.Table, keys []tables.Key, kind claimKind) error {
	for _, key := range keys {
		for i, value := range key {
			if value == nil || !value.Restorable() {
				return errs.Invalid("the key column %q has NULL, or a value that cannot be read back", table.Key[i].Name)
			}
		}
	}
	return t.claims.add(t.log.recordsIn(ctx, t.tx), table.Name, keys, kind)
}

func (t *Tx) insert(ctx context.Context, table *tables.Table, values map[string]any) (map[string]any, error) {
	if err := checkCascadesShow(table); err != nil {
		return nil, err
	}
	key, plainKey, err := t.conn.Insert(ctx, table, values)
	if err != nil {
		return nil, err
	}
	if err := t.claim(ctx, table, []tables.Key{key}, exclusive); err != nil {
		return nil, err
	}
	columns := table.Values()
	rows, err := t.conn.Get(ctx, table, columns, []tables.Key{key})
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 {
		return nil, errs.Invalid("the new row is not found by its key, which a trigger may have changed")
	}

	image := rowImage{Key: key}
	for i, column := range columns {
		image.Cells = append(image.Cells, cell{Column: slices.Index(table.Columns, column), After: rows[0].Values[i], Maintained: column.Maintained})
	}
	return plainKey, t.note(table, write{Kind: Inserted, Rows: []rowImage{image}})
}

func (t *Tx) update(ctx context.Context, table *tables.Table, set, where tables.Fragment) (int, error) {
	c := change{table: table, set: set, assigns: set.MayMention}
	before, err := t.match(ctx, table, c.columns(), where, exclusive)
	if err != nil || len(before) == 0 {
		return 0, err
	}
	images, err := t.apply(ctx, c, before)
	if err != nil {
		return 0, err
	}
	return len(images), t.note(table, write{Kind: Updated, Rows: images})
}

func (t *Tx) add(ctx context.Context, table *tables.Table, name string, delta int64, where tables.Fragment) (int, error) {
	counter, err := t.conn.FindColumn(table, name)
	switch {
	case err != nil:
		return 0, err
	case slices.Contains(table.Key, counter):
		return 0, errs.Invalid("the column %q is part of the primary key, and a change to a key cannot be undone", counter.Name)
	case !counter.Countable || counter.Generated:
		return 0, errs.Invalid("Add needs an integer or a decimal that can be written, and the column %q is not one", counter.Name)
	}

	c := change{table: table, set: t.conn.Increment(counter, delta), assigns: func(column *tables.Column) bool { return column == counter }}
	before, err := t.match(ctx, table, c.columns(), where, shared)
	if err != nil || len(before) == 0 {
		return 0, err
	}
	place := slices.Index(c.columns(), counter)
	if slices.ContainsFunc(before, func(row tables.Row) bool { return !row.Values[place].IsNumber() }) {
		return 0, errs.Invalid("Add needs a number, and the column %q has NULL or something else", counter.Name)
	}
	images, err := t.apply(ctx, c, before)
	if err != nil {
		return 0, err
	}

	// Some settings have a database cut a sum that is out of range, rather than refuse it.
	for _, image := range images {
		sum, changed := image.assigned()
		isRight := changed && sum.After.IsNumber() && (!sum.Before.IsExact() || sum.After.Minus(delta).SameNumber(sum.Before))
		if delta != 0 && !isRight {
			return 0, errs.Invalid("the column %q cannot hold the sum, or a trigger has changed that", counter.Name)
		}
	}
	return len(images), t.note(table, write{Kind: Added, Delta: delta, Rows: images})
}

// A change is an update of some rows.
type change struct {
	table *tables.Table
	set   tables.Fragment
	// assigns reports false for a column that set leaves alone.
	assigns func(*tables.Column) bool
}

// columns returns those that the change could give another value. No other column is read, so its size and its type do not matter.
func (c change) columns() []*tables.Column {
	return slices.DeleteFunc(c.table.Values(), func(column *tables.Column) bool {
		return !c.assigns(column) && !column.Maintained && !c.table.HasTriggers
	})
}

// apply makes a change to rows that have been read, and returns an image of each.
func (t *Tx) apply(ctx context.Context, c change, before []tables.Row) ([]rowImage, error) {
	columns := c.columns()
	keys := tables.KeysOf(before)
	cascades, err := findCascades(ctx, t.conn, c.table, columns, keys)
	if err != nil {
		return nil, err
	}
	after, err := t.conn.Update(ctx, c.table, columns, c.set, keys)
	if err != nil {
		return nil, err
	}

	errKeyChanged := errs.Invalid("the write has changed the primary key %q, which cannot be undone: delete the row, and insert another", tables.Names(c.table.Key))
	beforeByKey := tables.ByKey(before)
	if len(after) != len(before) {
		return nil, errKeyChanged
	}
	var images []rowImage
	for _, row := range after {
		old, ok := beforeByKey[row.Key.ID()]
		if !ok {
			return nil, errKeyChanged
		}
		image := rowImage{Key: row.Key}
		for i, column := range columns {
			// An undo would move a maintained column on, so it is recorded even if this write has not.
			if old.Values[i].Equal(row.Values[i]) && !column.Maintained && old.Values[i].Comparable() {
				continue
			}
			if from, ok := cascades.from(row.Key, column); ok {
				return nil, errs.Invalid("the table %[2]q refers to the column %[1]q, and a change that cascades cannot be undone", column.Name, from)
			}
			image.Cells = append(image.Cells, cell{
				Column:     slices.Index(c.table.Columns, column),
				Before:     old.Values[i],
				After:      row.Values[i],
				Maintained: column.Maintained || !c.assigns(column),
			})
		}
		images = append(images, image)
	}
	return images, nil
}

func (t *Tx) delete(ctx context.Context, table *tables.Table, where tables.Fragment) (int, error) {
	if err := checkCascadesShow(table); err != nil {
		return 0, err
	}
	columns := table.Values()
	rows, err := t.match(ctx, table, columns, where, exclusive)
	if err != nil || len(rows) == 0 {
		return 0, err
	}

	// The rows are put back in the reverse order, so a row is there again before any that refers to it.
	var images []rowImage
	err = t.conn.ChildrenFirst(ctx, table, rows, func(level []tables.Row) error {
		for _, row := range level {
			image := rowImage{Key: row.Key}
			for i, column := range columns {
				image.Cells = append(image.Cells, cell{Column: slices.Index(table.Columns, column), Before: row.Values[i]})
			}
			images = append(images, image)
		}
		from, err := firstReferrer(ctx, t.conn, table, tables.KeysOf(level), func(r tables.Reference) bool { return r.OnDelete })
		if err != nil {
			return err
		}
		if from != nil {
			return errs.Invalid("the table %q refers to a row, and a delete that cascades cannot be undone: delete or update the rows there first", from)
		}
		return t.conn.Delete(ctx, table, tables.KeysOf(level))
	})
	if err != nil {
		return 0, err
	}
	return len(images), t.note(table, write{Kind: Deleted, Rows: images})
}

// note adds a write to the journal, unless it could not be restored.
func (t *Tx) note(table *tables.Table, w write) error {
	for _, image := range w.Rows {
		toRestore := tables.Row{Key: image.Key}
		for _, c := range image.Cells {
			if !c.Before.Restorable() || !c.After.Comparable() {
				column := table.Columns[c.Column]
				return errs.Invalid("the column %q, of the type %s, has a value that cannot be restored exactly", column.Name, column.Type)
			}
			toRestore.Values = append(toRestore.Values, c.Before)
			t.bytes += len(c.After)
		}
		if table.MaxRowBytes > 0 && toRestore.Size() > table.MaxRowBytes {
			return errs.Invalid("a row of %d bytes is too large to restore in one statement: raise the server's max_allowed_packet", toRestore.Size())
		}
		t.bytes += toRestore.Size()
	}
	t.rows += len(w.Rows)
	if t.rows > maxRows || t.bytes > maxBytes {
		return errTooMuch
	}
	t.journal.add(table, w)
	return nil
}
