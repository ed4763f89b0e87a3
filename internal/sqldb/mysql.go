package sqldb

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

type mysql struct{}

// This is the statement's start, whatever the session's time zone.
const mysqlNow = `TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))`

func (mysql) Name() string { return "mysql" }

func (mysql) productQuery() string { return `SELECT version() LIMIT 1` }

var (
	mysqlProduct = regexp.MustCompile(`^\d+\.\d+\.\d+`)
	// These speak the protocol without InnoDB's locking.
	mysqlLookalike = regexp.MustCompile(`(?i)tidb|vitess|oceanbase|dolt`)
	// The driver keeps the number in a field, which its message also shows.
	mysqlNumber = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?:`)
)

func (mysql) recognizes(product string) bool {
	return mysqlProduct.MatchString(product) && !mysqlLookalike.MatchString(product)
}

func (mysql) Quote(identifier string) string { return backquote(identifier) }

// errorNumber returns the number of a server's error, or "".
func errorNumber(err error) string {
	if err != nil {
		if m := mysqlNumber.FindStringSubmatch(err.Error()); m != nil {
			return m[1]
		}
	}
	return ""
}

func (mysql) Classify(err error) error {
	if err == nil {
		return nil
	}
	number := errorNumber(err)
	if classified := clusterError(number, err); classified != nil {
		return classified
	}
	switch number {
	case "":
		if errors.Is(err, driver.ErrBadConn) { // by this the driver promises that the statement did not run
			return Mark(Unreached, fmt.Errorf("%w (the connection had closed, or rejectReadOnly found the server read-only)", err))
		}
		return Mark(Unknown, err)
	case "1020": // snapshot conflict
		return Mark(Busy, staleError{err})
	case "1213", "1205", "3572": // deadlock, lock timeout, NOWAIT
		return Mark(Busy, err)
	case "1467": // AUTO_INCREMENT failed: over a deadlock, which will pass, or because it has run out, which will not
		return Mark(Unreached, err)
	case "1146":
		return missingTable(err)
	case "1044", "1142", "1143": // no grant
		return BadSetup(err)
	case "1290", "1792", "1836": // read-only
		return demotedError{err}
	case "1040", "1203", "1226", "1969", "3024", "1598": // connections, time limits, a binary log that fails in a commit
		return Mark(Unknown, err)
	case "1053", "1317", "1927", "4031", // shutdown, kill
		"1152", "1158", "1159", "1160", "1161": // network
		return lostBackend(err)
	}
	if number[0] == '2' { // these are a client's, so they come from a proxy
		return lostBackend(err)
	}
	return err
}

func (mysql) words() *strings.Replacer {
	return strings.NewReplacer("{now}", mysqlNow, "{greatest}", "GREATEST", "{least}", "LEAST",
		"{insert_new}", "INSERT IGNORE", "{if_absent}", "", "{among}", "IN (?)")
}

// keyAfter spells the comparison out, since MySQL uses no index for that of two rows.
func (e mysql) keyAfter(columns []string, key []any) (string, []any) {
	if len(columns) == 1 {
		return columns[0] + " > ?", key
	}
	rest, args := e.keyAfter(columns[1:], key[1:])
	return "(" + columns[0] + " > ? OR " + columns[0] + " = ? AND " + rest + ")", append([]any{key[0], key[0]}, args...)
}
