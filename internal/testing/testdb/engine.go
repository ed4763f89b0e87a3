package testdb

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dialect"
)

// An Engine is a database product.
type Engine string

// The engines.
const (
	SQLite   Engine = "sqlite"
	Postgres Engine = "postgres"
	MySQL    Engine = "mysql"
	MariaDB  Engine = "mariadb"
)

// Engines returns the engines that DBLOCK_TEST_ENGINES asks for. The default is SQLite alone.
// It panics on an unknown name, because a misspelt list would otherwise pass by testing nothing.
func Engines() []Engine {
	all := []Engine{SQLite, Postgres, MySQL, MariaDB}
	setting := os.Getenv("DBLOCK_TEST_ENGINES")
	switch setting {
	case "":
		return []Engine{SQLite}
	case "all":
		return all
	}

	names := strings.Split(setting, ",")
	for _, name := range names {
		if !slices.Contains(all, Engine(name)) {
			panic(fmt.Sprintf("testdb: DBLOCK_TEST_ENGINES has %q, which is not one of %v", name, all))
		}
	}
	return slices.DeleteFunc(all, func(e Engine) bool { return !slices.Contains(names, string(e)) })
}

// Slow skips the test unless DBLOCK_TEST_SLOW is set. Soaks, loads, clusters, old server versions
// and any other test of more than about three seconds call it first, so that go test ./... stays quick.
func Slow(t testing.TB) {
	t.Helper()
	if os.Getenv("DBLOCK_TEST_SLOW") == "" {
		t.Skip("this test is slow: set DBLOCK_TEST_SLOW=1 to run it")
	}
}

// Each runs test on every engine that the environment asks for, side by side.
func Each(t *testing.T, test func(*testing.T, Engine)) {
	var wg sync.WaitGroup
	for _, engine := range Engines() {
		wg.Go(func() {
			t.Run(string(engine), func(t *testing.T) {
				engine.Need(t)
				test(t, engine)
			})
		})
	}
	wg.Wait()
}

// Dialect returns the engine's dialect.
func (e Engine) Dialect() dialect.Dialect {
	dialects := map[Engine]dialect.Dialect{
		SQLite:   dialect.SQLite,
		Postgres: dialect.Postgres,
		MySQL:    dialect.MySQL,
		MariaDB:  dialect.MySQL,
	}
	return dialects[e]
}

// Rebind rewrites ? placeholders for the engine.
func (e Engine) Rebind(query string) string { return sqlx.Rebind(sqlx.BindType(string(e)), query) }

// ReadOnly returns the statements that turn a server read-only, or back, with its connections left open.
func (e Engine) ReadOnly(on bool) []string {
	if e == Postgres {
		return []string{fmt.Sprintf("ALTER SYSTEM SET default_transaction_read_only = %t", on), "SELECT pg_reload_conf()"}
	}
	return []string{fmt.Sprintf("SET GLOBAL read_only = %t", on)}
}

// givenURL returns the address of a server that the environment offers, or "" if the tests must start their own.
func (e Engine) givenURL() string {
	return os.Getenv("DBLOCK_TEST_" + strings.ToUpper(string(e)) + "_URL")
}

// Available reports whether the engine is installed, or the environment offers a server.
func (e Engine) Available() bool { return e.checkAvailable() == nil }

func (e Engine) checkAvailable() error {
	if e == SQLite || e.givenURL() != "" {
		return nil
	}
	_, err := e.Program()
	return err
}

// Need skips the test unless the environment asks for the engine, and the engine is available.
func (e Engine) Need(t testing.TB) {
	t.Helper()
	if !slices.Contains(Engines(), e) {
		t.Skipf("%s is not in DBLOCK_TEST_ENGINES", e)
	}
	Skip(t, e.checkAvailable())
}

// Skip skips the test if err says that a program is not installed, unless DBLOCK_TEST_REQUIRE is set. Any other error fails the test.
func Skip(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("DBLOCK_TEST_REQUIRE") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// Announce names the engines that the environment asks for but that are not installed. The go command hides the
// output of a package that passes, so Announce writes to that command's own terminal or pipe if it can.
func Announce() {
	var text string
	for _, engine := range Engines() {
		if err := engine.checkAvailable(); err != nil {
			text += fmt.Sprintf("SKIPPED %s: %v\n", engine, err)
		}
	}

	parentStderr := fmt.Sprintf("/proc/%d/fd/2", os.Getppid())
	if !writeToStream(parentStderr, text) && !writeToStream("/dev/tty", text) {
		fmt.Fprint(os.Stderr, text)
	}
}

// writeToStream writes text if path is a terminal or a pipe, and reports whether it did.
// A regular file is left alone, since its other writer would overwrite the text.
func writeToStream(path, text string) bool {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	defer func() { _ = out.Close() }()

	info, err := out.Stat()
	if err != nil || info.Mode().IsRegular() {
		return false
	}
	_, err = out.WriteString(text)
	return err == nil
}
