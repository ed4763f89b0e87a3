package suite

import (
	"database/sql"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

const (
	logsUnsafe  = "can have two holders"
	logsCaution = "check the database's set-up"
)

// warnings returns what New logs of a database.
func warnings(t *testing.T, d testdb.Database) string {
	log := &logBuffer{}
	store, err := dblock.New(t.Context(), d.Open(t), dblock.WithLogger(slog.New(slog.NewTextHandler(log, nil))), dblock.WithReapInterval(0))
	require.NoError(t, err)
	require.NoError(t, store.Close())
	return log.String()
}

func requireUnsafe(t *testing.T, d testdb.Database, finding string) {
	t.Helper()
	require.Regexp(t, logsUnsafe+".*"+finding, warnings(t, d))
}

// requireRefused opens a store on a plain pool, which has only the settings that its address gives.
func requireRefused(t *testing.T, d testdb.Database, finding, cure string) {
	t.Helper()
	db, err := sql.Open(d.DSN())
	require.NoError(t, err)
	defer db.Close()
	_, err = dblock.New(t.Context(), db)
	require.ErrorIs(t, err, dblock.ErrInvalid)
	require.ErrorContains(t, err, finding)
	require.ErrorContains(t, err, cure)
}

// requireGuards checks that a cluster takes Guard's savepoint, and a transaction from another pool.
func requireGuards(t *testing.T, d testdb.Database) {
	t.Helper()
	env := harness.New(t, d)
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

func requireSetting(t *testing.T, d testdb.Database, name, want string) {
	t.Helper()
	var got string
	require.NoError(t, d.Open(t).QueryRowContext(t.Context(), `SELECT @@`+name).Scan(&got))
	require.Equal(t, want, got)
}

func TestGaleraReadsWaitOrNewRefuses(t *testing.T) {
	d := testdb.LoneGalera(t)
	requireRefused(t, d, "wsrep_sync_wait is 0", "wsrep_sync_wait=7")
	requireRefused(t, d.With("wsrep_sync_wait", "1"), "wsrep_sync_wait is 1", "wsrep_sync_wait=7")
	requireSetting(t, d, "wsrep_sync_wait", "7")
	requireSetting(t, d.With("wsrep_sync_wait", "1"), "wsrep_sync_wait", "1")
	requireGuards(t, d)

	logged := warnings(t, d)
	require.Regexp(t, logsCaution+".*one writer at a time", logged)
	require.NotContains(t, logged, logsUnsafe)

	synced := d.With("wsrep_sync_wait", "7")
	requireUnsafe(t, synced.With("wsrep_dirty_reads", "ON"), "wsrep_dirty_reads is on")
	requireUnsafe(t, synced.With("wsrep_on", "OFF"), "wsrep_on is off")
	require.NoError(t, d.Exec(`SET GLOBAL wsrep_provider_options = 'pc.ignore_sb=true'`))
	requireUnsafe(t, synced, "pc.ignore_sb = true")
}

func TestGroupReplicationReadsWaitOrNewRefuses(t *testing.T) {
	d := testdb.LoneGroupMember(t)
	at := func(level string) testdb.Database { return d.With("group_replication_consistency", "'"+level+"'") }
	const cure = "group_replication_consistency=%27BEFORE%27"
	requireRefused(t, d, "is BEFORE_ON_PRIMARY_FAILOVER", cure)
	requireRefused(t, at("EVENTUAL"), "is EVENTUAL", cure)
	requireSetting(t, d, "group_replication_consistency", "BEFORE")
	require.NotContains(t, warnings(t, d), "group_replication")
	requireGuards(t, d)

	require.NoError(t, d.Exec(`SELECT group_replication_switch_to_multi_primary_mode()`))
	requireUnsafe(t, at("BEFORE"), "group_replication_single_primary_mode is off")
}
