package dblock_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/ratelimit"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

// latestLevel is the number of the newest migration.
const latestLevel = storage.LatestLevel

func TestNewRefusesBadInput(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		_, err := dblock.New(env.Ctx, nil)
		env.ErrorIs(err, dblock.ErrInvalid)
		db, tap := env.TappedPool()
		for _, opt := range []dblock.Option{
			nil,
			dblock.WithDialect(dialect.Dialect{}),
			dblock.WithDefaultTTL(0),
			dblock.WithReapInterval(-1),
			dblock.WithLogger(nil),
			dblock.WithObserver(nil),
			dblock.WithOwner(strings.Repeat("o", 256)),
			dblock.WithTablePrefix(""),
			dblock.WithTablePrefix("a b"),
			dblock.WithTablePrefix("x; DROP"),
			dblock.WithTablePrefix("a.b.c"),
			dblock.WithTablePrefix("9"),
			dblock.WithTablePrefix(strings.Repeat("p", 41)),
		} {
			_, err := dblock.New(env.Ctx, db, opt)
			env.ErrorIs(err, dblock.ErrInvalid)
		}
		env.Zero(tap.Statements.Load())

		if env.Engine.Dialect() == dialect.MySQL {
			_, err = dblock.New(env.Ctx, env.Database.With("autocommit", "0").Open(env.T))
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, "autocommit")
		}
	})
}

func TestPrefixes(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var schema string
		switch env.Engine.Dialect() {
		case dialect.SQLite:
			schema = "main"
		case dialect.Postgres:
			schema = "User"
			env.Exec(`CREATE SCHEMA "User"`)
		case dialect.MySQL:
			schema = env.Database.Name()
		}

		env.MustAcquire(env.A, "x")
		for _, prefix := range []string{"App_", schema + "." + strings.Repeat("p", 40), schema + "."} {
			store := env.Store(dblock.WithTablePrefix(prefix), dblock.WithDialect(env.Engine.Dialect()))
			env.MustAcquire(store, "x")
			env.MustRefuse(env.Store(dblock.WithTablePrefix(prefix), dblock.WithoutMigrations()), "x")
			useEveryTable(env, store)
		}
	})
}

// A store accepts tables that a later release has upgraded, and reports ErrSchema for tables that are too old or missing.
func TestSchemaVersions(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		_, err := dblock.New(env.Ctx, env.DB, dblock.WithTablePrefix("absent_"), dblock.WithoutMigrations())
		env.ErrorIs(err, dblock.ErrSchema)
		env.EqualValues(latestLevel, env.Number(`SELECT MAX(version_id) FROM dblock_migrations`))

		env.Exec(`INSERT INTO dblock_migrations (version_id, is_applied) VALUES (99, true)`)
		env.Exec(`ALTER TABLE dblock_locks ADD COLUMN later BIGINT NOT NULL DEFAULT 0`)
		db, tap := env.TappedPool()
		newer := env.StoreOn(db)
		env.Zero(tap.Writes.Load())
		useEveryTable(env, newer)
		useEveryTable(env, env.A)

		env.Exec(`DELETE FROM dblock_migrations WHERE version_id > 0`)
		_, err = dblock.New(env.Ctx, env.DB, dblock.WithoutMigrations())
		env.ErrorIs(err, dblock.ErrSchema)

		env.Exec(`ALTER TABLE dblock_locks RENAME TO moved`)
		_, err = env.A.Acquire(env.Ctx, "x")
		env.ErrorIs(err, dblock.ErrSchema)
	})
}

func TestARoleWithoutDDLRights(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script, err := migrations.SQL(env.Engine.Dialect(), "")
		env.NoError(err)
		database := env.Engine.New(env.T)
		env.NoError(database.Script(script))
		env.NoError(database.Script(script))
		if !env.OnServer() {
			useEveryTable(env, env.StoreOn(database.Open(env.T), dblock.WithoutMigrations()))
			return
		}
		user, limited := database.WithoutDDL(env.T)
		env.Use(limited)
		useEveryTable(env, env.A)
		env.NoError(commitGuarded(env, env.MustAcquire(env.A, "x")))

		env.NoError(database.Exec(`REVOKE INSERT ON dblock_locks FROM ` + user))
		_, err = env.StoreOn(limited.Open(env.T)).Acquire(env.Ctx, "x")
		env.ErrorContains(err, "denied")
	})
}

