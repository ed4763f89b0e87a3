package sqldb

import (
	"context"

	"github.com/dblock/dblock/internal/errs"
)

func (e postgres) inspect(ctx context.Context, db *DB) error {
	var version, fsync, synchronous string
	var asyncReplicas bool
	err := db.pool.QueryRowContext(ctx, `SELECT current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit'),
		EXISTS (SELECT FROM pg_stat_replication)
			AND (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')`).
		Scan(&version, &fsync, &synchronous, &asyncReplicas)
	if err != nil {
		return e.Classify(err)
	}
	if !atLeast(version, 12) {
		return errs.Invalid("PostgreSQL %s is not supported: 12 or later is needed", version)
	}
	db.Product = "PostgreSQL " + version
	if fsync == "off" {
		db.unsafe("fsync is off", "turn it on")
	}
	if synchronous == "off" {
		db.unsafe("synchronous_commit is off", "turn it on, at least for this role")
	}
	if asyncReplicas {
		db.unsafe("the server has replicas but none is synchronous, so a failover may lose commits",
			"list those that may be promoted in synchronous_standby_names, and keep synchronous_commit on")
	}
	if err := e.settleSchema(ctx, db); err != nil {
		return e.Classify(err)
	}
	db.identity.expression = postgresIdentity
	return db.readIdentity(ctx)
}
