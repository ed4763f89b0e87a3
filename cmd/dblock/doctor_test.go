//go:build linux

package main_test

import (
	"os"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestDoctorOnEveryEngine(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		host.NoError(host.database.Exec()) // On SQLite this creates the file.
		empty := host.run("doctor")
		host.Equal(0, empty.code, empty)
		host.Regexp(`migrations: +0 of \d+\nwarning: .*missing.*\n +cure: +run 'dblock migrate'\n$`, empty.stdout)
		host.Empty(host.database.Tables(host.t))

		host.succeeds("migrate")
		healthy := `(?i)^engine: +` + string(host.database.Engine) + `\w* \d.*\n` +
			`schema: +` + defaultSchema(host.database) + `\n` +
			`migrations: +[1-9].*\n` +
			`warnings: +none\n$`
		host.Regexp(healthy, host.stdout("doctor"))

		database, setting := withUnsafeSetting(host.database)
		misconfigured := host.withEnv("DBLOCK_URL=" + database.URL)
		unsafe := misconfigured.run("doctor")
		host.Equal(1, unsafe.code, unsafe)
		host.Regexp(`UNSAFE: .*`+setting+`.*\n +cure: +\w`, unsafe.stdout)
		host.Contains(misconfigured.stdout("doctor", "--json"), `"safe":false`)
	})
}

func defaultSchema(database testdb.Database) string {
	switch database.Engine {
	case testdb.SQLite:
		return "main"
	case testdb.Postgres:
		return "public"
	default:
		return database.Name()
	}
}

// withUnsafeSetting returns an address under which a commit can be lost, and the name of the setting that is the cause.
func withUnsafeSetting(database testdb.Database) (testdb.Database, string) {
	switch database.Engine {
	case testdb.SQLite:
		return database.With("_pragma", "synchronous(OFF)"), "synchronous"
	case testdb.Postgres:
		return database.With("synchronous_commit", "off"), "synchronous_commit"
	default:
		return database.With("autocommit", "0"), "autocommit"
	}
}

func TestOnTheFirstSchemaWithNoRightToUpgradeIt(t *testing.T) {
	host := newHost(t, testdb.Postgres)
	script, err := os.ReadFile("../../testdata/v1/postgres.sql")
	host.NoError(err)
	host.NoError(host.database.Script(string(script)))
	_, host.database = host.database.WithoutDDL(t)

	host.explains(host.run("run", "--once", "* * * * *", "other", "echo", "ran"), 69, "dblock migrate")
	host.Regexp(`migrations: +1 of \d+\nwarning: .*out of date\n +cure: +run 'dblock migrate'`, host.stdout("doctor"))
	host.explains(host.run("migrate"), 69, "permission denied")
}

func TestNoCommandMakesASecondSetOfTables(t *testing.T) {
	host := newHost(t, testdb.Postgres)
	host.NoError(host.database.Exec(`CREATE SCHEMA theirs`))
	host.succeeds("migrate", "--prefix", "theirs.dblock_")

	const cure = "name the schema in the table prefix"
	host.explains(host.run("migrate", "all"), 64, cure)
	host.explains(host.run("run", "x", "echo", "ran"), 64, cure)
	diagnosis := host.run("doctor")
	host.Equal(1, diagnosis.code, diagnosis)
	host.Regexp(`UNSAFE: .*theirs.*\n +cure: +`+cure, diagnosis.stdout)
	host.Empty(host.database.Tables(t))
}
