//go:build linux

package main_test

import "testing"

func TestTheTablesOfEachPackage(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		// A package gets no tables unless it is named.
		host.succeeds("migrate")
		ownTables := host.database.Tables(host.t)
		host.explains(host.run("outbox"), 69, "dblock migrate outbox")
		host.explains(host.run("migrate", "inbox"), 64, "unknown package")
		host.Equal(ownTables, host.database.Tables(host.t))

		host.succeeds("migrate", "sagas")
		host.Regexp(`\n +saga: +2 of 2\nwarnings: +none`, host.stdout("doctor"))

		// Tables that exist are upgraded even if their package is not named.
		host.NoError(host.database.Exec(`DELETE FROM dblock_saga_migrations WHERE version_id = 2`))
		host.Contains(host.stdout("doctor"), "saga are out of date")
		host.succeeds("migrate")
		host.prints("[]\n", "sagas", "--json")

		// The printed script makes the same tables, and is safe to repeat.
		host.succeeds("migrate", "all")
		scripted := newHost(host.t, host.database.Engine)
		for range 2 {
			script := host.stdout("schema", string(host.database.Engine), "all")
			host.NoError(scripted.database.Script(script))
		}
		host.Equal(host.database.Tables(host.t), scripted.database.Tables(host.t))
		scripted.succeeds("webhooks")
	})
}
