package sqldb

import (
	"context"
	"regexp"
	"strings"
)

// mysql is the Engine for MySQL and MariaDB.
type mysql struct{}

// mysqlNow gives the time of the statement's start, whatever the connection's time zone.
const mysqlNow = `TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))`

func (mysql) Name() string { return "mysql" }

func (mysql) Quote(identifier string) string { return backquote(identifier) }

func (mysql) productQuery() string { return `SELECT version() LIMIT 1` }

var (
	mysqlVersionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+`)
	// mysqlLookalikePattern matches the products that speak MySQL's protocol without InnoDB's locking.
	mysqlLookalikePattern = regexp.MustCompile(`(?i)tidb|vitess|oceanbase|dolt`)
)

func (mysql) recognizes(product string) bool {
	return mysqlVersionPattern.MatchString(product) && !mysqlLookalikePattern.MatchString(product)
}

func (mysql) keywords() *strings.Replacer {
	return strings.NewReplacer(
		"{now}", mysqlNow,
		"{greatest}", "GREATEST",
		"{least}", "LEAST",
		"{insert_new}", "INSERT IGNORE",
		"{if_absent}", "",
		"{among}", "IN (?)",
	)
}

// These expressions identify a running server, or a cluster, whose nodes are one database: see identity.go.
// The connection's current database does not matter, since every table is named with the store's database.
const (
	// A UUID ends with a number that is drawn at the server's start, and with the address of the server's host.
	mysqlIdentity = `CONCAT(HEX(@@hostname), HEX(@@port), HEX(@@datadir), HEX(RIGHT(UUID(), 17)))`

	galeraIdentity = `(SELECT HEX(variable_value) FROM information_schema.global_status ` +
		`WHERE variable_name = 'wsrep_cluster_state_uuid')`

	groupReplicationIdentity = `HEX(@@group_replication_group_name)`
)

func (mysql) hasIdentity(ctx context.Context, tx CallerTx, expression, want string) (bool, error) {
	same, err := tx.Exists(ctx, `DUAL WHERE CAST(`+expression+` AS BINARY) = ?`, []byte(want))
	if mysqlErrorNumber(err) == mysqlUnknownVariable {
		return false, nil // the store's server is in a replication group, and the transaction's is in none
	}
	return same, err
}
