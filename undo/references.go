package undo

import (
	"context"
	"slices"

	"github.com/dblock/dblock/internal/tables"
)

// cascades has the cells to which a change would cascade, each with the table that it would cascade to.
type cascades map[cellID]tables.Name

// A cellID names one column of one row. The column is nil if a change to any of the row's columns counts.
type cellID struct {
	key    string
	column *tables.Column
}

func (c cascades) from(key tables.Key, column *tables.Column) (tables.Name, bool) {
	if table, ok := c[cellID{key.ID(), column}]; ok {
		return table, true
	}
	table, ok := c[cellID{key.ID(), nil}]
	return table, ok
}

// findCascades looks at the columns that a change may write, and at the generated ones, which may follow from any of those.
func findCascades(ctx context.Context, conn *tables.Conn, table *tables.Table, written []*tables.Column, keys []tables.Key) (cascades, error) {
	mayChange := func(column *tables.Column) bool {
		return column != nil && column.Indexed && (column.Generated || slices.Contains(written, column))
	}
	if !slices.ContainsFunc(table.Columns, mayChange) {
		return nil, nil
	}
	if err := checkCascadesShow(table); err != nil {
		return nil, err
	}
	references, err := conn.References(ctx, table)
	if err != nil {
		return nil, err
	}

	found := cascades{}
	for _, reference := range references {
		var columns []*tables.Column
		for _, name := range reference.Referred {
			if column := table.Column(name); mayChange(column) {
				columns = append(columns, column)
			}
		}
		if !reference.OnUpdate || len(columns) == 0 {
			continue
		}
		referred, err := conn.Referred(ctx, table, reference, keys)
		if err != nil {
			return nil, err
		}
		for _, row := range referred {
			for _, column := range columns {
				if column.Generated {
					column = nil
				}
				found[cellID{row.Key.ID(), column}] = reference.From
			}
		}
	}
	return found, nil
}

// firstReferrer returns a table that refers to one of some rows, through a foreign key that counts. It returns nil if there is none.
func firstReferrer(ctx context.Context, conn *tables.Conn, table *tables.Table, keys []tables.Key, counts func(tables.Reference) bool) (*tables.Name, error) {
	references, err := conn.References(ctx, table)
	if err != nil {
		return nil, err
	}
	for _, reference := range references {
		if !counts(reference) {
			continue
		}
		referred, err := conn.Referred(ctx, table, reference, keys)
		if err != nil {
			return nil, err
		}
		if len(referred) > 0 {
			return &reference.From, nil
		}
	}
	return nil, nil
}
