// Package migrate applies one line of migrations, which has a version table of its own.
package migrate

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// versionTables has, for each engine, the table in which goose records a line's migrations.
//
//go:embed versions/*.sql
var versionTables embed.FS

// A Line is the migrations of one set of tables.
type Line struct {
	// Name starts the name of the version table. It is empty for the store's own line.
	Name string
	// Files has a folder for each engine, with goose migrations numbered from 1. They name objects as in sqldb.Prefix.Render.
	Files fs.FS
}

// versionsObject is the version table's name, less the prefix.
func (l Line) versionsObject() string {
	if l.Name == "" {
		return "migrations"
	}
	return l.Name + "_migrations"
}

// versions is the version table, as a template names it.
func (l Line) versions() string { return "{" + l.versionsObject() + "}" }

// landmarks are the version tables that show which schema the line belongs in: the store's, and then its own.
func (l Line) landmarks() []string {
	return slices.Compact([]string{Line{}.versionsObject(), l.versionsObject()})
}

func (l Line) levelQuery() string {
	return `SELECT COALESCE(MAX(version_id), 0) FROM ` + l.versions() + ` LIMIT 1`
}

// Level returns the newest migration that has been applied. With no version table it gives ErrSchema.
// It gives ErrInvalid on a database that is unfit for the tables, which keeps every store from opening there.
func (l Line) Level(ctx context.Context, db *sqldb.DB) (int64, error) {
	if err := db.Unfit(); err != nil {
		return 0, err
	}
	return sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		return sqldb.First(ctx, db, sqldb.Scalar[int64], db.SQL(l.levelQuery()))
	})
}

// Latest returns the level that Apply reaches.
func (l Line) Latest(e sqldb.Engine) int64 { return int64(len(l.names(e))) }

func (l Line) names(e sqldb.Engine) []string {
	names, _ := fs.Glob(l.Files, e.Name()+"/*.sql") // the pattern is well formed
	return names
}

var gooseAnnotation = regexp.MustCompile(`(?m)^-- \+goose .*\n`)

// refuseSecondSet starts a script on Postgres.
const refuseSecondSet = `%s;
DO $$
DECLARE
    reason text := %s;
BEGIN
    IF reason IS NOT NULL THEN
        RAISE '%%: %s', reason;
    END IF;
END $$;
`

// Script returns SQL that does what Apply does.
func (l Line) Script(e sqldb.Engine, prefix sqldb.Prefix) (string, error) {
	p, err := l.render(e, prefix)
	if err != nil {
		return "", err
	}
	script := p.versionTable
	if p.secondSet != "" {
		script = fmt.Sprintf(refuseSecondSet, engines[e].wait, p.secondSet, sqldb.SecondSetCure) + script
	}
	for i, text := range p.steps {
		script += "\n" + gooseAnnotation.ReplaceAllString(text, "") + "\n" + p.record(i+1)
	}
	if session := engines[e]; session.set != "" {
		script = session.set + ";\n\n" + script + "\n" + session.reset + ";\n"
	}
	return script, nil
}

// Apply brings the line to its latest level. Callers that race take turns, and
// each finds what the one before has done. A call that was cut short is finished by the next.
func (l Line) Apply(ctx context.Context, pool *sql.DB, e sqldb.Engine, prefix sqldb.Prefix) error {
	var p *plan
	var err error
	if e == sqldb.Postgres {
		prefix, err = prefix.SettleForMigration(ctx, pool, l.landmarks()...)
	}
	if err == nil {
		p, err = l.render(e, prefix)
	}
	if err == nil {
		err = p.retry(ctx, pool)
		if errors.Is(err, errs.ErrInvalid) {
			return err
		}
		// The turn may have taken back what came before a migration that was refused.
		for again := err; again != nil && sqldb.KindOf(again) == sqldb.Rejected && ctx.Err() == nil && len(p.steps) > 1; {
			p.steps = p.steps[:len(p.steps)-1]
			again = p.retry(ctx, pool)
		}
	}
	if err != nil {
		return fmt.Errorf("dblock: creating tables: %w", err)
	}
	return nil
}

