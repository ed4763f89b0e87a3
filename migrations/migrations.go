// Package migrations creates and upgrades dblock's tables.
//
// dblock.New does that by itself. This package is for teams whose application
// may not run DDL: they call [Apply] from a deploy step, or put [SQL] into
// their own migration tool. Each opt-in package has a [Line] of its own.
package migrations

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"io/fs"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// Each engine's folder has numbered migrations, which are never edited once released.
//
//go:embed */*.sql */*/*.sql
var files embed.FS

// A Line is the migrations of one opt-in package, whose Open applies them by itself if it may.
type Line migrate.Handle

// The lines. Each is in the folder of its package's name.
var (
	Outbox  = line("outbox")
	Barrier = line("barrier")
	Webhook = line("webhook")
	Saga    = line("saga")
	XA      = line("xa")
)

var core = Line(migrate.Hide(migrate.Line{Files: files}))

func line(name string) Line {
	folder, _ := fs.Sub(files, name) // the path is valid
	return Line(migrate.Hide(migrate.Line{Name: name, Files: folder}))
}

// String returns the name of the line's package.
func (l Line) String() string { return migrate.Handle(l).Line().Name }

// SQL returns a script that brings a database to the current schema, with table
// names that start with prefix ("" means "dblock_"). It is safe to run again.
func SQL(d dialect.Dialect, prefix string) (string, error) { return core.SQL(d, prefix) }

// SQL is [SQL] for the line's tables alone.
func (l Line) SQL(d dialect.Dialect, prefix string) (string, error) {
	e, p, err := l.target(d, prefix)
	if err != nil {
		return "", err
	}
	return migrate.Handle(l).Line().Script(e, p)
}

// Apply brings db to the current schema, with table names that start with
// prefix ("" means "dblock_"). Any number of processes may call it at once,
// and a call that was cut short is finished by the next. It leaves an
// application's own goose migrations and version table alone.
//
// On Postgres it gives dblock.ErrInvalid rather than make a second set of tables
// in another schema, unless the prefix or the search path names that schema.
func Apply(ctx context.Context, db *sql.DB, d dialect.Dialect, prefix string) error {
	return core.Apply(ctx, db, d, prefix)
}

// Apply is [Apply] for the line's tables alone.
func (l Line) Apply(ctx context.Context, db *sql.DB, d dialect.Dialect, prefix string) error {
	if db == nil {
		return errs.Invalid("the *sql.DB is nil")
	}
	e, p, err := l.target(d, prefix)
	if err != nil {
		return err
	}
	return migrate.Handle(l).Line().Apply(ctx, db, e, p)
}

func (l Line) target(d dialect.Dialect, prefix string) (sqldb.Engine, sqldb.Prefix, error) {
	if migrate.Handle(l).Line().Files == nil {
		return nil, sqldb.Prefix{}, errs.Invalid("no line given")
	}
	e := storage.Handle(d).Engine()
	if e == nil {
		return nil, sqldb.Prefix{}, errs.Invalid("no dialect given")
	}
	p, err := sqldb.ParsePrefix(cmp.Or(prefix, sqldb.DefaultPrefix))
	return e, p, err
}
