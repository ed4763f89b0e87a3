// Package testdb gives tests real databases. By default that is SQLite alone. For each other engine that the
// environment asks for, the package starts a throwaway server on loopback.
//
//	DBLOCK_TEST_ENGINES       "all", or a list such as "sqlite,postgres"; by default "sqlite"
//	DBLOCK_TEST_SLOW          if set, the tests that call Slow run too
//	DBLOCK_TEST_POSTGRES_URL  a server to use rather than start; also _MYSQL_ and _MARIADB_
//	DBLOCK_TEST_REQUIRE       if set, a program that is not installed is a failure rather than a skip
//	DBLOCK_TEST_OLDEST        if set, Postgres and MySQL are the oldest versions that dblock supports
//	DBLOCK_SERVERS            where scripts/install-servers put things; by default /opt/dblock
package testdb

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dialect"
)

// shared has the servers that a package's tests share. It maps an Engine to a function that starts its server once.
var shared sync.Map

// StopShared stops the servers that New started. Call it from TestMain.
func StopShared() {
	for _, start := range shared.Range {
		if server, err := start.(func() (*Server, error))(); err == nil {
			server.Close()
		}
	}
}

// A Database is an empty database of a test's own.
type Database struct {
	Engine Engine
	URL    string
}

// New makes a database, on a server that the package's tests share.
func (e Engine) New(t testing.TB) Database {
	t.Helper()
	e.Need(t)
	if e == SQLite {
		return Database{e, "sqlite:" + filepath.Join(t.TempDir(), "test.db")}
	}
	admin := e.givenURL()
	if admin == "" {
		start, _ := shared.LoadOrStore(e, sync.OnceValues(func() (*Server, error) { return Start(e, "") }))
		server, err := start.(func() (*Server, error))()
		require.NoError(t, err)
		admin = server.URL
	}

	root := Database{e, admin}
	name := "dblock_" + strings.ToLower(rand.Text()[:12])
	require.NoError(t, root.Exec("CREATE DATABASE "+name))
	t.Cleanup(func() {
		if e.givenURL() != "" {
			require.NoError(t, root.Exec("DROP DATABASE "+name))
		}
	})
	return root.edit(func(u *url.URL) { u.Path = "/" + name })
}

// Private starts a server that the test may stop or break, and returns its database.
func (e Engine) Private(t testing.TB, args ...string) (*Server, Database) {
	t.Helper()
	e.Need(t)
	server, err := Start(e, "", args...)
	Skip(t, err)
	t.Cleanup(server.Close)
	return server, Database{e, server.URL}
}

func (d Database) parsed() *url.URL {
	u, err := url.Parse(d.URL)
	if err != nil {
		panic("testdb: the server's URL is malformed")
	}
	return u
}

func (d Database) edit(change func(*url.URL)) Database {
	u := d.parsed()
	change(u)
	return Database{d.Engine, u.String()}
}

// With returns the database with one more URL parameter.
func (d Database) With(key, value string) Database {
	separator := "?"
	if strings.Contains(d.URL, "?") {
		separator = "&"
	}
	return Database{d.Engine, d.URL + separator + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")}
}

// WithParameters calls With for each parameter of a list such as "a=1&b=2". The values are not yet escaped.
func (d Database) WithParameters(parameters string) Database {
	for parameter := range strings.SplitSeq(parameters, "&") {
		key, value, _ := strings.Cut(parameter, "=")
		d = d.With(key, value)
	}
	return d
}

// As returns the database as another user.
func (d Database) As(user, password string) Database {
	return d.edit(func(u *url.URL) { u.User = url.UserPassword(user, password) })
}

// Via returns the database at another address.
func (d Database) Via(address string) Database { return d.edit(func(u *url.URL) { u.Host = address }) }

// Address returns the server's host and port.
func (d Database) Address() string { return d.parsed().Host }

// Name returns a server database's name, or a SQLite file's path.
func (d Database) Name() string {
	if path, ok := strings.CutPrefix(d.URL, "sqlite:"); ok {
		path, _, _ = strings.Cut(path, "?")
		return path
	}
	return d.parsed().Path[1:]
}

// DSN returns the arguments for sql.Open, with none of the connect package's settings.
func (d Database) DSN() (driver, dsn string) {
	switch d.Engine {
	case SQLite:
		return "sqlite", "file:" + strings.TrimPrefix(d.URL, "sqlite:")
	case Postgres:
		return "pgx", d.URL
	}
	u := d.parsed()
	password, _ := u.User.Password()
	return "mysql", fmt.Sprintf("%s:%s@tcp(%s)%s?%s", u.User.Username(), password, u.Host, u.Path, u.RawQuery)
}

// Open returns a new pool from the connect package.
func (d Database) Open(t testing.TB) *sql.DB {
	t.Helper()
	db, err := connect.Open(context.Background(), d.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Exec runs statements on a connection of their own.
func (d Database) Exec(statements ...string) error {
	db, err := connect.Open(context.Background(), d.URL)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := db.ExecContext(context.Background(), statement); err != nil {
			return errors.Join(fmt.Errorf("%.80s: %w", statement, err), db.Close())
		}
	}
	return db.Close()
}

// Script runs a file of statements.
func (d Database) Script(script string) error {
	if d.Engine.Dialect() == dialect.MySQL {
		d = d.With("multiStatements", "true")
	}
	return d.Exec(script)
}

// home returns the folder in which scripts/install-servers puts things.
func home() string { return cmp.Or(os.Getenv("DBLOCK_SERVERS"), "/opt/dblock") }