// A plan is a line for one engine, with one prefix filled in.
type plan struct {
	Line
	engine sqldb.Engine
	prefix sqldb.Prefix
	// enter, if set, is a statement that points the turn at the schema.
	enter string
	// secondSet, if set, is an expression for the reason not to make the tables: see sqldb.Prefix.SecondSet.
	secondSet    string
	versionTable string
	steps        []string
}

func (l Line) render(e sqldb.Engine, prefix sqldb.Prefix) (*plan, error) {
	p := &plan{Line: l, engine: e, prefix: prefix}
	if e == sqldb.Postgres && prefix.Schema() != "" {
		// A function that had the schema's name in its body would break if that were renamed or copied.
		p.prefix, p.enter = prefix.AsGiven(), "SELECT "+prefix.SetSearchPath()
	}
	if e == sqldb.Postgres && !prefix.Named() {
		p.secondSet = prefix.SecondSet(l.landmarks()...)
	}
	table, err := versionTables.ReadFile("versions/" + e.Name() + ".sql")
	if err != nil {
		return nil, err
	}
	p.versionTable = p.sql(strings.ReplaceAll(string(table), "{migrations}", l.versions())) + p.record(0)
	for _, name := range l.names(e) {
		text, err := fs.ReadFile(l.Files, name)
		if err != nil {
			return nil, err
		}
		if e == sqldb.MySQL {
			text = []byte(spellOutIndexes(string(text), p.prefix))
		}
		p.steps = append(p.steps, p.sql(string(text)))
	}
	return p, nil
}

func (p *plan) sql(template string) string { return p.prefix.Render(p.engine, template) }

// record returns a statement that marks a version as applied, unless it is.
func (p *plan) record(version int) string {
	return p.sql(fmt.Sprintf(`INSERT INTO %s (version_id, is_applied)
SELECT %d, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM %[1]s WHERE version_id = %[2]d);
`, p.versions(), version))
}

// mostBlocked is how often a migration waits for a table that a transaction has open. Each wait holds up the table's other users.
const mostBlocked = 3

func (p *plan) retry(ctx context.Context, pool *sql.DB) error {
	blocked := 0
	return sqldb.Retry(ctx, func() error {
		err := p.apply(ctx, pool)
		if errors.Is(err, errOthersTurn) {
			return err
		}
		if refusal, ok := errors.AsType[secondSetError](err); ok {
			return errs.Invalid("%s: %s", refusal, sqldb.SecondSetCure)
		}
		_, inStep := errors.AsType[*goose.PartialError](err)
		if err = p.engine.Classify(err); inStep && sqldb.KindOf(err) == sqldb.Busy {
			if blocked++; blocked == mostBlocked {
				return sqldb.Mark(sqldb.Rejected, fmt.Errorf("an open transaction is in the way: %w", err))
			}
		}
		return err
	})
}

func (p *plan) apply(ctx context.Context, pool *sql.DB) error {
	// The turn is the transaction, where DDL can be in one.
	files := fstest.MapFS{}
	for i, text := range p.steps {
		files[fmt.Sprintf("%d_step.sql", i+1)] = &fstest.MapFile{Data: []byte("-- +goose NO TRANSACTION\n" + text)}
	}
	store, err := database.NewStore(engines[p.engine].goose, p.sql(p.versions()))
	if err != nil {
		return err
	}
	t := &turn{Store: store, plan: p}
	// A Provider remembers a failure, so each attempt has its own. It is never
	// closed, because that would close the pool.
	provider, err := goose.NewProvider(goose.DialectCustom, pool, files,
		goose.WithStore(t), goose.WithSessionLocker(t), goose.WithDisableGlobalRegistry(true), goose.WithLogger(goose.NopLogger()))
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return err
}

// A Handle hides a Line inside a public type.
type Handle struct{ line Line }

// Hide wraps a line.
func Hide(l Line) Handle { return Handle{l} }

// Line unwraps the line. It has no Files in the zero Handle.
func (h Handle) Line() Line { return h.line }
