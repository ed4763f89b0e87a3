package sqldb

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// These are the numbers of the errors that are handled outside Classify.
const (
	mysqlJoinTooBig                = "1104" // under max_join_size
	mysqlUnsafeUpdate              = "1175" // under sql_safe_updates
	mysqlUnknownVariable           = "1193"
	mysqlCannotPrepare             = "1295"
	mysqlTooManyPreparedStatements = "1461" // under max_prepared_stmt_count
)

// mysqlErrorPattern finds an error's number in its text. The driver
// also has the number in a field, but this package links no driver.
var mysqlErrorPattern = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?:`)

// mysqlErrorNumber returns the number of a server's error. It returns "" for nil, and for any other error.
func mysqlErrorNumber(err error) string {
	if err == nil {
		return ""
	}
	match := mysqlErrorPattern.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	return match[1]
}

func (mysql) Classify(err error) error {
	if err == nil {
		return nil
	}

	number := mysqlErrorNumber(err)
	switch {
	case number != "":
		return classifyMySQLAnswer(number, err)
	case errors.Is(err, driver.ErrBadConn): // by this error the driver promises that the statement did not run
		return WithKind(Unreached, fmt.Errorf("%w (the connection had closed, or rejectReadOnly found the server read-only)", err))
	default:
		return WithKind(Unknown, err)
	}
}

// classifyMySQLAnswer classifies an error that has a number, and so came from a server or a proxy.
func classifyMySQLAnswer(number string, err error) error {
	switch number {
	case "1020": // snapshot conflict
		return WithKind(Busy, staleError{err})

	case "1213", "1205", "3572": // deadlock, lock timeout, NOWAIT
		// Galera also reports a failed certification as a deadlock. Every node reaches the same verdict, so nothing was written.
		return WithKind(Busy, err)

	case "1467": // AUTO_INCREMENT failed: over a deadlock, which will pass, or because it has run out, which will not
		return WithKind(Unreached, err)

	case "1146": // no such table
		return missingTable(err)

	case "1044", "1142", "1143": // no grant
		return BadSetup(err)

	case "1290", "1792", "1836": // read-only
		return wrongServerError{err}

	case "1040", "1203", "1226", // too many connections
		"1969", "3024", // a statement's time limit
		"1598",                 // a binary log that fails in a commit
		"3032", "6400", "6401": // offline mode, which a member enters as it leaves its replication group
		return WithKind(Unknown, err)

	case "1053", "1317", "1927", "4031", // shutdown, kill
		"1152", "1158", "1159", "1160", "1161": // network
		return lostBackend(err)

	case "1180", // Galera: the node lost its peers during the commit
		"3100", "3101": // Group Replication: the member gave up on a commit, which the others may have accepted
		return lostBackend(err) // the connection goes on answering

	case "1047", // Galera: the node is cut off, or still joining
		"3781", "3782", "3783", // Group Replication: the statement was held while a new primary caught up
		"3796", "3797", "3798", "3799": // Group Replication: the member could not catch up first
		// The statement never began. A new connection may lead to a node that works.
		return WithKind(Unreached, wrongServerError{err})
	}

	// The numbers from 2000 to 2999 are those of a client library, so they come from a proxy that has lost its server.
	if strings.HasPrefix(number, "2") {
		return lostBackend(err)
	}
	return err
}
