package suite

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"database/sql/driver"

	"modernc.org/sqlite"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

// sessions returns settings that change what a statement means or returns, as a URL's parameters.
func (s *Suite) sessions() []string {
	mysql := []string{
		`sql_select_limit=0`, `sql_select_limit=1&interpolateParams=false`, `sql_safe_updates=1`, `max_join_size=1`,
		`sql_mode=''&sql_auto_is_null=1&sql_notes=0&div_precision_increment=0&auto_increment_increment=7&lc_messages='de_DE'`,
		`sql_mode='ANSI,TRADITIONAL,HIGH_NOT_PRECEDENCE,NO_UNSIGNED_SUBTRACTION,PAD_CHAR_TO_FULL_LENGTH,NO_AUTO_VALUE_ON_ZERO'`,
		`unique_checks=0&foreign_key_checks=0&default_storage_engine='MyISAM'&sql_buffer_result=1&big_tables=1&low_priority_updates=1`,
		`character_set_connection='latin1'&interpolateParams=false`, `charset=gbk&interpolateParams=false`, `character_set_results=NULL&max_sort_length=64`,
		`optimizer_switch='derived_merge=off,materialization=off'&columnsWithAlias=true&parseTime=true&multiStatements=true&compress=true`,
	}
	switch s.engine {
	case testdb.MySQL:
		return append(mysql, `sql_require_primary_key=1&windowing_use_high_precision=0&sql_mode='TIME_TRUNCATE_FRACTIONAL'`)
	case testdb.MariaDB:
		return append(mysql, `sql_mode='EMPTY_STRING_IS_NULL,STRICT_ALL_TABLES'`, `sql_mode='ORACLE'`, `sql_mode='MSSQL,TIME_ROUND_FRACTIONAL'&old_mode=''`)
	case testdb.Postgres:
		return []string{
			`bytea_output=escape&default_query_exec_mode=exec`, `bytea_output=escape&default_query_exec_mode=simple_protocol`,
			`standard_conforming_strings=off&backslash_quote=off&array_nulls=off&transform_null_equals=on&default_query_exec_mode=describe_exec`,
			`client_encoding=LATIN1&DateStyle=German&extra_float_digits=-15&quote_all_identifiers=on&default_query_exec_mode=cache_describe`,
			`plan_cache_mode=force_generic_plan&enable_indexscan=off&enable_nestloop=off&join_collapse_limit=1&from_collapse_limit=1&jit=off`,
			`session_replication_role=replica&row_security=off&check_function_bodies=off&lock_timeout=1&parallel_setup_cost=0&min_parallel_table_scan_size=0`,
		}
	}
	return []string{
		`_pragma=count_changes(1)`, `_pragma=reverse_unordered_selects(1)&_pragma=automatic_index(0)&_pragma=case_sensitive_like(1)&_pragma=full_column_names(1)`,
		`_pragma=trusted_schema(0)&_pragma=foreign_keys(1)&_pragma=recursive_triggers(1)&_txlock=deferred&_pragma=busy_timeout(60000)`,
	}
}

// with returns the test's database with more parameters.
func (s *Suite) with(parameters string) testdb.Database {
	d := s.database
	for parameter := range strings.SplitSeq(parameters, "&") {
		key, value, _ := strings.Cut(parameter, "=")
		d = d.With(key, value)
	}
	return d
}

func (s *Suite) TestLoadSessionsThatAreSetAnyWay() {
	for i, parameters := range s.sessions() {
		s.T().Run(url.PathEscape(parameters), func(t *testing.T) {
			sub := &Suite{engine: s.engine, database: s.database, ctx: s.ctx, log: &logBuffer{}, Assertions: require.New(t)}
			sub.SetT(t)
			sub.underSession(s.with(parameters), dblock.WithTablePrefix(fmt.Sprint("set", i, "_")))
		})
	}
}

