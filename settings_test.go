package dblock_test

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

func TestInMemorySQLite(t *testing.T) {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer db.Close()
	_, err = dblock.New(t.Context(), db)
	require.ErrorIs(t, err, dblock.ErrInvalid)
	require.ErrorContains(t, err, "SetMaxOpenConns(1)")

	db.SetMaxOpenConns(1)
	env := harness.New(t, testdb.SQLite.New(t)) // for its helpers alone
	useEveryTable(env, env.StoreOn(db))
	env.Empty(env.Log())
}

// SQLite is made to answer as another database would.
func TestAnUnsupportedDatabaseIsNamed(t *testing.T) {
	impostor := &sqlite.Driver{}
	require.NoError(t, impostor.RegisterScalarFunction("version", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		return "CockroachDB CCL v24.1", nil
	}))
	require.NoError(t, impostor.RegisterScalarFunction("sqlite_version", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		return nil, errBoom
	}))
	db := sql.OpenDB(connector{impostor, ":memory:"})
	defer db.Close()
	_, err := dblock.New(t.Context(), db)
	require.ErrorIs(t, err, dblock.ErrInvalid)
	require.ErrorContains(t, err, `unsupported database "CockroachDB CCL v24.1"`)
}

// A connector opens connections through a driver that is not registered.
type connector struct {
	driver driver.Driver
	dsn    string
}

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }

func (c connector) Driver() driver.Driver { return c.driver }

func TestLoadSettingsThatLoseCommitsLogOneWarning(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		env.Empty(env.Log())
		database := env.Database
		says := "innodb_flush_log_at_trx_commit is 2"
		switch env.Engine {
		case testdb.SQLite:
			database = database.With("_pragma", "synchronous(OFF)")
			says = "synchronous is below FULL"
		case testdb.Postgres:
			database = database.With("synchronous_commit", "off")
			says = "synchronous_commit is off"
		case testdb.MySQL, testdb.MariaDB:
			_, database = env.Engine.Private(env.T, "--innodb-flush-log-at-trx-commit=2")
		}

		env.StoreOn(database.Open(env.T))
		env.Contains(env.Log(), says)
		env.Equal(1, strings.Count(env.Log(), "\n"))
	})
}

func TestEightProcessesOnOneFileWithNoBusyTimeout(t *testing.T) {
	for _, journal := range []string{"WAL", "DELETE"} {
		t.Run(journal, func(t *testing.T) {
			database := testdb.SQLite.New(t)
			env := harness.New(t, testdb.SQLite.New(t)) // its pool stays away from the file under test
			env.NoError(database.With("_pragma", "journal_mode("+journal+")").Exec())
			file := filepath.Join(t.TempDir(), "count")
			var counters []*harness.Child
			for range 8 {
				counters = append(counters,
					env.PrepareChild(harness.ChildOptions{Database: database, PlainPool: true}, countProgram, file, "10"))
			}
			env.FinishChildren(counters...)
			text, err := os.ReadFile(file)
			env.NoError(err)
			env.Len(text, 80)
		})
	}
}

func TestAFullSQLiteFileIsAnErrorAndNotContention(t *testing.T) {
	db := testdb.SQLite.New(t).Open(t)
	db.SetMaxOpenConns(1)
	store, err := dblock.New(t.Context(), db, dblock.WithLogger(slog.New(slog.DiscardHandler)), dblock.WithDefaultTTL(time.Hour))
	require.NoError(t, err)
	defer store.Close()
	held, err := store.Acquire(t.Context(), "held")
	require.NoError(t, err)

	limit := func(pages string) {
		_, err := db.ExecContext(t.Context(), "PRAGMA max_page_count = "+pages)
		require.NoError(t, err)
	}
	limit("1")
	large := dblock.Note(strings.Repeat("n", 1024))
	_, err = store.Acquire(t.Context(), "x", large)
	require.ErrorContains(t, err, "full")
	limit("100000")
	require.NoError(t, store.Do(t.Context(), "x", doNothing, large))
	require.NoError(t, held.Renew(t.Context()))
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(useLocksRecordsAndRuns)
	})
}

