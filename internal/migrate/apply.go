package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// Apply brings the set to its latest version. Callers that race hold the migration lock one after another,
// and each finds what the one before has done. A call that was cut short is finished by the next.
func (s Set) Apply(ctx context.Context, pool *sql.DB, engine sqldb.Engine, prefix sqldb.Prefix) error {
	p, err := s.planFor(ctx, pool, engine, prefix)
	if err != nil {
		return wrapApplyError(err)
	}

	err = p.applyWithRetries(ctx, pool)
	if err == nil || errors.Is(err, errs.ErrInvalid) {
		return err
	}
	if isRejection(err) {
		p.applyEarlierMigrations(ctx, pool)
	}
	return wrapApplyError(err)
}

func wrapApplyError(err error) error { return fmt.Errorf("dblock: creating tables: %w", err) }

// isRejection reports whether err is a refusal that another attempt would meet too.
func isRejection(err error) bool { return err != nil && sqldb.KindOf(err) == sqldb.Rejected }

// planFor returns the set's plan for one database. On Postgres it first asks which schema is to have the tables.
func (s Set) planFor(ctx context.Context, pool *sql.DB, engine sqldb.Engine, prefix sqldb.Prefix) (*plan, error) {
	if engine == sqldb.Postgres {
		var err error
		prefix, err = prefix.WithMigrationSchema(ctx, pool, s.schemaMarkers()...)
		if err != nil {
			return nil, err
		}
	}
	return newPlan(s, engine, prefix)
}

// applyEarlierMigrations applies as many of the first migrations as the database accepts, after it has refused the whole plan.
// The rollback that followed the refusal may have undone the migrations before the refused one.
//
// It shortens the plan as it goes. It reports no error, since the caller reports the first refusal.
func (p *plan) applyEarlierMigrations(ctx context.Context, pool *sql.DB) {
	for ctx.Err() == nil && len(p.migrations) > 1 {
		p.migrations = p.migrations[:len(p.migrations)-1]
		if err := p.applyWithRetries(ctx, pool); !isRejection(err) {
			return
		}
	}
}

// maxBlockedAttempts is how often a migration waits for a table that a transaction has open.
// The number is small, because each wait holds up the table's other users.
const maxBlockedAttempts = 3

// applyWithRetries applies the plan. It waits for other migrators until ctx ends, and for other transactions only a few times.
func (p *plan) applyWithRetries(ctx context.Context, pool *sql.DB) error {
	blockedAttempts := 0
	return sqldb.Retry(ctx, func() error {
		err := p.applyOnce(ctx, pool)
		if errors.Is(err, errLockHeld) {
			return err // this error has its kind already
		}
		if refusal, ok := errors.AsType[secondSetError](err); ok {
			return errs.Invalid("%s: %s", refusal, sqldb.SecondSetCure)
		}

		_, failedInMigration := errors.AsType[*goose.PartialError](err)
		err = p.engine.Classify(err)
		if failedInMigration && sqldb.KindOf(err) == sqldb.Busy {
			blockedAttempts++
			if blockedAttempts == maxBlockedAttempts {
				return sqldb.WithKind(sqldb.Rejected, fmt.Errorf("an open transaction is in the way: %w", err))
			}
		}
		return err
	})
}

// applyOnce makes one attempt to take the migration lock, and to apply the migrations that are missing.
func (p *plan) applyOnce(ctx context.Context, pool *sql.DB) error {
	statements := engineStatements[p.engine]
	standardStore, err := database.NewStore(statements.gooseDialect, p.render(p.set.versionTablePlaceholder()))
	if err != nil {
		return err
	}
	lock := &migrationLock{plan: p, statements: statements}

	// A Provider remembers a failure, so each attempt has its own. It is never closed, because that would close the pool.
	provider, err := goose.NewProvider(goose.DialectCustom, pool, p.gooseFiles(),
		goose.WithStore(&gooseStore{Store: standardStore, lock: lock}),
		goose.WithSessionLocker(lock),
		goose.WithDisableGlobalRegistry(true),
		goose.WithLogger(goose.NopLogger()),
	)
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// gooseFiles returns the plan's migrations as files in memory. Each tells goose to begin no transaction,
// because the migration lock is a transaction already wherever DDL can be in one.
func (p *plan) gooseFiles() fstest.MapFS {
	files := fstest.MapFS{}
	for i, migration := range p.migrations {
		name := fmt.Sprintf("%d_step.sql", i+1)
		files[name] = &fstest.MapFile{Data: []byte("-- +goose NO TRANSACTION\n" + migration)}
	}
	return files
}
