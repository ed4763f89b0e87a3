package connect

import (
	"cmp"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dblock/dblock/internal/address"
)

func newPostgresPool(database address.Postgres) *sql.DB {
	config := database.Config
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, dialTimeout)
	// Of several servers, the one that takes writes is chosen, unless the address has its own target_session_attrs.
	if hasSeveralServers(config) && config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}

	db := stdlib.OpenDB(*config)
	limitPool(db, cmp.Or(database.PoolSize, defaultPoolSize))
	return db
}

// hasSeveralServers reports whether config names more than one server. A fallback may be only the same server without TLS.
func hasSeveralServers(config *pgx.ConnConfig) bool {
	for _, fallback := range config.Fallbacks {
		if fallback.Host != config.Host || fallback.Port != config.Port {
			return true
		}
	}
	return false
}
