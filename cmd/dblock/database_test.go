//go:build linux

package main_test

import (
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestWhereTheAddressComesFrom(t *testing.T) {
	host := onSQLite(t)
	withBoth := host.withEnv("DBLOCK_URL=sqlite:b.db", "DATABASE_URL=sqlite:c.db")
	withBoth.succeeds("migrate", "--url", "sqlite:a.db")
	host.Equal([]string{"a.db"}, host.files())

	withBoth.succeeds("migrate")
	host.Equal([]string{"a.db", "b.db"}, host.files())

	host.withEnv("DBLOCK_URL=", "DATABASE_URL=sqlite:c.db").succeeds("migrate")
	host.Equal([]string{"a.db", "b.db", "c.db"}, host.files())

	unsupported := host.withEnv("DBLOCK_URL=", "DATABASE_URL=redis://127.0.0.1")
	host.explains(unsupported.run("list"), 64, "DATABASE_URL")
}

func TestADatabaseInMemoryIsRefused(t *testing.T) {
	host := onSQLite(t)
	for _, url := range []string{
		"sqlite::memory:",
		"sqlite://:memory:",
		"sqlite:file::memory:?cache=shared",
		"sqlite:a?mode=memory",
		"sqlite:a?mode=rwc&mode=memory",
		"sqlite:a?vfs=memdb",
		"sqlite://" + host.dir + "/:memory:",
		":memory:",
		"a.db?mode=memory",
		"file::memory:",
		"file:%3Amemory%3A",
		"file:?mode=memory",
		"file:a?m%6Fde=memory",
		"sqlite3::memory:",
		"jdbc:sqlite::memory:",
		"jdbc:sqlite:file:a?mode=memory",
		"sqlite+pysqlite:///:memory:",
	} {
		host.explains(host.run("run", "--url", url, "x", "--", "touch", "ran"), 64, "in-memory")
		host.explains(host.run("list", "--url", url), 64, "in-memory")
	}
	host.Empty(host.files())
}

func TestLookingMakesNoFile(t *testing.T) {
	host := onSQLite(t)
	urlsOfOneFile := []string{
		"sqlite:a%.db",
		"sqlite:a%.db?mode=rwc",
		"./a%.db",
		host.dir + "/a%.db",
		"file:a%25.db",
		"file://" + host.dir + "/a%25.db?mode=rwc#x",
		"sqlite3:a%.db",
		"jdbc:sqlite:a%.db",
		"sqlite+pysqlite:///a%.db",
	}
	for _, url := range urlsOfOneFile {
		host.explains(host.run("list", "--url", url), 69, "unable to open")
	}
	host.Empty(host.files())

	host.succeeds("migrate", "--url", urlsOfOneFile[0])
	for _, url := range urlsOfOneFile {
		host.prints("[]\n", "list", "--json", "--url", url)
	}
}

func TestAWrongURLShowsNoPassword(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		for explanation, url := range wrongURLs(host) {
			misconfigured := host.withEnv("DBLOCK_URL=" + url)
			got := misconfigured.run("run", "x", "--", "echo", "no")
			host.explains(got, 69, explanation)
			host.NotContains(got.stdout+got.stderr+misconfigured.stdout("run", "--help"), "hunter2")
		}
	})
}

// wrongURLs returns addresses that cannot be opened, by a part of the error that each should give.
func wrongURLs(host testHost) map[string]string {
	if host.database.Engine == testdb.SQLite {
		return map[string]string{"unable to open": "sqlite:" + host.path("no/folder.db")}
	}
	closedPort, err := testdb.FreeAddress()
	host.NoError(err)
	stranger := host.database.As("stranger", "hunter2@/%")
	return map[string]string{"stranger": stranger.URL, "refused": stranger.Via(closedPort).URL}
}

func TestAMisplacedAddressShowsNoPassword(t *testing.T) {
	host := onSQLite(t)
	for _, test := range []struct {
		args        []string
		explanation string
	}{
		{[]string{"migrate", "--url", "host=h", "password=hunter2"}, "unknown package"},
		{[]string{"migrate", "mysql://u:hunter2@h/db"}, "unknown package"},
		{[]string{"doctor", "mysql://u:hunter2@h/db"}, "unknown command"},
		{[]string{"u:hunter2@tcp(h)/db"}, "unknown command"},
	} {
		got := host.run(test.args...)
		host.explains(got, 64, test.explanation)
		host.NotContains(got.stderr, "hunter2")
	}
}

// Only a new process reads SSL_CERT_FILE, which is why this test is not among those of package connect.
func TestMySQLsCertificateIsCheckedAgainstItsHost(t *testing.T) {
	testdb.Slow(t)
	for _, engine := range []testdb.Engine{testdb.MySQL, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			engine.Need(t)
			server := engine.Secured(t)
			byName := server.Via("localhost:"+server.Port).With("tls", "true")
			byNumber := server.With("tls", "true")
			host := newHost(t, testdb.SQLite)

			trusting := host.withEnv("SSL_CERT_FILE=" + server.CA)
			trusting.printsNothing("run", "--url", byName.URL, "x", "--", "true")
			host.explains(trusting.run("list", "--url", byNumber.URL), 69, "certificate for 127.0.0.1")

			trustingAnother := host.withEnv("SSL_CERT_FILE=" + server.OtherCA)
			host.explains(trustingAnother.run("list", "--url", byName.URL), 69, "unknown authority")
		})
	}
}
