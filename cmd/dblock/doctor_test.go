//go:build linux

package main_test

import (
	"cmp"
	"os"
	"testing"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestDoctorOnEveryEngine(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		h.NoError(h.d.Exec())
		r := h.run("doctor")
		h.Equal(0, r.code, r)
		h.Regexp(`migrations: +0 of \d+\nwarning: .*missing.*\n +cure: +run 'dblock migrate'\n$`, r.stdout)
		h.Empty(h.d.Tables(t))

		h.Equal(0, h.run("migrate").code)
		schema := cmp.Or(map[testdb.Engine]string{testdb.SQLite: "main", testdb.Postgres: "public"}[e], h.d.Name())
		h.Regexp(`(?i)^engine: +`+string(e)+`\w* \d.*\nschema: +`+schema+`\nmigrations: +[1-9].*\nwarnings: +none\n$`, h.run("doctor").stdout)

		setting := map[dialect.Dialect][3]string{
			dialect.SQLite: {"_pragma", "synchronous(OFF)", "synchronous"}, dialect.Postgres: {"synchronous_commit", "off", "synchronous_commit"},
			dialect.MySQL: {"autocommit", "0", "autocommit"},
		}[e.Dialect()]
		h.env = []string{"DBLOCK_URL=" + h.d.With(setting[0], setting[1]).URL}
		r = h.run("doctor")
		h.Equal(1, r.code, r)
		h.Regexp(`UNSAFE: .*`+setting[2]+`.*\n +cure: +\w`, r.stdout)
		h.Contains(h.run("doctor", "--json").stdout, `"safe":false`)
	})
}

func TestOnTheFirstSchemaWithNoRightToUpgradeIt(t *testing.T) {
	h := newHost(t, testdb.Postgres)
	script, err := os.ReadFile("../../testdata/v1/postgres.sql")
	h.NoError(err)
	h.NoError(h.d.Script(string(script)))
	_, h.d = h.d.WithoutDDL(t)
	h.fails(h.run("run", "--once", "* * * * *", "other", "echo", "ran"), 69, "dblock migrate")
	h.Regexp(`migrations: +1 of \d+\nwarning: .*out of date\n +cure: +run 'dblock migrate'`, h.run("doctor").stdout)
	h.fails(h.run("migrate"), 69, "permission denied")
}

func TestNoCommandMakesASecondSetOfTables(t *testing.T) {
	h := newHost(t, testdb.Postgres)
	h.NoError(h.d.Exec(`CREATE SCHEMA theirs`))
	h.Equal(0, h.run("migrate", "--prefix", "theirs.dblock_").code)

	const cure = "name the schema in the table prefix"
	h.fails(h.run("migrate", "all"), 64, cure)
	h.fails(h.run("run", "x", "echo", "ran"), 64, cure)
	r := h.run("doctor")
	h.Equal(1, r.code, r)
	h.Regexp(`UNSAFE: .*theirs.*\n +cure: +`+cure, r.stdout)
	h.Empty(h.d.Tables(t))
}