var registerGlobalMigration = sync.OnceFunc(func() {
	goose.AddNamedMigrationNoTxContext("00002_app.go", func(ctx context.Context, db *sql.DB) error {
		_, err := db.ExecContext(ctx, `CREATE TABLE from_go (n INTEGER)`)
		return err
	}, nil)
})

func TestAnApplicationsOwnGooseIsUntouched(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		registerGlobalMigration()
		env.Store(dblock.WithTablePrefix("again_"))
		gooseDialects := map[dialect.Dialect]goose.Dialect{
			dialect.SQLite:   goose.DialectSQLite3,
			dialect.Postgres: goose.DialectPostgres,
			dialect.MySQL:    goose.DialectMySQL,
		}

		files := fstest.MapFS{"00001_app.sql": {Data: []byte("-- +goose Up\nCREATE TABLE from_sql (n INTEGER);")}}
		app, err := goose.NewProvider(gooseDialects[env.Engine.Dialect()], env.DB, files)
		env.NoError(err)
		applied, err := app.Up(env.Ctx)
		env.NoError(err)
		env.Len(applied, 2)
		env.Store(dblock.WithTablePrefix("third_"))
		env.Equal(3, env.CountRows("goose_db_version"))
	})
}

// Each round stops the migration one write later than the last did, until a migration runs to its end.
func TestLoadAMigrationCutShortAtAnyPointIsFinishedByTheNext(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		for cut := int64(1); ; cut++ {
			prefix := dblock.WithTablePrefix(fmt.Sprintf("cut%d_", cut))
			db, tap := env.TappedPool()
			var writes atomic.Int64
			ctx, kill := context.WithCancel(env.Ctx)
			tap.Intercept(func(statement faults.Statement) error {
				if (strings.Contains(statement.SQL, "CREATE") || strings.Contains(statement.SQL, "INSERT")) && writes.Add(1) >= cut {
					kill()
					return faults.ErrCut
				}
				return statement.Run()
			})

			store, err := dblock.New(ctx, db, prefix)
			kill()
			if err == nil {
				env.NoError(store.Close())
				env.Greater(cut, int64(7))
				return
			}
			env.NoError(db.Close())
			useEveryTable(env, env.StoreOn(env.DB, prefix))
		}
	})
}

// Every later schema must pass this test with the fixtures as they are.
func TestStoredDataOfVersion1Opens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture(".", "v1"))

		const fence = 1_790_000_000_000_000
		since := time.UnixMicro(fence).UTC()
		far := time.UnixMicro(7_000_000_000_000_000).UTC()
		claim := func(name string, n int64, waiting bool, weight, limit int) dblock.Claim {
			return dblock.Claim{
				Name:    name,
				Owner:   "höst:1",
				Note:    "note",
				Fence:   fence + n,
				Waiting: waiting,
				Shared:  limit == 0,
				Weight:  weight,
				Limit:   limit,
				Since:   since,
				Expires: far,
			}
		}
		env.Equal([]dblock.Claim{claim("lingering", 0, false, 1, 1)}, env.Claims("lingering"))
		env.Equal([]dblock.Claim{claim("held", 0, false, 1, 1)}, env.Claims("held"))
		env.Equal([]dblock.Claim{
			claim("line", 1, false, 1, 0),
			claim("line", 2, false, 2, 5),
			claim("line", 3, true, 1, 1),
			claim("line", 4, true, 1, 1),
		}, env.Claims("line"))
		env.MustRefuse(env.A, "line", dblock.Shared())
		env.Greater(env.MustAcquire(env.A, "released").Fence(), far.UnixMicro())

		resumed, err := env.A.Resume(env.Ctx, "held", "token")
		env.NoError(err)
		env.ErrorIs(commitGuarded(env, resumed), dblock.ErrLost, "a higher fence has guarded")

		record, err := env.A.Get(env.Ctx, "kept")
		env.NoError(err)
		env.Equal(dblock.Record{Key: "kept", Value: []byte{0, 0xff}, Version: fence}, record)
		requireAbsent(env, "deleted")
		env.Greater(mustSwap(env, "deleted", 0, "new"), far.UnixMicro())

		var runs []string
		for _, run := range runsOf(env, "job") {
			runs = append(runs,
				fmt.Sprintf("%s %s %s %d %q %q", run.Run, run.State, run.Owner, run.Attempts, run.Error, run.Result))
		}
		env.Equal([]string{
			`5 failed höst:1 2 "boom" ""`, `4 succeeded höst:1 2 "" "result"`, `3 retrying höst:1 2 "boom" ""`,
			`2026-09-21T14:13:20Z interrupted höst:1 2 "" ""`,
			`1 interrupted höst:1 2 "its runner died or lost the lock" ""`, // it is stored as running, and nobody has its lock
		}, runs)

		expectOnce(env, env.A, "4", fail, false, nil)
		expectOnce(env, env.A, "1", fail, false, dblock.ErrRunFailed) // it was at most once
		ticks := make(chan time.Time, 1)
		startScheduler(env, env.A, "@yearly", ticksTo(ticks))
		env.Equal(since, harness.Await(env, ticks))
		env.EqualValues(fence, env.Number(`SELECT horizon FROM dblock_jobs`))

		response, ran, err := env.A.Idempotent(env.Ctx, "key", []byte("request"), func(context.Context, *dblock.Attempt) ([]byte, error) {
			return nil, errBoom
		})
		env.NoError(err)
		env.False(ran)
		env.Equal("response", string(response))
	})
}

