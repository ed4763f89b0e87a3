// Package admin is what an operator can see and do in a dblock database: one read model of locks, jobs, messages,
// webhooks, sagas and xa, with the actions that mend them. The command line, the dashboard and the gauges use it.
//
// Looking must be harmless. This package therefore starts no worker, creates no table, and recovers nothing
// unless an operator asks for that. It has no SQL of its own, and goes through each package's API.
//
// [Open] gives the locks and the jobs. Each opt-in package is then opened separately, as by [Admin.Messages],
// so that a package whose tables are missing does not hide the others. A program that already has a package
// open wraps it instead, as by [MessagesOf].
package admin

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/migrations"
)

// An Admin is an operator's view of one set of dblock's tables.
type Admin struct {
	store *dblock.Store
}

// Open returns a view of the tables in pool. It gives [dblock.ErrSchema] if the tables of locks are missing.
// Whatever opts say, the view's store runs no migration and no reaper.
func Open(ctx context.Context, pool *sql.DB, opts ...dblock.Option) (*Admin, error) {
	passive := []dblock.Option{dblock.WithoutMigrations(), dblock.WithReapInterval(0)}
	store, err := dblock.New(ctx, pool, slices.Concat(opts, passive)...)
	if err != nil {
		return nil, err
	}
	return &Admin{store: store}, nil
}

// Of returns the view of a store that the application has opened, and will close.
func Of(store *dblock.Store) *Admin { return &Admin{store: store} }

// Store returns the view's store.
func (a *Admin) Store() *dblock.Store { return a.store }

// Now returns this machine's time, moved as far as a test has moved the store's.
func (a *Admin) Now() time.Time { return time.Now().Add(host.Of(a.store).DB().ClockOffset()) }

// Diagnose is the function [Diagnose] for the view's own database.
func (a *Admin) Diagnose(ctx context.Context) (Diagnosis, error) {
	db := host.Of(a.store).DB()
	return Diagnose(ctx, db.Pool(), db.Prefix)
}

// IsRefusal reports whether the database has answered, and has refused, as it does a role that lacks a grant.
func IsRefusal(err error) bool { return sqldb.IsBadSetup(err) }

// Close ends the view, and leaves the pool open.
func (a *Admin) Close() error { return a.store.Close() }

// Pool returns the pool that was given to [Open].
func (a *Admin) Pool() *sql.DB { return host.Of(a.store).DB().Pool() }

// OptInPackages returns the migration set of each opt-in package that has tables of its own.
func OptInPackages() []migrations.Line {
	return []migrations.Line{
		migrations.Outbox, migrations.Barrier, migrations.Webhook, migrations.Saga, migrations.SagaHTTP, migrations.Undo, migrations.XA,
		migrations.RateLimit,
	}
}

// A MissingTablesError says that an opt-in package's tables are missing or out of date. It matches [dblock.ErrSchema].
type MissingTablesError struct {
	// Package is the name that "dblock migrate" takes.
	Package string
	Err     error
}

func (e MissingTablesError) Error() string { return e.Err.Error() }

func (e MissingTablesError) Unwrap() error { return e.Err }

// openError returns the error from opening an opt-in package, and names the package if its tables are the cause.
func openError(set migrations.Line, err error) error {
	if errors.Is(err, dblock.ErrSchema) {
		return MissingTablesError{Package: set.String(), Err: err}
	}
	return err
}

// convert turns a list from a public package into a list of the read model.
func convert[From, To any](items []From, each func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, each(item))
	}
	return converted
}
