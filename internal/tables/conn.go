package tables

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/dblock/dblock/internal/errs"
)

// A Conn reads and writes rows in one transaction. Unless it is only [Reading], it locks each row that it reads.
type Conn struct {
	*Catalog
	tx   *sql.Tx
	mode Mode
	// Tables cannot be altered once the transaction has used them, so each is looked up once.
	described  map[Name]*Table
	referenced map[Name][]Reference
}

// keysPerStatement keeps a statement's arguments, and its depth as an expression, within every engine's limits.
const keysPerStatement = 200

// ErrTooMuch is the error of [Conn.Match] for rows that are past one of its limits.
var ErrTooMuch = errors.New("too many rows, or too many bytes")

// Match returns the rows that meet a user's condition, in the order of their keys.
func (c *Conn) Match(ctx context.Context, table *Table, columns []*Column, where Fragment, maxRows, maxBytes int) ([]Row, error) {
	s := c.begin("SELECT")
	s.rendered(table, columns)
	s.add(" FROM ", c.quoteTable(table.Name), " WHERE (")
	s.fragment("condition", where)
	// The names have their table's, since a bare one could mean a column of the result.
	s.add(") ORDER BY ")
	s.each(len(table.Key), ", ", func(i int) { s.add(c.quote(table.Name.Table), ".", c.quote(table.Key[i].Name)) })
	s.limitAndLock(maxRows + 1)

	var matched []Row
	size := 0
	err := s.query(ctx, func(rows *sql.Rows) error {
		row, _, err := c.scanRow(rows, table, 0)
		matched = append(matched, row)
		size += row.Size()
		if len(matched) > maxRows || size > maxBytes {
			return ErrTooMuch
		}
		return err
	})
	return matched, err
}

