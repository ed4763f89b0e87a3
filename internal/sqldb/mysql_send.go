package sqldb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// mysqlState is what a DB has learnt of its MySQL sessions.
type mysqlState struct {
	mariaDB bool
	// logsStatements is set under binlog_format=STATEMENT.
	logsStatements bool
	// literals is set where no value may go as an argument.
	literals atomic.Bool
	// guarded is set once a session has refused a statement under sql_safe_updates or max_join_size, or on MariaDB has unique_checks off.
	guarded atomic.Bool
	// stalled is whether the last abandoned statement that was looked for was waiting for another transaction.
	stalled atomic.Bool
}

// longestLiteral keeps a large value an argument, since a literal takes twice its room in max_allowed_packet.
const longestLiteral = 64 << 10

func (mysql) send(ctx context.Context, db *DB, template string, values []any, run func(string, []any) error) error {
	tag := "/* dblock " + rand.Text() + " */"
	for state := &db.mysql; ; {
		longest, guarded := longestLiteral, state.guarded.Load()
		if state.literals.Load() {
			longest = math.MaxInt
		}
		query, args := bind(template, values, longest)
		err := run(state.dress(query, tag, guarded), args)
		switch number := errorNumber(err); {
		case (number == "1175" || number == "1104") && !guarded:
			state.guarded.Store(true)
		case number == "1461" && len(args) > 0: // max_prepared_stmt_count
			state.literals.Store(true)
		case err != nil && ctx.Err() != nil:
			return abandonedError{err, tag}
		default:
			return err
		}
	}
}

// bind writes the values into a query, except bytes that are longer than longest.
func bind(query string, values []any, longest int) (_ string, args []any) {
	if len(values) == 0 {
		return query, nil
	}
	sql := make([]byte, 0, len(query)+32*len(values))
	quoted := false // a database's name may have a question mark
	for _, c := range []byte(query) {
		if quoted = quoted != (c == '`'); c != '?' || quoted {
			sql = append(sql, c)
			continue
		}
		if bytes, _ := values[0].([]byte); len(bytes) > longest {
			sql, args = append(sql, c), append(args, bytes)
		} else {
			sql = appendLiteral(sql, values[0])
		}
		values = values[1:]
	}
	return string(sql), args
}

// dress gives a statement its tag, and frees it from limits that the session has for the application's own SQL.
func (m *mysqlState) dress(query, tag string, guarded bool) string {
	verb, rest, _ := strings.Cut(query, " ")
	// sql_select_limit would cut a line of waiters short, in silence. It yields to any LIMIT.
	if verb == "SELECT" && !strings.Contains(rest[strings.LastIndexByte(rest, ')')+1:], " LIMIT ") {
		rest += " LIMIT " + strconv.Itoa(math.MaxInt32)
	}
	switch {
	case guarded && m.mariaDB:
		verb = "SET STATEMENT sql_safe_updates = 0, sql_big_selects = 1, unique_checks = 1 FOR " + verb
	case guarded:
		verb += " /*+ SET_VAR(sql_safe_updates = OFF) SET_VAR(sql_big_selects = ON) */"
	}
	return verb + " " + tag + " " + rest
}

// abandonedError is that of a statement whose context ended. The driver has closed its connection, but the server has not noticed.
type abandonedError struct {
	error
	tag string
}

func (e abandonedError) Unwrap() error { return e.error }

// uncommitted matches the states of a statement that may be waiting for a row or a table. Killing
// one that has gone on to commit would end its wait for a replica, and show a write that may be lost.
var uncommitted = regexp.MustCompile(`(?i)^(updat|deleting|searching|statistics|optimizing|preparing|executing|sending data|waiting for .*lock$)`)

// stopAbandoned ends the statement that err is about, if that was abandoned and is still waiting for another
// transaction. Each repeat would otherwise leave a server thread behind, with any rows that it has locked.
func (db *DB) stopAbandoned(err error) error {
	abandoned, ok := errors.AsType[abandonedError](err)
	if !ok {
		return err
	}
	// The caller has little time left. If a connection is slow to come, it goes by what became of the attempt before.
	done := make(chan struct{})
	go func() {
		defer close(done)
		db.mysql.stalled.Store(db.kill(abandoned.tag))
	}()
	select {
	case <-done:
	case <-time.After(Straggle / 2):
	}
	if db.mysql.stalled.Load() {
		return Mark(Stalled, fmt.Errorf("another transaction is in the way: %w", err))
	}
	return err
}

// kill reports whether it found the tagged statement waiting.
func (db *DB) kill(tag string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	session, err := db.take(Brief(ctx)) // the pool may be full of statements that wait for the same row
	if err != nil {
		return false
	}
	defer func() { db.giveBack(session, err) }()
	conn := session.conn
	var thread int64
	var state string
	err = conn.QueryRowContext(ctx, `SELECT id, state FROM information_schema.processlist
		WHERE INSTR(info, '`+tag+`') AND id <> CONNECTION_ID() LIMIT 1`).Scan(&thread, &state)
	if err != nil || !uncommitted.MatchString(state) {
		return false
	}
	// The comment keeps a proxy from taking the number for that of one of its own sessions.
	_, err = conn.ExecContext(ctx, "/* dblock */ KILL QUERY "+strconv.FormatInt(thread, 10)) // if this fails, the lock wait times out
	return true
}
