package dblockpgx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/dblock/dblock"
)

// Querier adapts tx for [dblock.Table.Update] and [dblock.Table.Delete]. Commit tx itself, as usual.
func Querier(tx pgx.Tx) dblock.Querier { return adapter{tx: tx} }

// QueryRowContext must return a *sql.Row, which only database/sql can make.
// It therefore opens a sql.DB on a small driver, whose only job is to pass this one query to the pgx transaction.
func (a adapter) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	db := sql.OpenDB(singleQueryDriver{tx: a.tx, args: args})
	defer func() { _ = db.Close() }() // The row keeps its connection until it is scanned.
	return db.QueryRowContext(ctx, query)
}

// A singleQueryDriver is a driver.Connector, a driver.Driver and a driver.Conn in one.
type singleQueryDriver struct {
	tx pgx.Tx
	// args go around database/sql, so that pgx gets them unconverted.
	args []any
}

func (d singleQueryDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d singleQueryDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (d singleQueryDriver) Driver() driver.Driver                        { return d }
func (singleQueryDriver) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (singleQueryDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (singleQueryDriver) Close() error                                   { return nil }

func (d singleQueryDriver) QueryContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	rows, err := d.tx.Query(ctx, query, d.args...)
	if err != nil {
		return nil, err
	}
	return driverRows{rows: rows}, nil
}

// driverRows makes pgx's rows a driver.Rows.
type driverRows struct{ rows pgx.Rows }

func (r driverRows) Columns() []string {
	var names []string
	for _, field := range r.rows.FieldDescriptions() {
		names = append(names, field.Name)
	}
	return names
}

func (r driverRows) Close() error {
	r.rows.Close()
	return r.rows.Err()
}

func (r driverRows) Next(into []driver.Value) error {
	if !r.rows.Next() {
		if err := r.rows.Err(); err != nil {
			return err
		}
		return io.EOF
	}

	values, err := r.rows.Values()
	if err != nil {
		return err
	}
	for i, value := range values {
		into[i], err = driver.DefaultParameterConverter.ConvertValue(value)
		if err != nil {
			return err
		}
	}
	return nil
}
