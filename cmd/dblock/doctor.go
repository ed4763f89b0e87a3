package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A diagnosis is what doctor prints.
type diagnosis struct {
	Engine      string         `json:"engine"`
	Schema      string         `json:"schema"`
	Level       int64          `json:"level"`
	LatestLevel int64          `json:"latest_level"`
	Packages    []packageLevel `json:"packages"`
	Safe        bool           `json:"safe"`
	Warnings    []warning      `json:"warnings"`
}

// A packageLevel is that of an opt-in package whose tables exist.
type packageLevel struct {
	Name        string `json:"name"`
	Level       int64  `json:"level"`
	LatestLevel int64  `json:"latest_level"`
}

// warning has the fields of sqldb.Warning.
type warning struct {
	Finding string `json:"finding"`
	Cure    string `json:"cure"`
	Unsafe  bool   `json:"unsafe"`
}

func doctorCommand(t *target) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the database's set-up",
		Long: `Check the database's set-up, and change nothing. The exit code is 1 if it is unsafe.

It sees the settings of its own connection, so give it the application's address.`,
		Example: "  dblock doctor\n  dblock doctor --json",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			prefix, err := sqldb.ParsePrefix(t.prefix)
			if err != nil {
				return failure(err)
			}
			pool, err := t.connect(cmd.Context(), false)
			if err != nil {
				return err
			}
			defer func() { _ = pool.Close() }()
			d, err := diagnose(cmd.Context(), pool, prefix)
			if err == nil {
				err = d.write(cmd.OutOrStdout(), asJSON)
			}
			if err == nil && !d.Safe {
				return exit{code: 1}
			}
			return failure(err)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object, on one line")
	return cmd
}

func diagnose(ctx context.Context, pool *sql.DB, prefix sqldb.Prefix) (diagnosis, error) {
	d := diagnosis{LatestLevel: storage.LatestLevel, Safe: true, Warnings: []warning{}, Packages: []packageLevel{}}
	engine, err := sqldb.Detect(ctx, pool)
	if err != nil {
		return d, err
	}
	db, err := sqldb.Open(ctx, pool, engine, prefix)
	defer db.Close() //nolint:staticcheck // even with an error, db has what was found out
	d.Engine, d.Schema = cmp.Or(db.Product, engine.Name()), db.Prefix.Schema()
	if errors.Is(err, dblock.ErrInvalid) {
		finding := strings.TrimPrefix(err.Error(), dblock.ErrInvalid.Error()+": ")
		db.Warnings = append(db.Warnings, sqldb.Warning{Finding: finding, Cure: "change that: no store opens until then", Unsafe: true})
	} else if err != nil {
		return d, err
	}
	// The diagnosis goes on, since nothing here relies on the tables.
	for _, refusal := range db.Refusals {
		refusal.Cure += "; no store opens until then"
		db.Warnings = append(db.Warnings, refusal)
	}
	db.Refusals = nil
	if engine == sqldb.SQLite {
		d.Schema = cmp.Or(d.Schema, "main")
	}
	if d.Level, err = (migrate.Line{}).Level(ctx, db); err != nil && !errors.Is(err, dblock.ErrSchema) {
		return d, err
	}
	if d.Level < d.LatestLevel {
		db.Warnings = append(db.Warnings, sqldb.Warning{Finding: "the tables are missing or out of date", Cure: "run 'dblock migrate'"})
	}
	for _, l := range lines {
		line := migrate.Handle(l).Line()
		switch level, err := line.Level(ctx, db); {
		case sqldb.IsBadSetup(err): // it is not there, or not for this user
		case err != nil:
			return d, err
		default:
			if d.Packages = append(d.Packages, packageLevel{line.Name, level, line.Latest(engine)}); level < line.Latest(engine) {
				db.Warnings = append(db.Warnings, sqldb.Warning{Finding: "the tables of " + line.Name + " are out of date", Cure: "run 'dblock migrate'"})
			}
		}
	}
	for _, w := range db.Warnings {
		d.Warnings, d.Safe = append(d.Warnings, warning(w)), d.Safe && !w.Unsafe
	}
	return d, nil
}

func (d diagnosis) write(w io.Writer, asJSON bool) error {
	if asJSON {
		return writeJSON(w, d)
	}
	rows := [][]string{{"engine:", d.Engine}, {"schema:", d.Schema}, {"migrations:", fmt.Sprint(d.Level, " of ", d.LatestLevel)}}
	for _, p := range d.Packages {
		rows = append(rows, []string{"  " + p.Name + ":", fmt.Sprint(p.Level, " of ", p.LatestLevel)})
	}
	for _, w := range d.Warnings {
		kind := "warning:"
		if w.Unsafe {
			kind = "UNSAFE:"
		}
		rows = append(rows, []string{kind, w.Finding}, []string{"  cure:", w.Cure})
	}
	if len(d.Warnings) == 0 {
		rows = append(rows, []string{"warnings:", "none"})
	}
	return writeTable(w, rows)
}