// useLocksRecordsAndRuns uses locks, records and runs through the store A.
func useLocksRecordsAndRuns(env *harness.Env) {
	const name = `jöb\'`
	held := env.MustAcquire(env.A, name)
	env.MustRefuse(env.B, name)
	env.MustRefuse(env.A, name)
	env.NoError(commitGuarded(env, held))
	env.MustAcquire(env.A, "other")
	claims, err := env.A.List(env.Ctx, "")
	env.NoError(err)
	env.Len(claims, 2)
	env.Equal([]string{name, ""}, []string{claims[0].Name, claims[0].Note})
	env.MustRelease(held)

	contend(env, []*dblock.Store{env.A, env.A, env.B}, 9, 2)
	env.NoError(harness.Concurrently(20, func(i int) error {
		return env.A.Do(env.Ctx, fmt.Sprint(i/2), func(ctx context.Context, l *dblock.Lock) error {
			return l.Renew(ctx)
		}, dblock.Limit(2))
	}))
	for i, value := range [][]byte{{}, bytes.Repeat([]byte("\xbf'\\\x00\xff"), 20_000)} {
		_, err := env.A.CompareAndSwap(env.Ctx, fmt.Sprint(i), 0, value)
		env.NoError(err)
		record, err := env.A.Get(env.Ctx, fmt.Sprint(i))
		env.NoError(err)
		env.True(bytes.Equal(value, record.Value))
		env.Equal(string(value), recordValue(env, fmt.Sprint(i)))
		_, err = env.A.CompareAndSwap(env.Ctx, fmt.Sprint(i), record.Version+1, nil)
		env.ErrorIs(err, dblock.ErrConflict)
		env.NoError(env.A.CompareAndDelete(env.Ctx, fmt.Sprint(i), record.Version))
	}

	for _, run := range []string{"1", "2", "3"} {
		expectOnce(env, env.A, run, succeed, true, nil)
		expectOnce(env, env.A, run, fail, false, nil)
	}
	runs, err := env.A.Runs(env.Ctx, "job", 10)
	env.NoError(err)
	env.Len(runs, 3)
	env.Equal([]string{"3", "1"}, []string{runs[0].Run, runs[2].Run})

	for _, want := range []bool{true, false} {
		_, ran, err := env.A.Idempotent(env.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
			return nil, nil
		})
		env.NoError(err)
		env.Equal(want, ran)
	}
	_, err = env.A.Reap(env.Ctx)
	env.NoError(err)
	env.Len(env.Claims(""), 1)

}

func TestASelectLimitDoesNotCutTheLineShort(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		limited := env.Database.WithParameters("sql_select_limit=3")
		contend(env, []*dblock.Store{env.StoreOn(limited.Open(env.T)), env.StoreOn(limited.Open(env.T))}, 30, 2)
	}, testdb.MySQL, testdb.MariaDB)
}

func TestTheReaperWorksUnderMySQLsGuards(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustRelease(env.MustAcquire(env.A, "x"), env.MustAcquire(env.A, "y"))
		ageRows(env, time.Hour)
		env.B = env.StoreOn(env.Database.WithParameters("sql_safe_updates=1&max_join_size=1&sql_select_limit=1").Open(env.T))
		env.Equal(2, env.Reap())
	}, testdb.MySQL, testdb.MariaDB)
}

