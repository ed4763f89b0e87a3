package sqldb

import (
	"context"
	"crypto/rand"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
)

// mysqlState is what a DB has learnt of its MySQL server and connections. On the other engines it stays zero.
type mysqlState struct {
	mariaDB bool
	// logsStatements is set under binlog_format=STATEMENT.
	logsStatements bool
	// inCluster is set on a node of Galera or of Group Replication.
	inCluster bool

	// literalsOnly is set if no value may be sent as an argument, however large it is.
	literalsOnly atomic.Bool
	// overrideSettings is set if each statement must override some of its connection's settings. That is so once a
	// statement has been refused under sql_safe_updates or max_join_size, and on MariaDB if unique_checks is off.
	overrideSettings atomic.Bool
	// lastAbandonedWasBlocked is whether the last abandoned statement that was looked for was waiting for another transaction.
	lastAbandonedWasBlocked atomic.Bool
}

// maxLiteralBytes is the size above which a value stays an argument. A literal takes twice the value's room in
// max_allowed_packet.
const maxLiteralBytes = 64 << 10

// send writes the values into the statement, and tags the statement so that it can be found and killed: see mysql_kill.go.
// If the connection's settings refuse the statement, send remembers that for every later statement, and tries another form.
func (mysql) send(ctx context.Context, db *DB, query string, values []any, run runFunc) error {
	state := &db.mysql
	tag := "/* dblock " + rand.Text() + " */"
	for {
		form := mysqlStatementForm{
			tag:              tag,
			mariaDB:          state.mariaDB,
			overrideSettings: state.overrideSettings.Load(),
		}
		maxLiteral := maxLiteralBytes
		if state.literalsOnly.Load() {
			maxLiteral = math.MaxInt
		}

		inlined, args := inlineMySQLValues(query, values, maxLiteral)
		err := run(form.apply(inlined), args)

		number := mysqlErrorNumber(err)
		refusedBySettings := number == mysqlUnsafeUpdate || number == mysqlJoinTooBig
		switch {
		case refusedBySettings && !form.overrideSettings:
			state.overrideSettings.Store(true)
		case number == mysqlTooManyPreparedStatements && len(args) > 0: // the driver prepares a statement that has arguments
			state.literalsOnly.Store(true)
		case err != nil && ctx.Err() != nil:
			return abandonedError{error: err, tag: tag}
		default:
			return err
		}
	}
}

// inlineMySQLValues writes the values into a query as literals. Values of more than maxLiteral bytes stay arguments,
// and are returned.
func inlineMySQLValues(query string, values []any, maxLiteral int) (string, []any) {
	if len(values) == 0 {
		return query, nil
	}

	text := make([]byte, 0, len(query)+32*len(values))
	var args []any
	inIdentifier := false // a database's name may have a question mark
	for _, char := range []byte(query) {
		if char == '`' {
			inIdentifier = !inIdentifier
		}
		if char != '?' || inIdentifier {
			text = append(text, char)
			continue
		}

		value := values[0]
		values = values[1:]
		if bytes, ok := value.([]byte); ok && len(bytes) > maxLiteral {
			text = append(text, '?')
			args = append(args, bytes)
		} else {
			text = appendMySQLLiteral(text, value)
		}
	}
	return string(text), args
}

// A mysqlStatementForm is what must be added to a statement before it is sent.
type mysqlStatementForm struct {
	// tag is a comment that no other statement has.
	tag              string
	mariaDB          bool
	overrideSettings bool
}

// apply gives a statement its tag, and frees it from limits that the connection has for the application's own SQL.
func (f mysqlStatementForm) apply(query string) string {
	verb, rest, _ := strings.Cut(query, " ")

	// sql_select_limit would cut a wait queue short, with no error. Any LIMIT overrides that setting.
	if verb == "SELECT" && !hasOuterLimit(rest) {
		rest += " LIMIT " + strconv.Itoa(math.MaxInt32)
	}

	switch {
	case f.overrideSettings && f.mariaDB:
		verb = "SET STATEMENT sql_safe_updates = 0, sql_big_selects = 1, unique_checks = 1 FOR " + verb
	case f.overrideSettings:
		verb += " /*+ SET_VAR(sql_safe_updates = OFF) SET_VAR(sql_big_selects = ON) */"
	}
	return verb + " " + f.tag + " " + rest
}

// hasOuterLimit reports whether a query has a LIMIT after its last parenthesis, and so outside any subquery.
func hasOuterLimit(query string) bool {
	tail := query[strings.LastIndexByte(query, ')')+1:]
	return strings.Contains(tail, " LIMIT ")
}
