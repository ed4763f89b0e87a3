package migrate

import (
	"context"

	"github.com/pressly/goose/v3/database"
)

// A gooseStore is the version table as goose sees it. It answers from what the
// migration lock has read, so that goose never touches the table outside the lock.
type gooseStore struct {
	// Store is goose's own implementation, for the methods that are not overridden here.
	database.Store
	lock *migrationLock
}

// TableExists always reports true, so that goose leaves the making of the table to the lock.
func (*gooseStore) TableExists(context.Context, database.DBTxConn) (bool, error) { return true, nil }

// ListMigrations lists the applied versions, newest first. Until the lock is held it lists
// only version 0. goose therefore always finds work to do, and always waits for the lock.
func (s *gooseStore) ListMigrations(context.Context, database.DBTxConn) ([]*database.ListMigrationsResult, error) {
	var applied []*database.ListMigrationsResult
	for version := s.lock.appliedVersion; version >= 0; version-- {
		applied = append(applied, &database.ListMigrationsResult{Version: version, IsApplied: true})
	}
	return applied, nil
}

// Insert records a migration that goose has just applied.
func (s *gooseStore) Insert(ctx context.Context, db database.DBTxConn, request database.InsertRequest) error {
	if _, err := db.ExecContext(ctx, s.lock.plan.recordVersion(int(request.Version))); err != nil {
		return err
	}
	s.lock.appliedVersion = request.Version
	return nil
}

// GetLatestVersion returns the newest applied version, which goose uses only for its log.
func (s *gooseStore) GetLatestVersion(context.Context, database.DBTxConn) (int64, error) {
	return s.lock.appliedVersion, nil
}
