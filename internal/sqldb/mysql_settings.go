package sqldb

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

func (mysql) inspect(ctx context.Context, db *DB) error {
	db.identity.expression = mysqlIdentity // a cluster has another, which inspectMySQLCluster sets
	if err := db.withSession(ctx, inspectMySQL); err != nil {
		return err
	}
	return db.readIdentity(ctx)
}

// inspectMySQL makes all of its checks on one connection.
func inspectMySQL(s *Session) error {
	var versionText string
	var database sql.NullString
	if _, err := s.Row(`SELECT version(), DATABASE()`, nil, &versionText, &database); err != nil {
		return err
	}
	version := mysqlVersion(versionText)
	if !version.isSupported() {
		return errs.Invalid("version %s is not supported: MySQL 8.0.19 or MariaDB 10.6 or later is needed", version)
	}

	db := s.db
	db.Prefix = db.Prefix.withDefaultSchema(database.String)
	db.Product = version.product()
	db.mysql.mariaDB = version.isMariaDB()

	if err := inspectMySQLConnection(s, version); err != nil {
		return err
	}
	if err := inspectMySQLDurability(s); err != nil {
		return err
	}
	return inspectMySQLCluster(s)
}

// A mysqlVersion is what version() returns, as in "8.4.2" or "10.11.6-MariaDB".
type mysqlVersion string

func (v mysqlVersion) isMariaDB() bool { return strings.Contains(string(v), "MariaDB") }

func (v mysqlVersion) isSupported() bool {
	if v.isMariaDB() {
		return versionAtLeast(string(v), 10, 6)
	}
	return versionAtLeast(string(v), 8, 0, 19)
}

func (v mysqlVersion) product() string {
	if v.isMariaDB() {
		return "MariaDB " + string(v)
	}
	return "MySQL " + string(v)
}

// isolationVariable returns the name of the variable that has a connection's isolation level.
func (v mysqlVersion) isolationVariable() string {
	if v.isMariaDB() && !versionAtLeast(string(v), 11, 1) {
		return "tx_isolation"
	}
	return "transaction_isolation"
}

// inspectMySQLConnection refuses the settings under which no SQL could keep a lock's promises.
// It also notes the settings that change how statements must be sent.
func inspectMySQLConnection(s *Session, version mysqlVersion) error {
	firstTimestamp, err := readMySQLVariable(s, "timestamp")
	if err != nil {
		return err
	}
	isolation := version.isolationVariable()
	settings, err := readMySQLVariables(s, isolation, "autocommit", "completion_type", "timestamp",
		"character_set_client", "character_set_connection", "unique_checks")
	if err != nil {
		return err
	}

	switch {
	case !isOn(settings["autocommit"]):
		return errs.Invalid("the connection has autocommit=0, so a lock would never be committed")
	case settings["completion_type"] == "CHAIN":
		return errs.Invalid("the connection has completion_type=CHAIN, so after any transaction a lock would never be committed")
	case settings[isolation] == "READ-UNCOMMITTED":
		return errs.Invalid("the connection's isolation is READ UNCOMMITTED, so a line of waiters cannot be read safely")
	}
	if settings["timestamp"] == firstTimestamp {
		if err := checkMySQLClockMoves(s, firstTimestamp); err != nil {
			return err
		}
	}

	// Without unique_checks, MariaDB would load an empty table in bulk.
	// It would lock the whole table, and drop every row if one were a duplicate.
	state := &s.db.mysql
	state.overrideSettings.Store(state.mariaDB && !isOn(settings["unique_checks"]))
	state.literalsOnly.Store(!argumentsAreSafe(settings["character_set_client"], settings["character_set_connection"]))
	return nil
}

// checkMySQLClockMoves returns an error if the connection's clock still shows an earlier timestamp after a short wait.
// The wait is needed because the clock of some systems moves in steps of many milliseconds.
func checkMySQLClockMoves(s *Session, earlier string) error {
	async.Sleep(s.ctx, 50*time.Millisecond)
	later, err := readMySQLVariable(s, "timestamp")
	if err != nil {
		return err
	}
	if later == earlier {
		return errs.Invalid("the connection has set timestamp, which stops its clock, " +
			"so its leases would not expire with the others'")
	}
	return nil
}

// argumentsAreSafe reports whether bytes that are sent as an argument arrive unchanged. Drivers cannot escape
// some character sets, and the server would convert an argument from the client's set to the connection's.
func argumentsAreSafe(clientCharset, connectionCharset string) bool {
	canEscape := strings.HasPrefix(clientCharset, "utf8") || clientCharset == "latin1" || clientCharset == "binary"
	return canEscape && clientCharset == connectionCharset
}

// inspectMySQLDurability warns of the settings under which a commit may be lost.
func inspectMySQLDurability(s *Session) error {
	settings, err := readMySQLVariables(s,
		"innodb_flush_log_at_trx_commit", "read_only", "log_bin", "sync_binlog", "binlog_format", "sql_log_bin")
	if err != nil {
		return err
	}

	db := s.db
	flush := settings["innodb_flush_log_at_trx_commit"]
	if flush == "0" || flush == "2" {
		db.warnUnsafe("innodb_flush_log_at_trx_commit is "+flush, "set it to 1")
	}
	readOnly := settings["read_only"]
	if readOnly != "0" && readOnly != "OFF" {
		db.warnUnsafe("read_only is on, so this may be a replica, where a privileged user's locks would be seen by nobody else",
			"connect to the primary, as a user without SUPER or the right to write on a read-only server")
	}

	// The other settings matter only with a binary log.
	if !isOn(settings["log_bin"]) {
		return nil
	}
	if settings["sync_binlog"] != "1" {
		db.warnUnsafe("sync_binlog is "+settings["sync_binlog"], "set it to 1")
	}
	if settings["binlog_format"] == "STATEMENT" {
		db.mysql.logsStatements = true
		db.warnUnsafe("binlog_format is STATEMENT, so a replica may get other locks than the primary has", "set it to ROW")
	}
	if !isOn(settings["sql_log_bin"]) {
		db.warnUnsafe("sql_log_bin is off, so no replica gets the locks", "turn it on")
	}
	return nil
}

// readMySQLVariables reads system variables, as the connection sees them. NULL is read as "".
func readMySQLVariables(s *Session, names ...string) (map[string]string, error) {
	values := make([]sql.NullString, len(names))
	targets := make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	_, err := s.Row(`SELECT @@`+strings.Join(names, ", @@"), nil, targets...)

	settings := make(map[string]string, len(names))
	for i, name := range names {
		settings[name] = values[i].String
	}
	return settings, err
}

// readMySQLVariable reads one system variable. It returns "" if the server has no variable of that name.
func readMySQLVariable(s *Session, name string) (string, error) {
	settings, err := readMySQLVariables(s, name)
	if mysqlErrorNumber(err) == mysqlUnknownVariable {
		return "", nil
	}
	return settings[name], err
}

// isOn reports whether the value of a MySQL variable means true.
func isOn(value string) bool { return value == "1" || value == "ON" }