// underSession is a core of the suite. The store a makes the tables and has the settings, and b has none.
func (s *Suite) underSession(d testdb.Database, prefix dblock.Option) {
	s.db = d.Open(s.T())
	s.a = s.storeOn(s.db, prefix)
	s.b = s.store(prefix)
	const name = `jöb\'`
	held := s.take(s.a, name)
	s.refused(s.b, name)
	s.refused(s.a, name)
	s.NoError(s.guarded(held))
	s.take(s.a, "other")
	claims, err := s.a.List(s.ctx, "")
	s.NoError(err)
	s.Len(claims, 2)
	s.Equal([]string{name, ""}, []string{claims[0].Name, claims[0].Note})
	s.release(held)

	s.contend([]*dblock.Store{s.a, s.a, s.b}, 9, 2)
	s.NoError(together(20, func(i int) error {
		return s.a.Do(s.ctx, fmt.Sprint(i/2), func(ctx context.Context, l *dblock.Lock) error { return l.Renew(ctx) }, dblock.Limit(2))
	}))
	for i, value := range [][]byte{{}, bytes.Repeat([]byte("\xbf'\\\x00\xff"), 20_000)} {
		_, err := s.a.CompareAndSwap(s.ctx, fmt.Sprint(i), 0, value)
		s.NoError(err)
		record, err := s.a.Get(s.ctx, fmt.Sprint(i))
		s.NoError(err)
		s.True(bytes.Equal(value, record.Value))
		s.Equal(string(value), s.value(fmt.Sprint(i)))
		_, err = s.a.CompareAndSwap(s.ctx, fmt.Sprint(i), record.Version+1, nil)
		s.ErrorIs(err, dblock.ErrConflict)
		s.NoError(s.a.CompareAndDelete(s.ctx, fmt.Sprint(i), record.Version))
	}
	for _, run := range []string{"1", "2", "3"} {
		s.once(s.a, run, succeed, true, nil)
		s.once(s.a, run, fail, false, nil)
	}
	runs, err := s.a.Runs(s.ctx, "job", 10)
	s.NoError(err)
	s.Len(runs, 3)
	s.Equal([]string{"3", "1"}, []string{runs[0].Run, runs[2].Run})
	for _, want := range []bool{true, false} {
		_, ran, err := s.a.Idempotent(s.ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) { return nil, nil })
		s.NoError(err)
		s.Equal(want, ran)
	}
	_, err = s.a.Reap(s.ctx)
	s.NoError(err)
	s.Len(s.list(""), 1)
	s.messagesUnderSession()
	s.sagasUnderSession()
}

func (s *Suite) TestASelectLimitDoesNotCutTheLineShort() {
	s.only(dialect.MySQL)
	limited := s.with("sql_select_limit=3")
	s.contend([]*dblock.Store{s.storeOn(limited.Open(s.T())), s.storeOn(limited.Open(s.T()))}, 30, 2)
}

func (s *Suite) TestTheReaperWorksUnderMySQLsGuards() {
	s.only(dialect.MySQL)
	s.release(s.take(s.a, "x"), s.take(s.a, "y"))
	s.age(time.Hour)
	s.b = s.storeOn(s.with("sql_safe_updates=1&max_join_size=1&sql_select_limit=1").Open(s.T()))
	s.Equal(2, s.reap())
}

func (s *Suite) TestMigratingLeavesTheSessionAsItWas() {
	s.only(dialect.MySQL)
	mode := map[testdb.Engine]string{testdb.MySQL: "ANSI_QUOTES", testdb.MariaDB: "EMPTY_STRING_IS_NULL"}[s.engine]
	s.db = s.with("multiStatements=true&sql_mode='" + mode + "'").Open(s.T())
	s.db.SetMaxOpenConns(1)
	script, err := migrations.SQL(dialect.MySQL, "printed_")
	s.NoError(err)
	s.exec(script)
	s.storeOn(s.db, dblock.WithTablePrefix("applied_"))
	s.EqualValues(1, s.number(`SELECT @@sql_mode = ?`, mode))
}

func (s *Suite) TestSettingsThatCannotWorkAreNamed() {
	s.only(dialect.MySQL)
	for _, parameter := range []string{"timestamp=1800000000", "completion_type='CHAIN'"} {
		_, err := dblock.New(s.ctx, s.with(parameter).Open(s.T()))
		s.ErrorIs(err, dblock.ErrInvalid)
		s.ErrorContains(err, strings.Split(parameter, "=")[0])
	}
}

// point changes where bare names lead, on the one connection of a pool.
func (s *Suite) point(db *sql.DB, schema string) {
	statement := "USE `" + schema + "`"
	if s.engine == testdb.Postgres {
		statement = `SET search_path = "` + schema + `"`
	}
	_, err := db.ExecContext(s.ctx, statement)
	s.NoError(err)
}

func (s *Suite) TestPointingTheSessionElsewhereMovesNothing() {
	s.only(dialect.Postgres, dialect.MySQL)
	elsewhere := s.database.Name() + "_tenant"
	s.exec(`CREATE SCHEMA ` + elsewhere)
	defer func() {
		s.exec(`DROP SCHEMA ` + elsewhere + map[testdb.Engine]string{testdb.Postgres: " CASCADE"}[s.engine])
	}()
	s.store(dblock.WithTablePrefix(elsewhere + ".dblock_"))
	db := s.database.Open(s.T())
	db.SetMaxOpenConns(1)
	store := s.storeOn(db)
	held := s.take(store, "x")
	s.take(s.b, "theirs")

	s.point(db, elsewhere)
	s.NoError(held.Renew(s.ctx))
	s.refused(store, "theirs")
	s.contend([]*dblock.Store{store, s.b}, 4, 2)
	s.exercise(store)
	s.Zero(s.rows(elsewhere + ".dblock_locks"))
}

