//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"testing"

	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/undo"
)

func TestSettlingUndoRecords(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		app := host.startApplication()
		host.explains(host.run("undo"), 69, "dblock migrate undo")
		host.NoError(host.database.Exec(
			`CREATE TABLE seats (id VARCHAR(9) PRIMARY KEY, guest VARCHAR(20))`, `INSERT INTO seats VALUES ('1', 'nobody'), ('2', 'nobody')`))
		log, err := undo.Open(app.ctx, app.store)
		host.NoError(err)
		seat := undo.Step(log, "seat", func(ctx context.Context, call *saga.Call[int], tx *undo.Tx) error {
			_, err := tx.Update(ctx, "seats", undo.SQL("guest = ?", "ada\x1b[2J"), undo.SQL("id = ?", call.ID))
			return err
		})
		pay := saga.Step[int]{Name: "pay", Await: true, Do: func(context.Context, *saga.Call[int]) error { return nil }}
		trips, err := saga.Open(app.ctx, app.store, "trip", []saga.Step[int]{seat, pay})
		host.NoError(err)
		app.commit(func(tx *sql.Tx) error {
			return errors.Join(trips.Start(app.ctx, tx, "1", 0), trips.Start(app.ctx, tx, "2", 0))
		})
		for _, id := range []string{"1", "2"} {
			app.workUntil(trips.Work, "next: waiting", "sagas", "show", "trip", id)
		}
		host.prints("[]\n", "undo", "--conflicts", "--json")

		host.NoError(host.database.Exec(`UPDATE seats SET guest = 'grace'`))
		for id, verb := range map[string]string{"1": "restore", "2": "abandon"} {
			host.succeeds("sagas", "abort", "trip", id)
			app.workUntil(trips.Work, "next: stuck", "sagas", "show", "trip", id)
			host.Regexp(`seats": somebody else has changed the columns \["guest"\]`, host.stdout("sagas", "show", "trip", id))
			host.awaitOutput("somebody else", "undo", "--conflicts")
			record := regexp.MustCompile(`\n(\w{24}) +` + id + ` +seat .*somebody else`).FindStringSubmatch(host.stdout("undo"))[1]
			host.Regexp(`update \S*seats \(id = `+id+`\) +somebody else.*\n  guest +nobody +ada\\x1b\[2J +grace`, host.stdout("undo", "show", record))
			host.Contains(host.stdout("undo", "show", record, "--json"), `{"column":"guest","before":"nobody","after":"ada\u001b[2J","now":"grace"}`)

			host.succeeds("undo", verb, record)
			host.explains(host.run("undo", verb, record), 1, "no undo record")
			host.succeeds("sagas", "retry", "trip", id)
			app.workUntil(trips.Work, "rolled back", "sagas", "show", "trip", id)
		}

		var guests int
		const count = `SELECT COUNT(*) FROM seats WHERE (id = '1' AND guest = 'nobody') OR (id = '2' AND guest = 'grace')`
		host.NoError(host.database.Open(host.t).QueryRowContext(app.ctx, count).Scan(&guests))
		host.Equal(2, guests)
		host.Contains(host.stdout("doctor"), "undo:")
	})
}
