package undo

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/tables"
)

const journalFormat = 1

// A journal is what one step has written, in order. It is stored as JSON.
type journal struct {
	Format int     `json:"format"`
	Tables []shape `json:"tables"`
	Writes []write `json:"writes"`
}

// A shape is what a table was like when the step wrote to it.
type shape struct {
	tables.Name
	Key      []string      `json:"key"`
	Columns  []columnShape `json:"columns"`
	Triggers bool          `json:"triggers,omitempty"`
}

type columnShape struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Form string `json:"form,omitempty"`
}

// A Kind is what a write has done to a row. The texts are stored.
type Kind string

// The kinds of write.
const (
	Inserted Kind = "insert"
	Updated  Kind = "update"
	Deleted  Kind = "delete"
	Added    Kind = "add"
)

type write struct {
	Kind Kind `json:"kind"`
	// Table is an index in the journal's tables.
	Table int        `json:"table"`
	Delta int64      `json:"delta,omitempty"`
	Rows  []rowImage `json:"rows"`
}

// A rowImage has the columns that a write has changed in one row. For an insert or a delete, those are all.
type rowImage struct {
	Key   tables.Key `json:"k"`
	Cells []cell     `json:"c,omitempty"`
}

type cell struct {
	// Column is an index in the shape's columns.
	Column int          `json:"c"`
	Before tables.Value `json:"b,omitempty"`
	After  tables.Value `json:"a,omitempty"`
	// Maintained is set if the database has made the change by itself. Another value in such a column is no conflict.
	Maintained bool `json:"m,omitempty"`
}

// assigned returns the first cell that the step itself has changed, which for an addition is the counter.
func (r rowImage) assigned() (cell, bool) {
	index := slices.IndexFunc(r.Cells, func(c cell) bool { return !c.Maintained })
	if index < 0 {
		return cell{}, false
	}
	return r.Cells[index], true
}

func (w write) keys() []tables.Key {
	keys := make([]tables.Key, len(w.Rows))
	for i, row := range w.Rows {
		keys[i] = row.Key
	}
	return keys
}

func (j *journal) add(table *tables.Table, w write) {
	w.Table = slices.IndexFunc(j.Tables, func(s shape) bool { return s.Name == table.Name })
	if w.Table < 0 {
		s := shape{Name: table.Name, Key: tables.Names(table.Key), Triggers: table.HasTriggers}
		for _, column := range table.Columns {
			s.Columns = append(s.Columns, columnShape{Name: column.Name, Type: column.Type, Form: column.Form})
		}
		w.Table = len(j.Tables)
		j.Tables = append(j.Tables, s)
	}
	j.Writes = append(j.Writes, w)
}

func (j journal) encode() []byte {
	j.Format = journalFormat
	encoded, _ := json.Marshal(j) // it has only numbers, text and bytes, so this cannot fail
	return encoded
}

// errDamaged has no detail, since that could quote an image.
var errDamaged = errors.New("the undo record is damaged")

func decodeJournal(encoded []byte) (journal, error) {
	var j journal
	err := json.Unmarshal(encoded, &j)
	if j.Format > journalFormat {
		return journal{}, fmt.Errorf("the undo record has format %d, which needs a later release of dblock", j.Format)
	}
	if err != nil || slices.ContainsFunc(j.Writes, func(w write) bool { return !j.fits(w) }) {
		return journal{}, errDamaged
	}
	return j, nil
}

// fits reports whether a write's indexes are in range.
func (j journal) fits(w write) bool {
	if w.Table < 0 || w.Table >= len(j.Tables) {
		return false
	}
	s := j.Tables[w.Table]
	isOutside := func(c cell) bool { return c.Column < 0 || c.Column >= len(s.Columns) }
	return !slices.ContainsFunc(w.Rows, func(r rowImage) bool { return len(r.Key) != len(s.Key) || slices.ContainsFunc(r.Cells, isOutside) })
}