// Processes start too far apart to meet in the version table at all often.
func TestLoadMigratorsThatRaceAllSucceed(t *testing.T) {
	// SQLite has one writer.
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		for round := range 15 {
			prefix := fmt.Sprint("round", round, "_")
			env.NoError(harness.Concurrently(16, func(int) error {
				return migrations.Apply(env.Ctx, env.DB, env.Engine.Dialect(), prefix)
			}))
		}
	}, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

// useFormat1 moves the test to a database of format version 1, on which no store is open.
func useFormat1(env *harness.Env) {
	env.Database = env.Fixture(".", "v1")
	env.DB = env.Database.Open(env.T)
	env.Exec(`DELETE FROM dblock_locks`)
}

// useFormat2 moves the test to a database of format version 2, with a store that does not upgrade it.
func useFormat2(env *harness.Env) *dblock.Store {
	useFormat1(env)
	script, err := os.ReadFile("migrations/" + env.Engine.Dialect().String() + "/00002_schedules.sql")
	env.NoError(err)
	env.NoError(env.Database.Script(regexp.MustCompile(`\{(\w+)\}`).ReplaceAllString(string(script), "dblock_$1")))
	env.Exec(`INSERT INTO dblock_migrations (version_id, is_applied) VALUES (2, true)`)
	return env.Store(dblock.WithoutMigrations())
}

func TestMissingTablesAreErrSchemaWithTheCure(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		useFormat1(env)
		_, err := dblock.New(env.Ctx, env.DB, dblock.WithoutMigrations())
		env.ErrorIs(err, dblock.ErrSchema)
		env.ErrorContains(err, `run "dblock migrate"`)

		if env.OnServer() {
			_, limited := env.Database.WithoutDDL(env.T)
			_, err = dblock.New(env.Ctx, limited.Open(env.T))
			env.ErrorIs(err, dblock.ErrSchema)
			env.ErrorContains(err, `run "dblock migrate"`)
		}
		env.Equal(1, schemaLevel(env))

		env.NoError(migrations.Apply(env.Ctx, env.DB, env.Engine.Dialect(), ""))
		useEveryTable(env, env.Store(dblock.WithoutMigrations()))
	})
}

func TestASchedulerDoesNotRunWithoutItsTables(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`ALTER TABLE dblock_pauses RENAME TO moved`)
		env.ErrorIs(env.A.Schedule(env.Ctx, "job", "@every 1s", succeed), dblock.ErrSchema)
		env.Zero(env.CountRows("dblock_runs"))
	})
}

func schemaLevel(env *harness.Env) int {
	return int(env.Number(`SELECT MAX(version_id) FROM dblock_migrations`))
}

