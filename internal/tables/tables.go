// Package tables reads and writes an application's own rows for package undo. It knows nothing of sagas.
//
// It has the database render each value in a form that does not depend on the session's settings, and that the database reads
// back exactly. Such a [Value] can be stored, compared byte for byte, and written again from another session.
//
//   - table.go describes a table, and value.go has values and rows.
//   - conn.go has the reads and writes, and references.go finds the rows that others refer to.
//   - statement.go builds SQL, and fragment.go takes in the pieces of SQL that a user has written.
//   - errors.go keeps values out of errors.
//   - Each engine has a file for its values and statements, and one for its catalog.
package tables

import (
	"context"
	"database/sql"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Catalog knows the tables of one database. It is safe for concurrent use.
type Catalog struct {
	db      *sqldb.DB
	dialect dialect
}

// NewCatalog returns a catalog of db's database.
func NewCatalog(db *sqldb.DB) *Catalog {
	switch db.Engine {
	case sqldb.Postgres:
		return &Catalog{db: db, dialect: postgres{textFunction: db.SQL("{undo_text}")}}
	case sqldb.MySQL:
		return &Catalog{db: db, dialect: &mysql{mariaDB: db.IsMariaDB()}}
	default:
		return &Catalog{db: db, dialect: sqlite{}}
	}
}

// A dialect has all that differs among the engines.
type dialect interface {
	// exists reports whether the connection finds a table by this name alone.
	exists(ctx context.Context, c *Conn, table string) (bool, error)
	// describe reads a table's definition as it is now, and keeps it from being altered until the transaction ends.
	describe(ctx context.Context, c *Conn, name Name) (*Table, error)
	// references reads the foreign keys that refer to a table.
	references(ctx context.Context, c *Conn, table *Table) ([]Reference, error)

	// render returns an expression for a column's value, and decode turns that expression's result into a Value.
	render(column *Column, quoted string) string
	decode(result any) (Value, error)
	// literal adds an expression that gives a value back. The value is not NULL.
	literal(s *statement, column *Column, value Value) error
	// equals adds the condition that a column has a value.
	equals(s *statement, column *Column, value Value)

	// verb returns SELECT, INSERT, UPDATE or DELETE, with whatever the engine needs beside it. written are the columns
	// to which the statement gives stored values.
	verb(word string, mode Mode, written []*Column) string
	// prepareRestore readies the transaction for writing a table's values back. finishRestore checks what was deferred.
	prepareRestore(ctx context.Context, c *Conn, table *Table) error
	finishRestore(ctx context.Context, c *Conn, table *Table) error
	// insert runs an insertion of one row, and returns the row's key, as values and as the driver gives it.
	insert(ctx context.Context, c *Conn, table *Table, values []assignment) (Key, []any, error)

	traits() traits
}

// traits are the small differences among the engines.
type traits struct {
	numbersArguments bool
	// backslashEscapes is set if a backslash escapes a quote in an ordinary string.
	backslashEscapes bool
	// ignoresCase is set if columns are found whatever their case.
	ignoresCase bool
	// returnsRows is set if UPDATE has RETURNING.
	returnsRows bool
	// lockRows follows a query that locks its rows, and readLatest a subquery that must see the latest commits.
	lockRows, readLatest string
	// overrideIdentity lets an insertion give a value to a column that always generates its own.
	overrideIdentity string
}

// A Mode says what a [Conn] is for.
type Mode int

// The modes.
const (
	// Writing runs a user's SQL, under the session's own settings.
	Writing Mode = iota
	// Restoring writes stored values back, under settings in which they mean what they meant.
	Restoring
	// Reading is Restoring with no locks and no writes.
	Reading
)

// In returns a connection to the catalog's tables through one transaction.
func (c *Catalog) In(tx *sql.Tx, mode Mode) *Conn {
	return &Conn{Catalog: c, tx: tx, mode: mode, described: map[Name]*Table{}, referenced: map[Name][]Reference{}}
}

// A Name is a table's. Schema is empty if the connection is to decide.
type Name struct {
	Schema string `json:"schema,omitempty"`
	Table  string `json:"table"`
}

func (n Name) String() string {
	if n.Schema == "" {
		return n.Table
	}
	return n.Schema + "." + n.Table
}

// Find describes the table that a user has named. A name with a dot means a schema and a table, unless a table has that very name.
func (c *Conn) Find(ctx context.Context, text string) (*Table, error) {
	whole := Name{Table: text}
	schema, table, hasDot := strings.Cut(text, ".")
	if !hasDot || c.described[whole] != nil {
		return c.Describe(ctx, whole)
	}

	exists, err := c.dialect.exists(ctx, c, text)
	if err != nil {
		return nil, err
	}
	if exists {
		return c.Describe(ctx, whole)
	}
	found, err := c.Describe(ctx, Name{Schema: schema, Table: table})
	if err == nil {
		c.described[whole] = found
	}
	return found, err
}

// Describe returns a table as it is now. It gives a [MissingError] if there is none, after which the transaction may be unusable.
func (c *Conn) Describe(ctx context.Context, name Name) (*Table, error) {
	if table := c.described[name]; table != nil {
		return table, nil
	}
	table, err := c.dialect.describe(ctx, c, name)
	if err != nil {
		return nil, err
	}
	if c.mode != Writing {
		if err := c.dialect.prepareRestore(ctx, c, table); err != nil {
			return nil, err
		}
	}
	c.described[name] = table
	return table, nil
}

// FinishRestore has the database check the constraints that would otherwise wait for the commit.
func (c *Conn) FinishRestore(ctx context.Context, table *Table) error {
	return c.dialect.finishRestore(ctx, c, table)
}
