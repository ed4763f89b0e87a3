package admin

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Diagnosis says whether a database is set up well for dblock.
type Diagnosis struct {
	// Engine is the product's name and version, as far as they could be found out.
	Engine string
	Schema string
	// Level is the newest migration of the store's own set that has been applied. It is 0 if there are no tables.
	Level       int64
	LatestLevel int64
	// Packages has the opt-in packages whose tables exist.
	Packages []PackageLevel
	Warnings []Warning
}

// A PackageLevel says how far an opt-in package's tables have been migrated.
type PackageLevel struct {
	Name        string
	Level       int64
	LatestLevel int64
}

// A Warning is a finding about the set-up, with its cure.
type Warning = sqldb.Warning

// Safe reports whether no warning is about safety.
func (d Diagnosis) Safe() bool {
	return !slices.ContainsFunc(d.Warnings, func(warning Warning) bool { return warning.Unsafe })
}

// migrateCure is the cure for tables that are missing or out of date.
const migrateCure = "run 'dblock migrate'"

// Diagnose checks a database's set-up, and changes nothing. It takes a pool rather than an [Admin],
// because it must also explain a database on which no store would open.
func Diagnose(ctx context.Context, pool *sql.DB, prefix sqldb.Prefix) (Diagnosis, error) {
	engine, err := sqldb.Detect(ctx, pool)
	if err != nil {
		return Diagnosis{}, err
	}
	db, err := sqldb.Open(ctx, pool, engine, prefix)
	defer db.Close() //nolint:staticcheck // Even after an error, db has whatever was found out.
	if err != nil && !errors.Is(err, dblock.ErrInvalid) {
		return Diagnosis{}, err
	}

	diagnosis := Diagnosis{
		Engine:      cmp.Or(db.Product, engine.Name()),
		Schema:      schemaName(db),
		LatestLevel: storage.LatestLevel,
		Warnings:    settingWarnings(db, err),
	}

	// A refusal would keep the levels from being read. The diagnosis can go on, since it does not rely on the tables.
	db.Refusals = nil
	if err := diagnosis.checkOwnTables(ctx, db); err != nil {
		return Diagnosis{}, err
	}
	if err := diagnosis.checkPackages(ctx, db); err != nil {
		return Diagnosis{}, err
	}
	return diagnosis, nil
}

// settingWarnings returns what opening db has found. invalid is the ErrInvalid with which the opening failed, or nil.
func settingWarnings(db *sqldb.DB, invalid error) []Warning {
	warnings := slices.Clone(db.Warnings)
	if invalid != nil {
		warnings = append(warnings, Warning{
			Finding: strings.TrimPrefix(invalid.Error(), dblock.ErrInvalid.Error()+": "),
			Cure:    "change that: no store opens until then",
			Unsafe:  true,
		})
	}
	for _, refusal := range db.Refusals {
		refusal.Cure += "; no store opens until then"
		warnings = append(warnings, refusal)
	}
	return warnings
}

// checkOwnTables records the level of the store's own tables.
func (d *Diagnosis) checkOwnTables(ctx context.Context, db *sqldb.DB) error {
	var ownSet migrate.Set // The store's own migration set is the one with no name.
	level, err := ownSet.AppliedVersion(ctx, db)
	if err != nil && !errors.Is(err, dblock.ErrSchema) {
		return err
	}

	d.Level = level
	if d.Level < d.LatestLevel {
		d.Warnings = append(d.Warnings, Warning{Finding: "the tables are missing or out of date", Cure: migrateCure})
	}
	return nil
}

// checkPackages records the level of each opt-in package that has tables.
func (d *Diagnosis) checkPackages(ctx context.Context, db *sqldb.DB) error {
	for _, optIn := range OptInPackages() {
		set := migrate.Handle(optIn).Set()
		level, err := set.AppliedVersion(ctx, db)
		if sqldb.IsBadSetup(err) {
			continue // The package has no tables, or none that this user may read.
		}
		if err != nil {
			return err
		}

		latest := set.LatestVersion(db.Engine)
		d.Packages = append(d.Packages, PackageLevel{Name: set.Name, Level: level, LatestLevel: latest})
		if level < latest {
			d.Warnings = append(d.Warnings, Warning{Finding: "the tables of " + set.Name + " are out of date", Cure: migrateCure})
		}
	}
	return nil
}
