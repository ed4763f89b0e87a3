package migrate

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	createThings = "CREATE TABLE IF NOT EXISTS {things} (n INTEGER);"
	indexThings  = "CREATE INDEX IF NOT EXISTS by_n ON {things} (n);"
)

// setOf returns a migration set that has the same migrations for every engine.
func setOf(migrations ...string) Set {
	files := fstest.MapFS{}
	for _, engine := range []sqldb.Engine{sqldb.SQLite, sqldb.Postgres, sqldb.MySQL} {
		for i, migration := range migrations {
			name := fmt.Sprintf("%s/%05d_test.sql", engine.Name(), i+1)
			files[name] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + migration + "\n")}
		}
	}
	return Set{Name: "test", Files: files}
}

func mustParsePrefix(t *testing.T, text string) sqldb.Prefix {
	prefix, err := sqldb.ParsePrefix(text)
	require.NoError(t, err)
	return prefix
}

func openSQLite(t *testing.T) *sqldb.DB {
	pool, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })

	db, err := sqldb.Open(t.Context(), pool, sqldb.SQLite, mustParsePrefix(t, "x_"))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

func requireVersion(t *testing.T, set Set, db *sqldb.DB, want int64) {
	t.Helper()
	version, err := set.AppliedVersion(t.Context(), db)
	require.NoError(t, err)
	require.Equal(t, want, version)
}

func TestApplyRunsEachMigrationOnce(t *testing.T) {
	db := openSQLite(t)
	set := setOf("CREATE TABLE {things} (n INTEGER);", indexThings) // the first would fail if it were repeated
	_, err := set.AppliedVersion(t.Context(), db)
	require.ErrorIs(t, err, errs.ErrSchema)

	for range 2 {
		require.NoError(t, set.Apply(t.Context(), db.Pool(), db.Engine, db.Prefix))
		requireVersion(t, set, db, set.LatestVersion(db.Engine))
	}
}

func TestTheMigrationsBeforeARefusedOneAreKept(t *testing.T) {
	db := openSQLite(t)
	set := setOf(createThings, "NONSENSE;", indexThings)

	err := set.Apply(t.Context(), db.Pool(), db.Engine, db.Prefix)
	require.ErrorContains(t, err, "NONSENSE")
	requireVersion(t, set, db, 1)
}

func TestAScriptReachesTheLatestVersion(t *testing.T) {
	db := openSQLite(t)
	set := setOf(createThings, indexThings)
	script, err := set.Script(db.Engine, db.Prefix)
	require.NoError(t, err)
	assert.NotContains(t, script, "goose")

	for range 2 {
		_, err = db.Pool().ExecContext(t.Context(), script)
		require.NoError(t, err)
		requireVersion(t, set, db, 2)
	}
}

func TestAPostgresScriptRefusesASecondSetUnlessThePrefixHasASchema(t *testing.T) {
	for prefix, want := range map[string]bool{"x_": true, "shop.x_": false} {
		script, err := setOf(createThings).Script(sqldb.Postgres, mustParsePrefix(t, prefix))
		require.NoError(t, err)
		assert.Equal(t, want, strings.Contains(script, sqldb.SecondSetCure), prefix)
	}
}

func TestAMySQLScriptRestoresTheConnectionsSettings(t *testing.T) {
	script, err := setOf(createThings).Script(sqldb.MySQL, mustParsePrefix(t, "x_"))
	require.NoError(t, err)

	statements := engineStatements[sqldb.MySQL]
	assert.True(t, strings.HasPrefix(script, statements.changeSettings))
	assert.True(t, strings.HasSuffix(script, statements.restoreSettings+";\n"))
}

func TestMySQLLooksForAnIndexBeforeItCreatesOne(t *testing.T) {
	for _, test := range []struct{ prefix, schema, table string }{
		{prefix: "x_", schema: "DATABASE()", table: "`x_things`"},
		{prefix: "shop.x_", schema: mysqlTextLiteral("shop"), table: "`shop`.`x_things`"},
	} {
		got := emulateCreateIndexIfNotExists(createThings+"\n"+indexThings, mustParsePrefix(t, test.prefix))
		assert.True(t, strings.HasPrefix(got, createThings), "other statements stay as they are")
		assert.NotContains(t, got, "INDEX IF NOT EXISTS")
		assert.Contains(t, got, "table_schema = "+test.schema+" AND table_name = "+mysqlTextLiteral("x_things"))
		assert.Contains(t, got, mysqlTextLiteral("CREATE INDEX by_n ON "+test.table+" (n)"))
	}
}

func TestTheStoresVersionTableComesFirstAmongTheSchemasMarkers(t *testing.T) {
	assert.Equal(t, []string{"migrations"}, Set{}.schemaMarkers())
	assert.Equal(t, []string{"migrations", "outbox_migrations"}, Set{Name: "outbox"}.schemaMarkers())
}
