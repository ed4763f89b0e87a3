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

// ownLine returns the migrations of the store's own tables.
func ownLine() migrate.Line {
	files, _ := fs.Sub(migrationFiles, "migrations") // the path is valid
	return migrate.Line{Files: files}
}

func (s *Store) ownLevel(ctx context.Context) (int64, error) { return ownLine().Level(ctx, s.db) }

// migrateOwn upgrades the store's tables, and returns their level. Only the building of indexes may be left for later.
func (s *Store) migrateOwn(ctx context.Context) (int64, error) {
	err := s.migrate(ctx, ownLine())
	if err == nil || sqldb.KindOf(err) != sqldb.Rejected {
		return storage.LatestLevel, err
	}
	level, _ := s.ownLevel(ctx) // if that fails too, err says why
	if level < storage.RequiredLevel {
		return level, err
	}
	if !s.noMigrations {
		s.logger.Warn("dblock: the tables could not be indexed, so the reaper reads all their rows", "error", err)
	}
	return level, nil
}

// migrate issues no DDL on a line that is current, or newer. If the tables are behind and it may not upgrade them, it gives ErrSchema.
func (s *Store) migrate(ctx context.Context, line migrate.Line) error {
	level, err := line.Level(ctx, s.db)
	if err != nil && !errors.Is(err, ErrSchema) {
		return errs.Wrap(err, "checking the tables")
	}
	latest := line.Latest(s.db.Engine)
	if level >= latest {
		return nil
	}
	command := strings.TrimSpace("dblock migrate " + line.Name)
	behind := sqldb.BadSetup(fmt.Errorf("%w: they are at version %d, and %d is needed: run %q, or use package migrations, as a role that may create tables",
		ErrSchema, level, latest, command))
	if s.noMigrations {
		return behind
	}
	err = line.Apply(ctx, s.db.Pool(), s.db.Engine, s.db.Prefix)
	if sqldb.IsBadSetup(err) {
		return errs.Join(behind, err)
	}
	return err
}
