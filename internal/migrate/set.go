package migrate

import (
	"context"
	"io/fs"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Set is a migration set: the migrations of one group of tables, with a version table of their own.
type Set struct {
	// Name starts the name of the version table. It is empty for the store's own set.
	Name string
	// Files has a folder for each engine, with goose migrations numbered from 1. They name objects as in [sqldb.Prefix.Render].
	Files fs.FS
}

// storeVersionTable is the name, less the prefix, of the version table of the store's own set.
const storeVersionTable = "migrations"

// versionTable returns the name of the set's version table, less the prefix.
func (s Set) versionTable() string {
	if s.Name == "" {
		return storeVersionTable
	}
	return s.Name + "_" + storeVersionTable
}

// versionTablePlaceholder returns the set's version table as a template names it.
func (s Set) versionTablePlaceholder() string { return "{" + s.versionTable() + "}" }

// schemaMarkers returns the version tables that show which Postgres schema the set belongs in.
// The store's comes first, so that a package's tables go where the store's are.
func (s Set) schemaMarkers() []string {
	if s.Name == "" {
		return []string{storeVersionTable}
	}
	return []string{storeVersionTable, s.versionTable()}
}

// appliedVersionQuery returns a template that reads the number of the newest migration that has been applied.
func (s Set) appliedVersionQuery() string {
	return `SELECT COALESCE(MAX(version_id), 0) FROM ` + s.versionTablePlaceholder() + ` LIMIT 1`
}

// AppliedVersion returns the number of the newest migration that has been applied. With no version table it returns ErrSchema.
// On a database that is unfit for the tables it returns ErrInvalid, which keeps every store from opening there.
func (s Set) AppliedVersion(ctx context.Context, db *sqldb.DB) (int64, error) {
	if err := db.CheckFitForTables(); err != nil {
		return 0, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return sqldb.First(ctx, db, sqldb.Scalar[int64], db.SQL(s.appliedVersionQuery()))
	})
}

// LatestVersion returns the number of the set's newest migration, which is the version that [Set.Apply] reaches.
func (s Set) LatestVersion(engine sqldb.Engine) int64 { return int64(len(s.fileNames(engine))) }

// fileNames returns the paths of an engine's migrations, in order.
func (s Set) fileNames(engine sqldb.Engine) []string {
	names, _ := fs.Glob(s.Files, engine.Name()+"/*.sql") // the pattern is well formed
	return names
}

// A Handle carries a migration set inside a public type, which then shows none of the set's fields or methods.
type Handle struct{ set Set }

// NewHandle returns a handle that carries set.
func NewHandle(set Set) Handle { return Handle{set: set} }

// Set returns the migration set. That of the zero Handle has no Files.
func (h Handle) Set() Set { return h.set }
