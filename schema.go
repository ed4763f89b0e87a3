package dblock

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// These are the files that the migrations package prints and applies.
//
//go:embed migrations/*/*.sql
var migrationFiles embed.FS

// ownMigrations returns the migration set of the store's own tables.
func ownMigrations() migrate.Set {
	files, _ := fs.Sub(migrationFiles, "migrations") // the path is valid
	return migrate.Set{Files: files}
}

// readOwnLevel returns the number of the last migration that the store's own tables have had.
func (s *Store) readOwnLevel(ctx context.Context) (int64, error) {
	return ownMigrations().AppliedVersion(ctx, s.db)
}

// migrateOwnTables upgrades the store's own tables, and returns their level.
func (s *Store) migrateOwnTables(ctx context.Context) (int64, error) {
	err := s.migrate(ctx, ownMigrations())
	if err == nil {
		return storage.LatestLevel, nil
	}
	if sqldb.KindOf(err) != sqldb.Rejected {
		return 0, err
	}

	// The upgrade was refused. The store can still work if all that the tables lack is indexes.
	level, _ := s.readOwnLevel(ctx) // if this fails too, err says why
	if level < storage.RequiredLevel {
		return 0, err
	}
	if !s.noMigrations {
		s.logger.Warn("dblock: the tables could not be indexed, so the reaper reads all their rows", "error", err)
	}
	return level, nil
}

// migrate applies a migration set. It sends no DDL if the tables are up to date, or newer than this
// code. If they are behind, and the store or its role may not upgrade them, it gives ErrSchema.
func (s *Store) migrate(ctx context.Context, set migrate.Set) error {
	behind := s.checkTables(ctx, set)
	if !errors.Is(behind, ErrSchema) || s.noMigrations {
		return behind
	}
	err := set.Apply(ctx, s.db.Pool(), s.db.Engine, s.db.Prefix)
	if sqldb.IsBadSetup(err) {
		return errs.Join(behind, err)
	}
	return err
}

// checkTables gives ErrSchema if a migration of the set is missing.
func (s *Store) checkTables(ctx context.Context, set migrate.Set) error {
	level, err := set.AppliedVersion(ctx, s.db)
	if err != nil && !errors.Is(err, ErrSchema) { // ErrSchema only means that there are no tables yet
		return errs.Wrap(err, "checking the tables")
	}
	if latest := set.LatestVersion(s.db.Engine); level < latest {
		return tablesBehindError(set, level, latest)
	}
	return nil
}

func tablesBehindError(set migrate.Set, level, latest int64) error {
	command := strings.TrimSpace("dblock migrate " + set.Name)
	return sqldb.BadSetup(fmt.Errorf(
		"%w: they are at version %d, and %d is needed: run %q, or use package migrations, as a role that may create tables",
		ErrSchema, level, latest, command))
}
