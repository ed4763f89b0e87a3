//go:build linux

package soak

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var (
	seed       = flag.Uint64("seed", 1, "the seed of the work and of the faults")
	wantGrants = flag.Int("grants", 1000, "the grants to reach on each engine")
	wantFaults = flag.Int("faults", 40, "the faults to reach on each engine")
	timeLimit  = flag.Duration("limit", 20*time.Minute, "the most time for each engine")
	heavy      = flag.Bool("heavy", false,
		"have TestSoak kill each server dozens of times, and kill and stop workers hundreds of times")
)

func TestMain(m *testing.M) {
	code := m.Run()
	testdb.StopShared()
	os.Exit(code)
}

// targetFromFlags returns how far the command line asks a soak to go.
func targetFromFlags() target {
	return target{grants: *wantGrants, faults: *wantFaults}
}

// fewConnections returns the arguments that give a server so few connections that a fault can use them up.
func fewConnections(engine testdb.Engine) []string {
	if engine.Dialect() == dialect.Postgres {
		return []string{"-N", "80"}
	}
	return []string{"--max-connections=80"}
}

func TestSoak(t *testing.T) {
	testdb.Slow(t)
	program := buildWorker(t)

	for _, engine := range testdb.Engines() {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			s := newSoak(t, program)
			if engine == testdb.SQLite {
				s.useSQLite()
			} else {
				s.useServer(engine.Private(t, fewConnections(engine)...))
			}
			if *heavy {
				s.makeHeavy()
			}
			s.runAndCheck(targetFromFlags())
		})
	}
}

func TestOldestVersions(t *testing.T) {
	testdb.Slow(t)
	program := buildWorker(t)

	for _, engine := range []testdb.Engine{testdb.Postgres, testdb.MySQL} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			engine.Need(t)
			oldest, err := engine.Oldest()
			testdb.Skip(t, err)
			server, err := testdb.Start(engine, oldest, fewConnections(engine)...)
			require.NoError(t, err)
			t.Cleanup(server.Close)

			s := newSoak(t, program)
			s.useServer(server, testdb.Database{Engine: engine, URL: server.URL})
			s.runAndCheck(targetFromFlags())
		})
	}
}

func TestDeployments(t *testing.T) {
	testdb.Slow(t)
	program := buildWorker(t)

	deployments := map[string]func(*testing.T, *soak){
		"PgBouncer in transaction mode":                setUpPgBouncer,
		"the newest Postgres, serializable by default": setUpNewestPostgres,
		"a synchronous standby is promoted":            setUpStandbyPromotion,
	}
	for name, setUp := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testdb.Postgres.Need(t)
			s := newSoak(t, program)
			setUp(t, s)
			s.runAndCheck(target{grants: 1000, faults: 10})
		})
	}
}

func setUpPgBouncer(t *testing.T, s *soak) {
	server, direct := testdb.Postgres.Private(t)
	pooler, err := server.PgBouncer()
	testdb.Skip(t, err)
	t.Cleanup(pooler.Close)

	pooled := testdb.Database{Engine: testdb.Postgres, URL: pooler.URL}
	s.useProxies(pooled.With("default_query_exec_mode", "exec"))

	// PgBouncer 1.18 aborts if a cancel request's client goes away at the wrong moment, as when a worker is killed.
	// The workers must survive that. The checks that follow their last kill go straight to the server.
	s.pooler = pooler
	s.database = direct
	s.db = direct.Open(t)
}

func setUpNewestPostgres(t *testing.T, s *soak) {
	newest, err := testdb.LatestPostgres()
	testdb.Skip(t, err)
	server, err := testdb.Start(testdb.Postgres, newest, "-c", "default_transaction_isolation=serializable")
	require.NoError(t, err)
	t.Cleanup(server.Close)

	s.useProxies(testdb.Database{Engine: testdb.Postgres, URL: server.URL})
}

func setUpStandbyPromotion(t *testing.T, s *soak) {
	primary, database := testdb.Postgres.Private(t)
	standby, err := primary.Standby()
	require.NoError(t, err)
	t.Cleanup(standby.Close)
	makeStandbySynchronous(t, database)

	// The URL names the standby first, so the pool has to pass it over.
	database.URL = strings.Replace(database.URL, primary.Address, standby.Address+","+primary.Address, 1)
	s.useDatabase(database)

	s.failovers = append(s.failovers, func() {
		primary.Kill()
		onStandby := testdb.Database{Engine: testdb.Postgres, URL: standby.URL}
		require.NoError(t, onStandby.Exec(`SELECT pg_promote()`))
	})
}

// makeStandbySynchronous returns once the primary's commits wait for its standby.
func makeStandbySynchronous(t *testing.T, primary testdb.Database) {
	require.NoError(t, primary.Exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`, `SELECT pg_reload_conf()`))

	db, err := connect.Open(t.Context(), primary.URL)
	require.NoError(t, err)
	isSynchronous := func() bool {
		row := db.QueryRowContext(t.Context(), `SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'`)
		return row.Scan(new(int)) == nil
	}
	require.Eventually(t, isSynchronous, time.Minute, 20*time.Millisecond)
	require.NoError(t, db.Close())
}
