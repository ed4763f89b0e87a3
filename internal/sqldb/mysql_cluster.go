package sqldb

import (
	"context"
	"database/sql"
	"regexp"
	"strconv"
)

// inspectCluster refuses a cluster whose reads can be stale, and warns of one that is set up so as to break another promise.
func inspectCluster(s *Session) error {
	if err := inspectGalera(s); err != nil {
		return err
	}
	return inspectGroup(s)
}

// syncedStatements are the bits of wsrep_sync_wait for reads, updates and inserts. A
// conditional write needs them too: one that matches no row is never certified.
const syncedStatements = 1 | 2 | 4

// galeraSplit finds the options that let a node go on writing without a majority.
var galeraSplit = regexp.MustCompile(`(?i)\bpc\.ignore_(?:sb|quorum) = (?:true|yes|on|1)\b`)

func inspectGalera(s *Session) error {
	if on, err := variable(s, "global.wsrep_on"); !isOn(on) {
		return err
	}
	setting, err := variables(s, "wsrep_on", "wsrep_sync_wait", "wsrep_dirty_reads", "wsrep_provider_options")
	if err != nil {
		return err
	}
	if s.db.mysql.mariaDB {
		s.db.identity.expression = galeraIdentity
	}
	s.db.caution("this is a Galera node, and dblock supports only one writer at a time",
		"send every client to the same node, through a proxy that moves them all together")
	if !isOn(setting["wsrep_on"]) {
		s.db.unsafe("wsrep_on is off for this connection, so no other node sees its locks", "leave it on")
	}
	if mask, _ := strconv.Atoi(setting["wsrep_sync_wait"]); mask&syncedStatements != syncedStatements {
		s.db.refuse("wsrep_sync_wait is "+setting["wsrep_sync_wait"]+", so a node can answer from before the last commits",
			"add wsrep_sync_wait=7 to the DSN, or set it on the server")
	}
	if isOn(setting["wsrep_dirty_reads"]) {
		s.db.unsafe("wsrep_dirty_reads is on, so a node that is cut off answers with old data", "turn it off")
	}
	for _, option := range galeraSplit.FindAllString(setting["wsrep_provider_options"], -1) {
		s.db.unsafe("wsrep_provider_options has "+option+", so both sides of a partition can write", "set it to false")
	}
	return nil
}

// inspectGroup goes by the group's name, since to ask whether the member is running would take a grant.
func inspectGroup(s *Session) error {
	if name, err := variable(s, "group_replication_group_name"); name == "" {
		return err
	}
	setting, err := variables(s, "group_replication_single_primary_mode", "group_replication_consistency")
	if err != nil {
		return err
	}
	s.db.identity.expression = groupIdentity
	if !isOn(setting["group_replication_single_primary_mode"]) {
		s.db.unsafe("group_replication_single_primary_mode is off, so several members write, each by its own clock", "run the group with one primary")
	}
	if level := setting["group_replication_consistency"]; !groupReadsWait(level) {
		s.db.refuse("group_replication_consistency is "+level+", so a member that is behind or cut off can answer from before the last commits",
			"add group_replication_consistency=%27BEFORE%27 to the DSN, or set it on the server")
	}
	return nil
}

func groupReadsWait(level string) bool { return level == "BEFORE" || level == "BEFORE_AND_AFTER" }

// ClusterSettings returns the session variables, with their values as SQL, that a MySQL pool
// lacks for its reads to see every acknowledged commit. A server that is in no cluster needs none.
func ClusterSettings(ctx context.Context, pool *sql.DB) (map[string]string, error) {
	// Unlike a SELECT, this does not fail for a variable that the server lacks.
	rows, err := pool.QueryContext(ctx, `SHOW VARIABLES WHERE variable_name IN
		('wsrep_on', 'wsrep_sync_wait', 'group_replication_group_name', 'group_replication_consistency')`)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	setting := map[string]string{}
	for rows.Next() {
		var name, value sql.NullString
		if err := rows.Scan(&name, &value); err != nil {
			return nil, err
		}
		setting[name.String] = value.String
	}

	needed := map[string]string{}
	mask, _ := strconv.Atoi(setting["wsrep_sync_wait"])
	if isOn(setting["wsrep_on"]) && mask&syncedStatements != syncedStatements {
		needed["wsrep_sync_wait"] = strconv.Itoa(mask | syncedStatements)
	}
	level := setting["group_replication_consistency"]
	if setting["group_replication_group_name"] != "" && !groupReadsWait(level) {
		needed["group_replication_consistency"] = "'BEFORE'"
		if level == "AFTER" {
			needed["group_replication_consistency"] = "'BEFORE_AND_AFTER'"
		}
	}
	return needed, rows.Err()
}

// clusterError gives a kind to an error that only a cluster reports, and is nil for any other.
//
// Galera reports a failed certification as a deadlock, 1213. Every node reaches the same verdict, so that is Busy here too.
func clusterError(number string, err error) error {
	switch number {
	case "1180", // Galera: the node lost its peers during the commit
		"3100", "3101": // a group: the member gave up on a commit, which the others may have accepted
		return lostBackend(err) // the connection goes on answering
	case "3032", "6400", "6401": // offline mode, which a member enters as it leaves its group
		return Mark(Unknown, err)
	case "1047", // Galera: the node is cut off, or still joining
		"3781", "3782", "3783", // a group: the statement was held while a new primary caught up
		"3796", "3797", "3798", "3799": // a group: the member could not catch up first
		// The statement never began. A new connection may lead to a node that works.
		return Mark(Unreached, demotedError{err})
	}
	return nil
}
