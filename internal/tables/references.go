package tables

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/errs"
)

// A Reference is a foreign key, as seen from the table that it refers to.
type Reference struct {
	// From is the table that has the foreign key, and Columns are its columns.
	From    Name
	Columns []string
	// Referred are the columns that it refers to, in the same order.
	Referred []string
	// OnDelete and OnUpdate are set if such a write to a row may change the rows that refer to it.
	OnDelete, OnUpdate bool
}

// References returns the foreign keys that refer to a table.
func (c *Conn) References(ctx context.Context, table *Table) ([]Reference, error) {
	if references, ok := c.referenced[table.Name]; ok {
		return references, nil
	}
	references, err := c.dialect.references(ctx, c, table)
	if err == nil {
		c.referenced[table.Name] = references
	}
	return references, err
}

// A referenceColumn is one column of a foreign key, as a catalog lists it.
type referenceColumn struct {
	// constraint tells the foreign keys of one table apart.
	constraint string
	from       Name
	column     string
	referred   string
	// The rules are in SQL's words.
	deleteRule, updateRule string
}

// readReferences runs a query whose rows are referenceColumns, in the order of their keys.
func (c *Conn) readReferences(ctx context.Context, query string, args ...any) ([]Reference, error) {
	changesRows := func(rule string) bool { return rule != "NO ACTION" && rule != "RESTRICT" }
	var references []Reference
	var last referenceColumn
	err := c.each(ctx, query, args, func(rows *sql.Rows) error {
		var r referenceColumn
		if err := rows.Scan(&r.constraint, &r.from.Schema, &r.from.Table, &r.column, &r.referred, &r.deleteRule, &r.updateRule); err != nil {
			return err
		}
		if r.constraint != last.constraint || r.from != last.from {
			references = append(references, Reference{From: r.from, OnDelete: changesRows(r.deleteRule), OnUpdate: changesRows(r.updateRule)})
		}
		reference := &references[len(references)-1]
		reference.Columns = append(reference.Columns, r.column)
		reference.Referred = append(reference.Referred, r.referred)
		last = r
		return nil
	})
	return references, err
}

// Referred returns those of some rows to which another row refers through a foreign key. The rows must be locked, so that no reference is added.
func (c *Conn) Referred(ctx context.Context, table *Table, reference Reference, keys []Key) ([]Row, error) {
	var all []Row
	for page := range slices.Chunk(keys, keysPerStatement) {
		s := c.begin("SELECT")
		s.rendered(table, nil)
		s.add(" FROM ", c.quoteTable(table.Name), " parent WHERE ")
		s.hasKey(table, page)
		s.add(" AND EXISTS (SELECT 1 FROM ", c.quoteTable(reference.From), " child WHERE ")
		s.matching(reference.Referred, reference.Columns)
		if reference.From == table.Name {
			s.add(" AND NOT (")
			s.matching(Names(table.Key), Names(table.Key))
			s.add(")")
		}
		if c.mode != Reading {
			s.add(c.dialect.traits().readLatest)
		}
		s.add(")")
		s.limitAndLock(len(page))

		rows, err := s.rows(ctx, table)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}

// matching has the parent's column on the left, since SQLite compares by that one's collation.
func (s *statement) matching(ofParent, ofChild []string) {
	s.each(len(ofParent), " AND ", func(i int) {
		s.add("parent.", s.conn.quote(ofParent[i]), " = child.", s.conn.quote(ofChild[i]))
	})
}

// ChildrenFirst splits rows that are to be deleted into levels, so that no row refers to one of an earlier level.
// It calls remove for each level. It refuses rows that form a cycle, since none of them could be put back first.
func (c *Conn) ChildrenFirst(ctx context.Context, table *Table, rows []Row, remove func([]Row) error) error {
	references, err := c.References(ctx, table)
	if err != nil {
		return err
	}
	for len(rows) > 0 {
		isParent := map[string]bool{}
		for _, reference := range references {
			if reference.From != table.Name || len(rows) == 1 {
				continue
			}
			parents, err := c.Referred(ctx, table, reference, KeysOf(rows))
			if err != nil {
				return err
			}
			for _, parent := range parents {
				isParent[parent.Key.ID()] = true
			}
		}

		var level, later []Row
		for _, row := range rows {
			if isParent[row.Key.ID()] {
				later = append(later, row)
			} else {
				level = append(level, row)
			}
		}
		if len(level) == 0 {
			return errs.Invalid("the rows refer to each other, or other rows of the table refer to them: update those references first")
		}
		if err := remove(level); err != nil {
			return err
		}
		rows = later
	}
	return nil
}
