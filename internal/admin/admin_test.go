package admin_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

var errBroken = errors.New("broken")

// openAdmin returns an operator's view of the test's database, on a pool of its own.
func openAdmin(env *harness.Env) *admin.Admin {
	env.T.Helper()
	view, err := admin.Open(env.Ctx, env.Database.Open(env.T))
	env.NoError(err)
	env.T.Cleanup(func() { _ = view.Close() })
	return view
}

// workUntil runs one of the application's workers until done returns true.
func workUntil(env *harness.Env, worker func(context.Context) error, what string, done func() bool) {
	env.T.Helper()
	ctx, stop := context.WithCancel(env.Ctx)
	defer stop()
	ended := env.Go(func() error { return worker(ctx) })

	env.Until(what, done)
	stop()
	env.ErrorIs(harness.Await(env, ended), context.Canceled)
}

func TestOpenCreatesNoTable(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		_, err := admin.Open(env.Ctx, env.DB)
		env.ErrorIs(err, dblock.ErrSchema)
		env.Empty(env.Database.Tables(env.T))
	})
}

func TestAPackageWithNoTablesIsNamedAndHidesNoOther(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		view := openAdmin(env)
		tables := env.Database.Tables(env.T)

		failures := map[string]error{}
		_, failures["outbox"] = view.Messages(env.Ctx)
		_, failures["webhook"] = view.Webhooks(env.Ctx)
		_, failures["saga"] = view.Sagas(env.Ctx)
		_, failures["xa"] = view.Branches(env.Ctx, map[string]*sql.DB{"own": view.Pool()})
		for name, err := range failures {
			var missing admin.MissingTablesError
			env.ErrorAs(err, &missing, name)
			env.Equal(name, missing.Package)
			env.ErrorIs(err, dblock.ErrSchema)
		}
		env.Equal(tables, env.Database.Tables(env.T))

		_, err := view.Claims(env.Ctx, "")
		env.NoError(err)

		// The same view finds a package once the application has created its tables.
		_, err = outbox.Open(env.Ctx, store)
		env.NoError(err)
		_, err = view.Messages(env.Ctx)
		env.NoError(err)
	})
}