func TestMigratingLeavesTheSessionAsItWas(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		mode := "ANSI_QUOTES"
		if env.Engine == testdb.MariaDB {
			mode = "EMPTY_STRING_IS_NULL"
		}
		env.DB = env.Database.WithParameters("multiStatements=true&sql_mode='" + mode + "'").Open(env.T)
		env.DB.SetMaxOpenConns(1)
		script, err := migrations.SQL(dialect.MySQL, "printed_")
		env.NoError(err)
		env.Exec(script)
		env.StoreOn(env.DB, dblock.WithTablePrefix("applied_"))
		env.EqualValues(1, env.Number(`SELECT @@sql_mode = ?`, mode))
	}, testdb.MySQL, testdb.MariaDB)
}

func TestSettingsThatCannotWorkAreNamed(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		for _, parameter := range []string{"timestamp=1800000000", "completion_type='CHAIN'"} {
			_, err := dblock.New(env.Ctx, env.Database.WithParameters(parameter).Open(env.T))
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, strings.Split(parameter, "=")[0])
		}
	}, testdb.MySQL, testdb.MariaDB)
}

// dropSchema returns the statement that drops a schema with its tables.
func dropSchema(engine testdb.Engine, schema string) string {
	if engine == testdb.Postgres {
		return `DROP SCHEMA ` + schema + ` CASCADE`
	}
	return `DROP SCHEMA ` + schema
}

// setDefaultSchema changes where bare names lead, on the one connection of a pool.
func setDefaultSchema(env *harness.Env, db *sql.DB, schema string) {
	statement := "USE `" + schema + "`"
	if env.Engine == testdb.Postgres {
		statement = `SET search_path = "` + schema + `"`
	}
	_, err := db.ExecContext(env.Ctx, statement)
	env.NoError(err)
}

// The application switches the pool's one connection to another schema, which has dblock tables too. The store must stay with
// its own.
func TestPointingTheSessionElsewhereMovesNothing(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		elsewhere := env.Database.Name() + "_tenant"
		env.Exec(`CREATE SCHEMA ` + elsewhere)
		defer func() {
			env.Exec(dropSchema(env.Engine, elsewhere))
		}()
		env.Store(dblock.WithTablePrefix(elsewhere + ".dblock_"))
		db := env.Database.Open(env.T)
		db.SetMaxOpenConns(1)
		store := env.StoreOn(db)
		held := env.MustAcquire(store, "x")
		env.MustAcquire(env.B, "theirs")

		setDefaultSchema(env, db, elsewhere)
		env.NoError(held.Renew(env.Ctx))
		env.MustRefuse(store, "theirs")
		contend(env, []*dblock.Store{store, env.B}, 4, 2)
		useEveryTable(env, store)
		env.Zero(env.CountRows(elsewhere + ".dblock_locks"))
	})
}

func TestASchemaWithAnOddNameHoldsTheTables(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		odd := env.Database.Name() + ` ?$$'ö\{now}`
		quoted := storage.Handle(env.Engine.Dialect()).Engine().Quote(odd)
		env.NoError(env.Database.Exec(`CREATE SCHEMA ` + quoted))
		db := env.Database.Open(env.T)
		db.SetMaxOpenConns(1)
		setDefaultSchema(env, db, odd)
		useEveryTable(env, env.StoreOn(db))
		env.Zero(env.CountRows("dblock_locks"))
		env.NoError(env.Database.Exec(dropSchema(env.Engine, quoted)))
	})
}

func TestASchemaThatIsNamedNeedNotBeOnThePath(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		store := env.StoreOn(env.Database.WithParameters("search_path=nowhere").Open(env.T),
			dblock.WithTablePrefix("public.dblock_"))
		contend(env, []*dblock.Store{store, env.B}, 4, 2)
		useEveryTable(env, store)
		env.Empty(env.Log())
	}, testdb.Postgres)
}