// Get returns those of the rows that exist.
func (c *Conn) Get(ctx context.Context, table *Table, columns []*Column, keys []Key) ([]Row, error) {
	var all []Row
	for page := range slices.Chunk(keys, keysPerStatement) {
		s := c.begin("SELECT")
		s.rendered(table, columns)
		s.add(" FROM ", c.quoteTable(table.Name), " WHERE ")
		s.hasKey(table, page)
		s.limitAndLock(len(page))
		rows, err := s.rows(ctx, table)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}

// Update applies a user's assignments to some rows. It returns the rows as they then are, as far as it
// can tell in the order in which they were written. A row whose key has changed is missing, or has its new key.
func (c *Conn) Update(ctx context.Context, table *Table, columns []*Column, set Fragment, keys []Key) ([]Row, error) {
	// Within one statement rows could swap their keys, which would not show.
	pageSize := keysPerStatement
	if slices.ContainsFunc(table.Key, set.MayMention) {
		pageSize = 1
	}
	var all []Row
	for page := range slices.Chunk(keys, pageSize) {
		s := c.begin("UPDATE")
		s.add(c.quoteTable(table.Name), " SET ")
		s.fragment("list of assignments", set)
		rows, err := c.finishUpdate(ctx, s, table, columns, page)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}

// Put gives some columns of one row these values, and returns what they then have.
func (c *Conn) Put(ctx context.Context, table *Table, columns []*Column, row Row) ([]Row, error) {
	s := c.begin("UPDATE", columns...)
	s.add(c.quoteTable(table.Name), " SET ")
	s.each(len(columns), ", ", func(i int) { s.equals(columns[i], row.Values[i]) })
	return c.finishUpdate(ctx, s, table, columns, []Key{row.Key})
}

// finishUpdate runs an update that has its assignments, and returns the rows as they then are.
func (c *Conn) finishUpdate(ctx context.Context, s *statement, table *Table, columns []*Column, keys []Key) ([]Row, error) {
	s.add(" WHERE ")
	s.hasKey(table, keys)

	// RETURNING does not show what a trigger does after the write.
	if c.dialect.traits().returnsRows && !table.HasTriggers {
		s.add(" RETURNING ")
		s.rendered(table, columns)
		return s.rows(ctx, table)
	}
	if _, err := s.exec(ctx); err != nil {
		return nil, err
	}
	return c.Get(ctx, table, columns, keys)
}

// Increment returns the assignment that adds delta to a column.
func (c *Conn) Increment(column *Column, delta int64) Fragment {
	name := c.quote(column.Name)
	return Fragment{Text: name + " = " + name + " + (" + strconv.FormatInt(delta, 10) + ")"}
}

// Delete deletes some rows, which must exist and be locked.
func (c *Conn) Delete(ctx context.Context, table *Table, keys []Key) error {
	for page := range slices.Chunk(keys, keysPerStatement) {
		s := c.begin("DELETE")
		s.add("FROM ", c.quoteTable(table.Name), " WHERE ")
		s.hasKey(table, page)
		result, err := s.exec(ctx)
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		if err != nil {
			return err
		}
		if deleted != int64(len(page)) {
			return &RefusalError{Reason: "the database has deleted other rows than it was asked to, as a trigger or a row policy may make it"}
		}
	}
	return nil
}

// An assignment gives a column a user's value, which may be a Fragment.
type assignment struct {
	column *Column
	value  any
}

// Insert adds a row with a user's values. It returns the row's key, as values and as the driver gives it.
func (c *Conn) Insert(ctx context.Context, table *Table, values map[string]any) (Key, map[string]any, error) {
	var assignments []assignment
	for _, name := range slices.Sorted(maps.Keys(values)) {
		column, err := c.FindColumn(table, name)
		if err != nil {
			return nil, nil, err
		}
		if slices.ContainsFunc(assignments, func(a assignment) bool { return a.column == column }) {
			return nil, nil, errs.Invalid("the column %q of the table %q is given twice", column.Name, table.Name)
		}
		assignments = append(assignments, assignment{column: column, value: values[name]})
	}

	key, plain, err := c.dialect.insert(ctx, c, table, assignments)
	if err != nil {
		return nil, nil, err
	}
	byName := make(map[string]any, len(plain))
	for i, column := range table.Key {
		byName[column.Name] = plain[i]
	}
	return key, byName, nil
}

// insertion returns the statement for a user's values. noValues is the engine's SQL for a row that has only defaults.
func (c *Conn) insertion(table *Table, values []assignment, noValues string) *statement {
	s := c.begin("INSERT")
	s.add("INTO ", c.quoteTable(table.Name), " ")
	if len(values) == 0 {
		s.add(noValues)
		return s
	}
	s.add("(")
	s.each(len(values), ", ", func(i int) { s.add(c.quote(values[i].column.Name)) })
	s.add(") VALUES (")
	s.each(len(values), ", ", func(i int) { s.userValue(values[i].value) })
	s.add(")")
	return s
}

func (s *statement) userValue(value any) {
	expression, ok := value.(Fragment)
	if !ok {
		s.arg(value)
		return
	}
	s.add("(")
	s.fragment("value", expression)
	s.add(")")
}

// insertReturning is dialect.insert for an engine whose INSERT has RETURNING.
func (c *Conn) insertReturning(ctx context.Context, table *Table, values []assignment, noValues string) (Key, []any, error) {
	s := c.insertion(table, values, noValues)
	s.add(" RETURNING ")
	s.bothKeys(table)
	return s.newKey(ctx, table)
}

// bothKeys adds the list that [statement.newKey] reads.
func (s *statement) bothKeys(table *Table) {
	s.rendered(table, nil)
	s.add(", ")
	s.names(table.Key)
}

var errRowNotFound = &RefusalError{Reason: "the new row is not found by its key: give the key exactly as it is stored, and let no trigger change it"}

// newKey runs a statement whose result must be the key of one new row.
func (s *statement) newKey(ctx context.Context, table *Table) (key Key, plain []any, err error) {
	found := 0
	err = s.query(ctx, func(rows *sql.Rows) error {
		found++
		row, results, err := s.conn.scanRow(rows, table, len(table.Key))
		key, plain = row.Key, results
		return err
	})
	if err == nil && found != 1 {
		err = errRowNotFound
	}
	return key, plain, err
}

// PutBack inserts a row that has been deleted.
func (c *Conn) PutBack(ctx context.Context, table *Table, columns []*Column, row Row) error {
	columns = slices.Concat(table.Key, columns)
	values := slices.Concat([]Value(row.Key), row.Values)
	for i := len(table.Key) - 1; i >= 0; i-- {
		if columns[i].Generated {
			columns = slices.Delete(columns, i, i+1)
			values = slices.Delete(values, i, i+1)
		}
	}

	s := c.begin("INSERT", columns...)
	s.add("INTO ", c.quoteTable(table.Name), " (")
	s.names(columns)
	s.add(") ", c.dialect.traits().overrideIdentity, "VALUES (")
	s.each(len(columns), ", ", func(i int) { s.value(columns[i], values[i]) })
	s.add(")")
	_, err := s.exec(ctx)
	return err
}
