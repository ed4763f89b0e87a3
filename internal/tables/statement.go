package tables

import (
	"cmp"
	"context"
	"database/sql"
	"strconv"
	"strings"
)

// A statement is SQL that is being built. It keeps its first error, which running it then returns.
type statement struct {
	conn *Conn
	text strings.Builder
	args []any
	err  error
}

func (c *Conn) newStatement() *statement { return &statement{conn: c} }

// begin returns a statement that starts with SELECT, INSERT, UPDATE or DELETE.
func (c *Conn) begin(verb string, written ...*Column) *statement {
	s := c.newStatement()
	s.add(c.dialect.verb(verb, c.mode, written), " ")
	return s
}

func (s *statement) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *statement) add(parts ...string) {
	for _, part := range parts {
		s.text.WriteString(part)
	}
}

func (s *statement) arg(value any) {
	s.args = append(s.args, value)
	if s.conn.dialect.traits().numbersArguments {
		s.add("$", strconv.Itoa(len(s.args)))
	} else {
		s.add("?")
	}
}

// each calls add for each of count things, with a separator between them.
func (s *statement) each(count int, separator string, add func(i int)) {
	for i := range count {
		if i > 0 {
			s.add(separator)
		}
		add(i)
	}
}

func (c *Conn) quote(name string) string { return c.db.Quote(name) }

func (c *Conn) quoteTable(name Name) string {
	if name.Schema == "" {
		return c.quote(name.Table)
	}
	return c.quote(name.Schema) + "." + c.quote(name.Table)
}

func (s *statement) names(columns []*Column) {
	s.each(len(columns), ", ", func(i int) { s.add(s.conn.quote(columns[i].Name)) })
}

// rendered adds the list that selects a [Row].
func (s *statement) rendered(table *Table, columns []*Column) {
	for i, list := range [][]*Column{table.Key, columns} {
		for j, column := range list {
			if i+j > 0 {
				s.add(", ")
			}
			s.add(s.conn.dialect.render(column, s.conn.quote(column.Name)))
		}
	}
}

func (s *statement) value(column *Column, value Value) {
	if value == nil {
		s.add("NULL")
		return
	}
	s.fail(s.conn.dialect.literal(s, column, value))
}

// equals adds "column = value", which is both a condition and an assignment.
func (s *statement) equals(column *Column, value Value) {
	s.add(s.conn.quote(column.Name), " = ")
	s.value(column, value)
}

// hasKey adds the condition that a row has one of the keys.
func (s *statement) hasKey(table *Table, keys []Key) {
	if len(table.Key) == 1 && table.Key[0].Form != mysqlTimestamp {
		s.add(s.conn.quote(table.Key[0].Name), " IN (")
		s.each(len(keys), ", ", func(i int) { s.value(table.Key[0], keys[i][0]) })
		s.add(")")
		return
	}
	s.add("((")
	s.each(len(keys), ") OR (", func(i int) {
		s.each(len(table.Key), " AND ", func(j int) { s.conn.dialect.equals(s, table.Key[j], keys[i][j]) })
	})
	s.add("))")
}

// limitAndLock ends a query. Any LIMIT overrides MySQL's sql_select_limit.
func (s *statement) limitAndLock(rows int) {
	s.add(" LIMIT ", strconv.Itoa(rows))
	if s.conn.mode != Reading {
		s.add(s.conn.dialect.traits().lockRows)
	}
}

func (s *statement) exec(ctx context.Context) (sql.Result, error) {
	if s.err != nil {
		return nil, s.err
	}
	result, err := s.conn.tx.ExecContext(ctx, s.text.String(), s.args...)
	return result, s.conn.withoutValues(err)
}

// query runs the statement, and calls scan for each row of its result.
func (s *statement) query(ctx context.Context, scan func(*sql.Rows) error) error {
	if s.err != nil {
		return s.err
	}
	return s.conn.each(ctx, s.text.String(), s.args, scan)
}

func (c *Conn) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := c.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return c.withoutValues(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return c.withoutValues(rows.Err())
}

// rows runs a statement whose result is the list that [statement.rendered] has added.
func (s *statement) rows(ctx context.Context, table *Table) ([]Row, error) {
	var all []Row
	err := s.query(ctx, func(rows *sql.Rows) error {
		row, _, err := s.conn.scanRow(rows, table, 0)
		all = append(all, row)
		return err
	})
	return all, err
}

// scanRow reads a rendered row, which is followed by so many plain results.
func (c *Conn) scanRow(rows *sql.Rows, table *Table, plain int) (Row, []any, error) {
	columns, err := rows.Columns()
	if err != nil {
		return Row{}, nil, err
	}
	results := make([]any, len(columns))
	targets := make([]any, len(columns))
	for i := range results {
		targets[i] = &results[i]
	}
	if err := rows.Scan(targets...); err != nil {
		return Row{}, nil, err
	}

	values := make([]Value, len(results)-plain)
	for i := range values {
		if results[i] == nil {
			continue
		}
		values[i], err = c.dialect.decode(results[i])
		if err != nil {
			return Row{}, nil, err
		}
	}
	return Row{Key: values[:len(table.Key)], Values: values[len(table.Key):]}, results[len(values):], nil
}
