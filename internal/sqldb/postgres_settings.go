package sqldb

import (
	"context"

	"github.com/dblock/dblock/internal/errs"
)

func (e postgres) inspect(ctx context.Context, db *DB) error {
	if err := e.inspectServer(ctx, db); err != nil {
		return err
	}

	if db.Prefix.schema == "" {
		if err := inferPostgresSchema(ctx, db); err != nil {
			return e.Classify(err)
		}
	}
	db.postgresSettings = postgresSettingsFor(db.Prefix)

	db.identity.expression = postgresIdentity
	return db.readIdentity(ctx)
}

// inspectServer checks the server's version, and warns of the settings under which a commit may be lost.
func (e postgres) inspectServer(ctx context.Context, db *DB) error {
	const query = `SELECT current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit'),
		EXISTS (SELECT FROM pg_stat_replication)
			AND (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')`

	var version, fsync, synchronousCommit string
	var hasOnlyAsyncReplicas bool
	if err := db.pool.QueryRowContext(ctx, query).Scan(&version, &fsync, &synchronousCommit, &hasOnlyAsyncReplicas); err != nil {
		return e.Classify(err)
	}
	if !versionAtLeast(version, 12) {
		return errs.Invalid("PostgreSQL %s is not supported: 12 or later is needed", version)
	}
	db.Product = "PostgreSQL " + version

	if fsync == "off" {
		db.warnUnsafe("fsync is off", "turn it on")
	}
	if synchronousCommit == "off" {
		db.warnUnsafe("synchronous_commit is off", "turn it on, at least for this role")
	}
	if hasOnlyAsyncReplicas {
		db.warnUnsafe("the server has replicas but none is synchronous, so a failover may lose commits",
			"list those that may be promoted in synchronous_standby_names, and keep synchronous_commit on")
	}
	return nil
}

// postgresSettingsFor returns an expression that sets what dblock's SQL relies on, until the transaction ends.
func postgresSettingsFor(prefix Prefix) string {
	settings := `set_config('bytea_output', 'hex', true)` // pgx cannot read the other format
	if prefix.schema != "" {
		settings += ` || ` + prefix.SetSearchPath()
	}
	return settings
}
