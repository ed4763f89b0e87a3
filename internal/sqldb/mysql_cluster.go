package sqldb

import (
	"context"
	"database/sql"
	"regexp"
	"strconv"
)

// inspectMySQLCluster refuses a cluster whose reads can be stale, and warns of one whose settings break another promise.
// It does nothing on a server that is in no cluster.
func inspectMySQLCluster(s *Session) error {
	if err := inspectGalera(s); err != nil {
		return err
	}
	return inspectGroupReplication(s)
}

// galeraSyncBits are the bits of wsrep_sync_wait that make reads, updates and inserts wait for the node to catch up.
// A conditional write has to wait too, because one that matches no row is never certified.
const galeraSyncBits = 1 | 2 | 4

// galeraSplitBrainPattern finds the options that let a node go on writing without a majority.
var galeraSplitBrainPattern = regexp.MustCompile(`(?i)\bpc\.ignore_(?:sb|quorum) = (?:true|yes|on|1)\b`)

func inspectGalera(s *Session) error {
	enabled, err := readMySQLVariable(s, "global.wsrep_on")
	if !isOn(enabled) {
		return err
	}
	settings, err := readMySQLVariables(s, "wsrep_on", "wsrep_sync_wait", "wsrep_dirty_reads", "wsrep_provider_options")
	if err != nil {
		return err
	}

	db := s.db
	db.mysql.inCluster = true
	if db.mysql.mariaDB {
		db.identity.expression = galeraIdentity
	}

	db.warn("this is a Galera node, and dblock supports only one writer at a time",
		"send every client to the same node, through a proxy that moves them all together")
	if !isOn(settings["wsrep_on"]) {
		db.warnUnsafe("wsrep_on is off for this connection, so no other node sees its locks", "leave it on")
	}
	if !galeraReadsAreFresh(settings["wsrep_sync_wait"]) {
		db.refuse("wsrep_sync_wait is "+settings["wsrep_sync_wait"]+", so a node can answer from before the last commits",
			"add wsrep_sync_wait=7 to the DSN, or set it on the server")
	}
	if isOn(settings["wsrep_dirty_reads"]) {
		db.warnUnsafe("wsrep_dirty_reads is on, so a node that is cut off answers with old data", "turn it off")
	}
	for _, option := range galeraSplitBrainPattern.FindAllString(settings["wsrep_provider_options"], -1) {
		db.warnUnsafe("wsrep_provider_options has "+option+", so both sides of a partition can write", "set it to false")
	}
	return nil
}

// galeraReadsAreFresh reports whether a value of wsrep_sync_wait has statements see every acknowledged commit.
func galeraReadsAreFresh(syncWait string) bool {
	mask, _ := strconv.Atoi(syncWait) // what is no number counts as 0
	return mask&galeraSyncBits == galeraSyncBits
}

func inspectGroupReplication(s *Session) error {
	// To ask whether the member is running would take a grant, so a server counts as a member if it has a group's name.
	groupName, err := readMySQLVariable(s, "group_replication_group_name")
	if groupName == "" {
		return err
	}
	settings, err := readMySQLVariables(s, "group_replication_single_primary_mode", "group_replication_consistency")
	if err != nil {
		return err
	}

	db := s.db
	db.mysql.inCluster = true
	db.identity.expression = groupReplicationIdentity

	if !isOn(settings["group_replication_single_primary_mode"]) {
		db.warnUnsafe("group_replication_single_primary_mode is off, so several members write, each by its own clock",
			"run the group with one primary")
	}
	consistency := settings["group_replication_consistency"]
	if !groupReadsAreFresh(consistency) {
		db.refuse("group_replication_consistency is "+consistency+
			", so a member that is behind or cut off can answer from before the last commits",
			"add group_replication_consistency=%27BEFORE%27 to the DSN, or set it on the server")
	}
	return nil
}

// groupReadsAreFresh reports whether a value of group_replication_consistency has statements see every acknowledged commit.
func groupReadsAreFresh(consistency string) bool {
	return consistency == "BEFORE" || consistency == "BEFORE_AND_AFTER"
}

// ClusterSettings returns the session variables that a MySQL pool lacks for its reads to see every acknowledged commit.
// Their values are SQL. A server that is in no cluster needs none.
func ClusterSettings(ctx context.Context, pool *sql.DB) (map[string]string, error) {
	// SHOW VARIABLES would take one statement, but max_join_size can refuse it, and sql_select_limit can cut it short.
	current := map[string]string{}
	for _, name := range []string{"wsrep_on", "wsrep_sync_wait", "group_replication_group_name", "group_replication_consistency"} {
		var value sql.NullString
		err := pool.QueryRowContext(ctx, `SELECT @@`+name+` LIMIT 1`).Scan(&value)
		if err != nil && mysqlErrorNumber(err) != mysqlUnknownVariable {
			return nil, err
		}
		current[name] = value.String
	}
	return missingClusterSettings(current), nil
}

// missingClusterSettings returns the variables that must change for reads to be fresh. Each new value keeps what the
// current one asks for.
func missingClusterSettings(current map[string]string) map[string]string {
	missing := map[string]string{}

	syncWait := current["wsrep_sync_wait"]
	if isOn(current["wsrep_on"]) && !galeraReadsAreFresh(syncWait) {
		mask, _ := strconv.Atoi(syncWait) // what is no number counts as 0
		missing["wsrep_sync_wait"] = strconv.Itoa(mask | galeraSyncBits)
	}

	consistency := current["group_replication_consistency"]
	if current["group_replication_group_name"] != "" && !groupReadsAreFresh(consistency) {
		if consistency == "AFTER" {
			missing["group_replication_consistency"] = "'BEFORE_AND_AFTER'"
		} else {
			missing["group_replication_consistency"] = "'BEFORE'"
		}
	}
	return missing
}
