// Package migrations creates and upgrades dblock's tables.
//
// dblock.New does that by itself. This package is for teams whose application
// may not run DDL: they call [Apply] from a deploy step, or put [SQL] into
// their own migration tool. Each opt-in package has a migration set of its own, a [Line].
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

// A Line is the migration set of one opt-in package. That package's Open applies it by itself, if it may.
type Line migrate.Handle

// These are the migration sets of the opt-in packages, each named for its package.
var (
	Outbox    = inFolder("outbox")
	Barrier   = inFolder("barrier")
	Webhook   = inFolder("webhook")
	Saga      = inFolder("saga")
	SagaHTTP  = inFolder("sagahttp")
	Undo      = inFolder("undo")
	RateLimit = inFolder("ratelimit")
	XA        = inFolder("xa")
)

// core is the migration set of the store's own tables.
var core = Line(migrate.NewHandle(migrate.Set{Files: files}))

func inFolder(name string) Line {
	folder, _ := fs.Sub(files, name) // the path is valid
	return Line(migrate.NewHandle(migrate.Set{Name: name, Files: folder}))
}

// set unwraps the migration set. In the zero Line it has no files.
func (l Line) set() migrate.Set { return migrate.Handle(l).Set() }

// String returns the name of the migration set's package.
func (l Line) String() string { return l.set().Name }

// SQL returns a script that brings the store's own tables to the current schema, with table names that start
// with prefix ("" means "dblock_"). It is safe to run again. An opt-in package's tables need [Line.SQL] as well.
func SQL(d dialect.Dialect, prefix string) (string, error) { return core.SQL(d, prefix) }

// SQL is [SQL] for this migration set's tables alone.
func (l Line) SQL(d dialect.Dialect, prefix string) (string, error) {
	engine, parsed, err := l.parseArgs(d, prefix)
	if err != nil {
		return "", err
	}
	return l.set().Script(engine, parsed)
}

// Apply brings the store's own tables in db to the current schema, with table names that start with prefix ("" means
// "dblock_"). Any number of processes may call it at once, and a call that was cut short is finished by the next. It leaves
// an application's own goose migrations and version table alone. An opt-in package's tables need [Line.Apply] as well.
//
// On Postgres it gives dblock.ErrInvalid rather than make a second set of tables
// in another schema, unless the prefix or the search path names that schema.
func Apply(ctx context.Context, db *sql.DB, d dialect.Dialect, prefix string) error {
	return core.Apply(ctx, db, d, prefix)
}

// Apply is [Apply] for this migration set's tables alone.
func (l Line) Apply(ctx context.Context, db *sql.DB, d dialect.Dialect, prefix string) error {
	if db == nil {
		return errs.Invalid("the *sql.DB is nil")
	}
	engine, parsed, err := l.parseArgs(d, prefix)
	if err != nil {
		return err
	}
	return l.set().Apply(ctx, db, engine, parsed)
}

// parseArgs checks the arguments that SQL and Apply share, and returns them in their internal forms.
func (l Line) parseArgs(d dialect.Dialect, prefix string) (sqldb.Engine, sqldb.Prefix, error) {
	if l.set().Files == nil {
		return nil, sqldb.Prefix{}, errs.Invalid("no line given")
	}
	engine := storage.Handle(d).Engine()
	if engine == nil {
		return nil, sqldb.Prefix{}, errs.Invalid("no dialect given")
	}
	parsed, err := sqldb.ParsePrefix(cmp.Or(prefix, sqldb.DefaultPrefix))
	return engine, parsed, err
}