// Indexing a large table blocks writers. The migration must wait while some node holds a lease that is too short to outlast
// that.
func TestLoadAnIndexThatCouldCostLocksIsPutOff(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		old := useFormat2(env)
		env.Exec(env.Engine.InsertRuns("dblock_", "", 5))
		env.MustAcquire(old, "short")
		env.Exec(`UPDATE dblock_locks SET ttl = 500000`) // a real lease of this length would not outlast a busy machine

		store := env.Store()
		env.Equal(2, schemaLevel(env))
		env.Logged("could cost running nodes their locks")
		useEveryTable(env, store)
		env.ErrorContains(migrations.Apply(env.Ctx, env.DB, env.Engine.Dialect(), ""), "Upgrading large tables")

		env.Exec(`UPDATE dblock_locks SET ttl = 30000000`)
		env.Store()
		env.Equal(latestLevel, schemaLevel(env))
	}, testdb.SQLite, testdb.Postgres)
}

func TestAnOpenTransactionPutsAnIndexOff(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		old := useFormat2(env)
		held := env.MustAcquire(old, "x", dblock.TTL(10*time.Second))
		tx := env.Begin()
		_, err := tx.ExecContext(env.Ctx, `UPDATE dblock_runs SET attempts = 3`)
		env.NoError(err)
		env.Store()
		env.Equal(2, schemaLevel(env))
		env.Logged("an open transaction is in the way")

		env.NoError(tx.Commit())
		env.Store()
		env.Equal(latestLevel, schemaLevel(env))
		env.MustRelease(held)
	})
}

// openers open each opt-in package.
var openers = map[string]func(context.Context, *dblock.Store) error{
	"outbox": func(ctx context.Context, store *dblock.Store) error {
		_, err := outbox.Open(ctx, store)
		return err
	},
	"barrier": func(ctx context.Context, store *dblock.Store) error {
		_, err := barrier.Open(ctx, store)
		return err
	},
	"webhook": func(ctx context.Context, store *dblock.Store) error {
		_, err := webhook.Open(ctx, store)
		return err
	},
	"saga": func(ctx context.Context, store *dblock.Store) error {
		_, err := saga.Inspect(ctx, store)
		return err
	},
	"sagahttp": func(ctx context.Context, store *dblock.Store) error {
		echo := func(_ context.Context, _ *sql.Tx, in int) (int, error) { return in, nil }
		_, err := sagahttp.Handler(ctx, store, "echo", sagahttp.Participant[int, int]{Do: echo}, sagahttp.TrustCallers())
		return err
	},
	"undo": func(ctx context.Context, store *dblock.Store) error {
		_, err := undo.Open(ctx, store)
		return err
	},
	"ratelimit": func(ctx context.Context, store *dblock.Store) error {
		_, err := ratelimit.Open(ctx, store)
		return err
	},
	"xa": func(ctx context.Context, store *dblock.Store) error {
		databases := map[string]*sql.DB{"own": nil}
		if store != nil {
			databases["own"] = host.Of(store).DB().Pool()
		}
		_, err := xa.Open(ctx, store, databases)
		return err
	},
}

func TestEachPackageHasTablesOfItsOwn(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		strict := env.Store(dblock.WithoutMigrations())
		prefix := strings.Repeat("p", 40)
		long := env.Stores(3, dblock.WithTablePrefix(prefix))
		for name, open := range openers {
			env.NotRegexp("_"+name+`(s?\b|_)`, strings.Join(env.Database.Tables(env.T), " "))
			env.ErrorIs(open(env.Ctx, strict), dblock.ErrSchema)
			env.ErrorIs(open(env.Ctx, nil), dblock.ErrInvalid)
			env.NoError(open(env.Ctx, env.A))
			env.NoError(open(env.Ctx, strict))
			env.NoError(harness.Concurrently(len(long), func(i int) error { return open(env.Ctx, long[i]) }))
			env.Contains(env.Database.Tables(env.T), prefix+name+"_migrations")
		}
	})
}

// Every later schema must pass these tests with the fixtures as they are.

func TestStoredDataOfVersion3Opens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture(".", "v3"))
		job := onlyJob(env)
		env.Equal("CRON_TZ=Europe/Berlin 30 2 * * *", job.Spec)
		env.Equal(harness.FixtureTime.Add(time.Second), job.Seen)
		env.True(job.Paused)
		env.NoError(env.A.ResumeJob(env.Ctx, "job"))
		env.False(onlyJob(env).Paused)
		useEveryTable(env, env.A)
	})
}
