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
	db.identity.expression = mysqlIdentity
	err := db.borrow(ctx, func(s *Session) error {
		var version string
		var database sql.NullString
		if _, err := s.Row(`SELECT version(), DATABASE()`, nil, &version, &database); err != nil {
			return err
		}
		mariaDB := strings.Contains(version, "MariaDB")
		if mariaDB && !atLeast(version, 10, 6) || !mariaDB && !atLeast(version, 8, 0, 19) {
			return errs.Invalid("version %s is not supported: MySQL 8.0.19 or MariaDB 10.6 or later is needed", version)
		}
		db.Prefix.settle(database.String)
		if db.Product, db.mysql.mariaDB = "MySQL "+version, mariaDB; mariaDB {
			db.Product = "MariaDB " + version
		}
		isolation := "transaction_isolation"
		if mariaDB && !atLeast(version, 11, 1) {
			isolation = "tx_isolation"
		}
		if err := inspectSession(s, isolation); err != nil {
			return err
		}
		if err := inspectServer(s); err != nil {
			return err
		}
		return inspectCluster(s)
	})
	if err != nil {
		return err
	}
	return db.readIdentity(ctx)
}

// inspectSession refuses the settings under which no SQL could keep a lock's promises.
func inspectSession(s *Session, isolation string) error {
	earlier, err := variable(s, "timestamp")
	if err != nil {
		return err
	}
	setting, err := variables(s, isolation, "autocommit", "completion_type", "timestamp", "character_set_client", "character_set_connection", "unique_checks")
	switch {
	case err != nil:
		return err
	case !isOn(setting["autocommit"]):
		return errs.Invalid("the connection has autocommit=0, so a lock would never be committed")
	case setting["completion_type"] == "CHAIN":
		return errs.Invalid("the connection has completion_type=CHAIN, so after any transaction a lock would never be committed")
	case setting[isolation] == "READ-UNCOMMITTED":
		return errs.Invalid("the connection's isolation is READ UNCOMMITTED, so a line of waiters cannot be read safely")
	case setting["timestamp"] == earlier:
		// The clock of some systems moves in steps of many milliseconds.
		async.Sleep(s.ctx, 50*time.Millisecond)
		if later, err := variable(s, "timestamp"); err != nil {
			return err
		} else if later == earlier {
			return errs.Invalid("the connection has set timestamp, which stops its clock, so its leases would not expire with the others'")
		}
	}
	// MariaDB would load an empty table in bulk: it locks all of it, and drops every row if one is a duplicate.
	s.db.mysql.guarded.Store(s.db.mysql.mariaDB && !isOn(setting["unique_checks"]))
	// The server would convert an argument from one character set to the other, and drivers cannot escape some sets.
	charset := setting["character_set_client"]
	plain := strings.HasPrefix(charset, "utf8") || charset == "latin1" || charset == "binary"
	s.db.mysql.literals.Store(!plain || charset != setting["character_set_connection"])
	return nil
}

// inspectServer warns of the settings under which a commit may be lost.
func inspectServer(s *Session) error {
	setting, err := variables(s, "innodb_flush_log_at_trx_commit", "read_only", "log_bin", "sync_binlog", "binlog_format", "sql_log_bin")
	if err != nil {
		return err
	}
	if v := setting["innodb_flush_log_at_trx_commit"]; v == "0" || v == "2" {
		s.db.unsafe("innodb_flush_log_at_trx_commit is "+v, "set it to 1")
	}
	if v := setting["read_only"]; v != "0" && v != "OFF" {
		s.db.unsafe("read_only is on, so this may be a replica, where a privileged user's locks would be seen by nobody else",
			"connect to the primary, as a user without SUPER or the right to write on a read-only server")
	}
	if !isOn(setting["log_bin"]) {
		return nil
	}
	if setting["sync_binlog"] != "1" {
		s.db.unsafe("sync_binlog is "+setting["sync_binlog"], "set it to 1")
	}
	if s.db.mysql.logsStatements = setting["binlog_format"] == "STATEMENT"; s.db.mysql.logsStatements {
		s.db.unsafe("binlog_format is STATEMENT, so a replica may get other locks than the primary has", "set it to ROW")
	}
	if !isOn(setting["sql_log_bin"]) {
		s.db.unsafe("sql_log_bin is off, so no replica gets the locks", "turn it on")
	}
	return nil
}

// variables reads system variables, as the session sees them. NULL is "".
func variables(s *Session, names ...string) (map[string]string, error) {
	values, into := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		into[i] = &values[i]
	}
	_, err := s.Row(`SELECT @@`+strings.Join(names, ", @@"), nil, into...)
	setting := make(map[string]string, len(names))
	for i, name := range names {
		setting[name] = values[i].String
	}
	return setting, err
}

// variable reads one system variable. It is "" if the server has none of that name.
func variable(s *Session, name string) (string, error) {
	setting, err := variables(s, name)
	if errorNumber(err) == "1193" {
		return "", nil
	}
	return setting[name], err
}

func isOn(value string) bool { return value == "1" || value == "ON" }
