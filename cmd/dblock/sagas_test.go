//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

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

func TestShowingAndSteeringBranches(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		app := host.startApplication()
		succeed := func(context.Context, *saga.Call[int]) error { return nil }
		bookRoom := func(_ context.Context, call *saga.Call[int]) error {
			if call.Item == "a" || (call.Item == "b" && call.Attempt > 1) {
				return nil
			}
			return errClearsScreen
		}
		trips, err := saga.Open(app.ctx, app.store, "trip", []saga.Step[int]{
			{Name: "travel", Parallel: []saga.Step[int]{
				{Name: "rooms", Do: bookRoom, Backoff: []time.Duration{time.Hour}, ForEach: func(*int) []string { return []string{"a", "b", "c"} }},
				{Name: "flight", Do: succeed},
			}},
			{Name: "car", Do: succeed, If: func(*int) bool { return false }},
			{Name: "remind", Do: succeed, NotBefore: func(*int) time.Time { return time.Date(2099, 6, 15, 12, 0, 0, 0, time.UTC) }},
		})
		host.NoError(err)
		app.commit(func(tx *sql.Tx) error { return trips.Start(app.ctx, tx, "1", 0) })
		app.workUntil(trips.Work, `"item":"c","status":"doing","action":"do","attempts":1`, "sagas", "show", "trip", "1", "--json")

		const tree = `STEP +STATUS +ATTEMPTS +UNTIL +LAST ERROR *\n` +
			`travel +doing .*\n` +
			`├─ rooms +doing .*\n` +
			`│  ├─ a +done +1 .*\n` +
			`│  ├─ b +doing +1 +20.*no\\x1b.*\n` +
			`│  └─ c +doing +1 .*\n` +
			`└─ flight +done +1 .*\n` +
			`car +pending .*\n`
		host.Regexp(tree, host.stdout("sagas", "show", "trip", "1"))

		host.explains(host.run("sagas", "retry", "trip", "1", "rooms", "a"), 1, `no call to retry for "rooms", item "a"`)
		host.Regexp(`do rooms b +retried`, host.stdout("sagas", "retry", "trip", "1", "rooms", "b"))
		host.Regexp(`do rooms c +marked done`, host.stdout("sagas", "done", "trip", "1", "do", "rooms", "c"))
		app.workUntil(trips.Work, "remind wakes at 2099-06-1", "sagas")
		host.Regexp(`\ncar +skipped .*\nremind +sleeping +2099-06-1`, host.stdout("sagas", "show", "trip", "1"))
	})
}
