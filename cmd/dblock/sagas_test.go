//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/saga"
)

func TestSteeringSagas(t *testing.T) {
	host := onSQLite(t)
	app := host.startApplication()
	succeed := func(context.Context, *saga.Call[int]) error { return nil }
	getStuck := func(context.Context, *saga.Call[int]) error { return dblock.Permanent(errClearsScreen) }
	orders, err := saga.Open(app.ctx, app.store, "order", []saga.Step[int]{
		{Name: "charge", Do: succeed, Undo: getStuck},
		{Name: "ship", Await: true, Do: succeed},
	})
	host.NoError(err)
	app.commit(func(tx *sql.Tx) error {
		return errors.Join(orders.Start(app.ctx, tx, "1", 0), orders.Start(app.ctx, tx, "2", 0))
	})
	for _, id := range []string{"1", "2"} {
		app.workUntil(orders.Work, "next: waiting", "sagas", "show", "order", id)
	}

	// The second saga gets stuck in its compensation, and is then listed first.
	host.succeeds("sagas", "abort", "order", "2")
	app.workUntil(orders.Work, "order", "sagas", "--standing", "stuck")
	host.Regexp(`\norder +2 +stuck +undo charge +1 .*no\\x1b.*\norder +1 +waiting +await ship`, host.stdout("sagas", "order"))

	host.Contains(host.stdout("sagas", "retry", "order", "2", "--json"), `"outcome":"retried"`)
	host.explains(host.run("sagas", "done", "order", "2", "do", "charge"), 1, "next call")
	const timeline = `started.*\n` +
		`.* do charge +succeeded.*\n` +
		`.*rolling back.*\n` +
		`.*undo charge +failed +1 .*\n` +
		`.*retried.*\n` +
		`.*undo charge +marked done`
	host.Regexp(timeline, host.stdout("sagas", "done", "order", "2", "undo", "charge"))
	app.workUntil(orders.Work, `"standing":"aborted"`, "sagas", "--json")

	host.explains(host.run("sagas", "show", "order", "3"), 1, "no saga")
	host.explains(host.run("sagas", "--standing", "late"), 64, "stuck")
}

func TestListingSagasNamesATypoAndTheHolder(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		app := host.startApplication()
		neverFinish := func(ctx context.Context, _ *saga.Call[int]) error {
			<-ctx.Done()
			return ctx.Err()
		}
		orders, err := saga.Open(app.ctx, app.store, "order", []saga.Step[int]{{Name: "charge", Do: neverFinish}})
		host.NoError(err)
		app.commit(func(tx *sql.Tx) error { return orders.Start(app.ctx, tx, "1", 0) })

		host.explains(host.run("sagas", "ordr"), 1, `no saga has the name "ordr": the names in use include ["order"]`)
		host.prints("[]\n", "sagas", "order", "--standing", "stuck", "--json")
		app.workUntil(orders.Work, " since 20", "sagas", "order")
	})
}