func TestASecondSetOfTablesIsWarnedOf(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE SCHEMA mine`)
		env.MustAcquire(env.A, "x")
		env.MustRefuse(env.StoreOn(env.Database.WithParameters("search_path=mine,public").Open(env.T)), "x")
		env.Empty(env.Log(), "the tables that are further along the path are the ones to use")

		env.MustAcquire(env.StoreOn(env.Database.WithParameters("search_path=mine").Open(env.T)), "x")
		env.Regexp(`schema \S*mine\S*, but there is another set of tables in public`, env.Log())
	}, testdb.Postgres)
}

func TestLoadServersThatCanLoseLocksAreWarnedOf(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		_, database := env.Engine.Private(env.T, "--log-bin=log", "--sync-binlog=1", "--binlog-format=STATEMENT", "--read-only")
		env.StoreOn(database.With("sql_log_bin", "0").Open(env.T))
		for _, says := range []string{"read_only is on", "binlog_format is STATEMENT", "sql_log_bin is off"} {
			env.Contains(env.Log(), says)
		}
	}, testdb.MySQL, testdb.MariaDB)
}

func TestJournalsThatCanLoseLocksAreWarnedOf(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.StoreOn(env.Engine.New(env.T).With("_pragma", "journal_mode(DELETE)").With("_pragma", "synchronous(EXTRA)").Open(env.T))
		env.StoreOn(env.Engine.New(env.T).With("_pragma", "journal_mode(DELETE)").Open(env.T)) // the store syncs the folder itself
		env.Empty(env.Log())
		env.StoreOn(env.Engine.New(env.T).With("_pragma", "journal_mode(MEMORY)").Open(env.T))
		env.Contains(env.Log(), "journal_mode is memory")
		env.StoreOn(env.Engine.New(env.T).With("_pragma", "locking_mode(EXCLUSIVE)").With("_pragma", "read_uncommitted(1)").Open(env.T))
		env.Contains(env.Log(), "locking_mode")
		env.Contains(env.Log(), "read_uncommitted")
	}, testdb.SQLite)
}

// SQLite is made to give another version as its own.
func TestBuildsWithTheWALResetBugAreWarnedOf(t *testing.T) {
	for version, affected := range map[string]bool{
		"3.40.1": true,
		"3.44.5": true,
		"3.44.6": false,
		"3.45.0": true,
		"3.50.6": true,
		"3.50.7": false,
		"3.51.2": true,
		"3.51.3": false,
		"3.53.0": false,
	} {
		old := &sqlite.Driver{}
		require.NoError(t, old.RegisterScalarFunction("sqlite_version", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
			return version, nil
		}))
		db := sql.OpenDB(connector{old, "file:" + t.TempDir() + "/test.db?_pragma=journal_mode(WAL)"})
		var log harness.LogBuffer
		store, err := dblock.New(t.Context(), db, dblock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, err)
		require.NoError(t, errors.Join(store.Close(), db.Close()))
		require.Equal(t, affected, strings.Contains(log.String(), "WAL-reset"), version)
	}
}

func TestAHolderNoticesThatItsFileWasReplaced(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		renewed := env.MustAcquire(env.A, "x", dblock.TTL(3*time.Second))
		asked := env.MustAcquire(env.A, "y", dblock.TTL(time.Hour))
		for _, suffix := range []string{"", "-wal", "-shm"} {
			env.NoError(os.Remove(env.Database.Name() + suffix))
		}
		env.ErrorIs(asked.Renew(env.Ctx), dblock.ErrLost)
		env.Store()
		env.ErrorContains(awaitCause(renewed.Context(), env), "deleted or replaced")
		_, err := env.A.Acquire(env.Ctx, "z")
		env.ErrorContains(err, "deleted or replaced")
	}, testdb.SQLite)
}

const (
	logsUnsafe  = "can have two holders"
	logsCaution = "check the database's set-up"
)

// openingLog returns what New logs of a database.
func openingLog(t *testing.T, database testdb.Database) string {
	log := &harness.LogBuffer{}
	store, err := dblock.New(t.Context(), database.Open(t), dblock.WithLogger(slog.New(slog.NewTextHandler(log, nil))),
		dblock.WithReapInterval(0))
	require.NoError(t, err)
	require.NoError(t, store.Close())
	return log.String()
}

func requireUnsafe(t *testing.T, database testdb.Database, finding string) {
	t.Helper()
	require.Regexp(t, logsUnsafe+".*"+finding, openingLog(t, database))
}

// requireRefused opens a store on a plain pool, which has only the settings that its address gives.
func requireRefused(t *testing.T, database testdb.Database, finding, cure string) {
	t.Helper()
	db, err := sql.Open(database.DSN())
	require.NoError(t, err)
	defer db.Close()
	_, err = dblock.New(t.Context(), db)
	require.ErrorIs(t, err, dblock.ErrInvalid)
	require.ErrorContains(t, err, finding)
	require.ErrorContains(t, err, cure)
}

// requireGuards checks that a cluster takes Guard's savepoint, and a transaction from another pool.
func requireGuards(t *testing.T, database testdb.Database) {
	t.Helper()
	env := harness.New(t, database)
	env.Exec(`CREATE TABLE guarded (n INT PRIMARY KEY)`)
	lock, err := env.Store().Acquire(env.Ctx, "x")
	env.NoError(err)
	for n := range 3 {
		tx := env.Begin()
		env.NoError(lock.Guard(env.Ctx, tx))
		_, err := tx.ExecContext(env.Ctx, `INSERT INTO guarded VALUES (?)`, n)
		env.NoError(err)
		env.NoError(tx.Commit())
	}
	env.EqualValues(3, env.Number(`SELECT COUNT(*) FROM guarded`))
	env.NoError(lock.Release(env.Ctx))
}

func requireSetting(t *testing.T, database testdb.Database, name, want string) {
	t.Helper()
	var got string
	require.NoError(t, database.Open(t).QueryRowContext(t.Context(), `SELECT @@`+name).Scan(&got))
	require.Equal(t, want, got)
}

func TestGaleraReadsWaitOrNewRefuses(t *testing.T) {
	database := testdb.LoneGalera(t)
	requireRefused(t, database, "wsrep_sync_wait is 0", "wsrep_sync_wait=7")
	requireRefused(t, database.With("wsrep_sync_wait", "1"), "wsrep_sync_wait is 1", "wsrep_sync_wait=7")
	requireSetting(t, database, "wsrep_sync_wait", "7")
	requireSetting(t, database.With("wsrep_sync_wait", "1"), "wsrep_sync_wait", "1")
	requireGuards(t, database)

	logged := openingLog(t, database)
	require.Regexp(t, logsCaution+".*one writer at a time", logged)
	require.NotContains(t, logged, logsUnsafe)

	synced := database.With("wsrep_sync_wait", "7")
	requireUnsafe(t, synced.With("wsrep_dirty_reads", "ON"), "wsrep_dirty_reads is on")
	requireUnsafe(t, synced.With("wsrep_on", "OFF"), "wsrep_on is off")
	require.NoError(t, database.Exec(`SET GLOBAL wsrep_provider_options = 'pc.ignore_sb=true'`))
	requireUnsafe(t, synced, "pc.ignore_sb = true")
}

func TestGroupReplicationReadsWaitOrNewRefuses(t *testing.T) {
	database := testdb.LoneGroupMember(t)
	at := func(level string) testdb.Database {
		return database.With("group_replication_consistency", "'"+level+"'")
	}
	const cure = "group_replication_consistency=%27BEFORE%27"
	requireRefused(t, database, "is BEFORE_ON_PRIMARY_FAILOVER", cure)
	requireRefused(t, at("EVENTUAL"), "is EVENTUAL", cure)
	requireSetting(t, database, "group_replication_consistency", "BEFORE")
	require.NotContains(t, openingLog(t, database), "group_replication")
	requireGuards(t, database)

	require.NoError(t, database.Exec(`SELECT group_replication_switch_to_multi_primary_mode()`))
	requireUnsafe(t, at("BEFORE"), "group_replication_single_primary_mode is off")
}
