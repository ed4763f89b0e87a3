package tables

import (
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// A Table is a table's definition. It must not be changed, since transactions may share it.
type Table struct {
	// Name always has the schema.
	Name    Name
	Columns []*Column
	// Key has the columns of the primary key. It is empty if there is none.
	Key         []*Column
	HasTriggers bool
	// TriggersHidden is set if the user is not shown the table's triggers. HasTriggers is then set too.
	TriggersHidden bool
	// HiddenCascades says why a write may cascade to rows that are hidden from the user, if that is so.
	HiddenCascades string
	// Unfit says why no write to the table could be restored, if that is so.
	Unfit string
	// MaxRowBytes is the most that the values of a row may add up to, if they are to be written back. 0 is no limit.
	MaxRowBytes int

	// hasDeferrable is set if Postgres may check one of the table's constraints only at the commit.
	hasDeferrable bool
}

// A Column is a column's definition.
type Column struct {
	Name string
	// Type is as the database declares it.
	Type string
	// Form says how the column's values are rendered. A value means the same in any column that has its form.
	Form string
	// Generated columns are computed from the others, and cannot be written.
	Generated bool
	// Maintained is set if the database changes the column whenever the row changes.
	Maintained bool
	// Countable is set for an integer or a decimal.
	Countable bool
	// Indexed is set if a foreign key could refer to the column.
	Indexed bool

	// postgresType is the schema and the name of a Postgres type, without its modifier.
	postgresType Name
	// autoIncrement and keyDefault say how MySQL gives a key column a value. keyDefault is SQL.
	autoIncrement bool
	keyDefault    string
}

// Column returns nil if the table has no column with exactly this name.
func (t *Table) Column(name string) *Column {
	index := slices.IndexFunc(t.Columns, func(column *Column) bool { return column.Name == name })
	if index < 0 {
		return nil
	}
	return t.Columns[index]
}

// FindColumn is for a name that a user has given.
func (c *Conn) FindColumn(table *Table, name string) (*Column, error) {
	if column := table.Column(name); column != nil {
		return column, nil
	}
	for _, column := range table.Columns {
		if c.dialect.traits().ignoresCase && strings.EqualFold(column.Name, name) {
			return column, nil
		}
	}
	return nil, errs.Invalid("the table %q has no column %.100q", table.Name, name)
}

// Values returns the columns that hold a row's data, apart from its key.
func (t *Table) Values() []*Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(column *Column) bool { return column.Generated || slices.Contains(t.Key, column) })
}

// Names returns the names of some columns.
func Names(columns []*Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}