func (s *Suite) TestASchemaWithAnOddNameHoldsTheTables() {
	s.only(dialect.Postgres, dialect.MySQL)
	odd := s.database.Name() + ` ?$$'ö\{now}`
	quoted := storage.Handle(s.engine.Dialect()).Engine().Quote(odd)
	s.NoError(s.database.Exec(`CREATE SCHEMA ` + quoted))
	db := s.database.Open(s.T())
	db.SetMaxOpenConns(1)
	s.point(db, odd)
	s.exercise(s.storeOn(db))
	s.Zero(s.rows("dblock_locks"))
	s.NoError(s.database.Exec(`DROP SCHEMA ` + quoted + map[testdb.Engine]string{testdb.Postgres: " CASCADE"}[s.engine]))
}

func (s *Suite) TestASchemaThatIsNamedNeedNotBeOnThePath() {
	s.only(dialect.Postgres)
	store := s.storeOn(s.with("search_path=nowhere").Open(s.T()), dblock.WithTablePrefix("public.dblock_"))
	s.contend([]*dblock.Store{store, s.b}, 4, 2)
	s.exercise(store)
	s.Empty(s.log.String())
}

func (s *Suite) TestASecondSetOfTablesIsWarnedOf() {
	s.only(dialect.Postgres)
	s.exec(`CREATE SCHEMA mine`)
	s.take(s.a, "x")
	s.refused(s.storeOn(s.with("search_path=mine,public").Open(s.T())), "x")
	s.Empty(s.log.String(), "the tables that are further along the path are the ones to use")

	s.take(s.storeOn(s.with("search_path=mine").Open(s.T())), "x")
	s.Regexp(`schema \S*mine\S*, but there is another set of tables in public`, s.log.String())
}

func (s *Suite) TestLoadServersThatCanLoseLocksAreWarnedOf() {
	s.only(dialect.MySQL)
	_, d := s.engine.Private(s.T(), "--log-bin=log", "--sync-binlog=1", "--binlog-format=STATEMENT", "--read-only")
	s.storeOn(d.With("sql_log_bin", "0").Open(s.T()))
	for _, says := range []string{"read_only is on", "binlog_format is STATEMENT", "sql_log_bin is off"} {
		s.Contains(s.log.String(), says)
	}
}

func (s *Suite) TestJournalsThatCanLoseLocksAreWarnedOf() {
	s.only(dialect.SQLite)
	s.storeOn(s.engine.New(s.T()).With("_pragma", "journal_mode(DELETE)").With("_pragma", "synchronous(EXTRA)").Open(s.T()))
	s.storeOn(s.engine.New(s.T()).With("_pragma", "journal_mode(DELETE)").Open(s.T())) // the store syncs the folder itself
	s.Empty(s.log.String())
	s.storeOn(s.engine.New(s.T()).With("_pragma", "journal_mode(MEMORY)").Open(s.T()))
	s.Contains(s.log.String(), "journal_mode is memory")
	s.storeOn(s.engine.New(s.T()).With("_pragma", "locking_mode(EXCLUSIVE)").With("_pragma", "read_uncommitted(1)").Open(s.T()))
	s.Contains(s.log.String(), "locking_mode")
	s.Contains(s.log.String(), "read_uncommitted")
}

// SQLite is made to give another version as its own.
func TestBuildsWithTheWALResetBugAreWarnedOf(t *testing.T) {
	for version, affected := range map[string]bool{
		"3.40.1": true, "3.44.5": true, "3.44.6": false, "3.45.0": true, "3.50.6": true, "3.50.7": false, "3.51.2": true, "3.51.3": false, "3.53.0": false,
	} {
		old := &sqlite.Driver{}
		require.NoError(t, old.RegisterScalarFunction("sqlite_version", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
			return version, nil
		}))
		db := sql.OpenDB(connector{old, "file:" + t.TempDir() + "/test.db?_pragma=journal_mode(WAL)"})
		var log logBuffer
		store, err := dblock.New(t.Context(), db, dblock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, err)
		require.NoError(t, errors.Join(store.Close(), db.Close()))
		require.Equal(t, affected, strings.Contains(log.String(), "WAL-reset"), version)
	}
}

func (s *Suite) TestAHolderNoticesThatItsFileWasReplaced() {
	s.only(dialect.SQLite)
	renewed, asked := s.take(s.a, "x", dblock.TTL(3*time.Second)), s.take(s.a, "y", dblock.TTL(time.Hour))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		s.NoError(os.Remove(s.database.Name() + suffix))
	}
	s.ErrorIs(asked.Renew(s.ctx), dblock.ErrLost)
	s.store()
	s.ErrorContains(s.ended(renewed.Context()), "deleted or replaced")
	_, err := s.a.Acquire(s.ctx, "z")
	s.ErrorContains(err, "deleted or replaced")
}
