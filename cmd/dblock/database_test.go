//go:build linux

package main_test

import (
	"os"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func (h host) files() (names []string) {
	entries, err := os.ReadDir(h.dir)
	h.NoError(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestWhereTheAddressComesFrom(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.env = []string{"DBLOCK_URL=sqlite:b.db", "DATABASE_URL=sqlite:c.db"}
	h.Equal(0, h.run("migrate", "--url", "sqlite:a.db").code)
	h.Equal([]string{"a.db"}, h.files())
	h.Equal(0, h.run("migrate").code)
	h.Equal([]string{"a.db", "b.db"}, h.files())
	h.env[0] = "DBLOCK_URL="
	h.Equal(0, h.run("migrate").code)
	h.Equal([]string{"a.db", "b.db", "c.db"}, h.files())
	h.env[1] = "DATABASE_URL=redis://127.0.0.1"
	h.fails(h.run("list"), 64, "DATABASE_URL")
}

func TestADatabaseInMemoryIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	for _, url := range []string{
		"sqlite::memory:", "sqlite://:memory:", "sqlite:file::memory:?cache=shared", "sqlite:a?mode=memory", "sqlite:a?mode=rwc&mode=memory", "sqlite:a?vfs=memdb",
		"sqlite://" + h.dir + "/:memory:", ":memory:", "a.db?mode=memory", "file::memory:", "file:%3Amemory%3A", "file:?mode=memory", "file:a?m%6Fde=memory",
		"sqlite3::memory:", "jdbc:sqlite::memory:", "jdbc:sqlite:file:a?mode=memory", "sqlite+pysqlite:///:memory:",
	} {
		h.fails(h.run("run", "--url", url, "x", "--", "touch", "ran"), 64, "in-memory")
		h.fails(h.run("list", "--url", url), 64, "in-memory")
	}
	h.Empty(h.files())
}

func TestLookingMakesNoFile(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	urls := []string{
		"sqlite:a%.db", "sqlite:a%.db?mode=rwc", "./a%.db", h.dir + "/a%.db", "file:a%25.db", "file://" + h.dir + "/a%25.db?mode=rwc#x",
		"sqlite3:a%.db", "jdbc:sqlite:a%.db", "sqlite+pysqlite:///a%.db",
	}
	for _, url := range urls {
		h.fails(h.run("list", "--url", url), 69, "unable to open")
	}
	h.Empty(h.files())
	h.Equal(0, h.run("migrate", "--url", urls[0]).code)
	for _, url := range urls {
		h.Equal(result{0, "[]\n", ""}, h.run("list", "--json", "--url", url), url)
	}
}

func TestAMisplacedAddressShowsNoPassword(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	for cause, lines := range map[string][][]string{
		"unknown package": {{"migrate", "--url", "host=h", "password=hunter2"}, {"migrate", "mysql://u:hunter2@h/db"}},
		"unknown command": {{"doctor", "mysql://u:hunter2@h/db"}, {"u:hunter2@tcp(h)/db"}},
	} {
		for _, args := range lines {
			r := h.run(args...)
			h.fails(r, 64, cause)
			h.NotContains(r.stderr, "hunter2")
		}
	}
}

// Only a new process reads SSL_CERT_FILE, which is why this is not among the connect package's tests.
func TestMySQLsCertificateIsCheckedAgainstItsHost(t *testing.T) {
	for _, e := range []testdb.Engine{testdb.MySQL, testdb.MariaDB} {
		t.Run(string(e), func(t *testing.T) {
			e.Need(t)
			s, h := e.Secured(t), newHost(t, testdb.SQLite)
			named := s.Via("localhost:"+s.Port).With("tls", "true")
			h.env = []string{"SSL_CERT_FILE=" + s.CA}
			h.Equal(result{}, h.run("run", "--url", named.URL, "x", "--", "true"))
			h.fails(h.run("list", "--url", s.With("tls", "true").URL), 69, "certificate for 127.0.0.1")
			h.env = []string{"SSL_CERT_FILE=" + s.OtherCA}
			h.fails(h.run("list", "--url", named.URL), 69, "unknown authority")
		})
	}
}
