package sqldb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// When a statement's context ends, MySQL's driver closes the connection, but the server does not notice. A statement that
// was waiting for another transaction goes on waiting, and keeps the rows that it has locked. Each repeat would leave one
// more server thread behind. So such a statement is looked up by its tag, from another connection, and killed.

// An abandonedError is the error of a MySQL statement whose context ended. The server may still be running the statement.
type abandonedError struct {
	error
	tag string
}

func (e abandonedError) Unwrap() error { return e.error }

// killableStatePattern matches the states of a statement that may be waiting for a row or a table. A statement that has
// gone on to commit must not be killed. That would end its wait for a replica, and show a write that may yet be lost.
var killableStatePattern = regexp.MustCompile(
	`(?i)^(updat|deleting|searching|statistics|optimizing|preparing|executing|sending data|waiting for .*lock$)`)

// killIfAbandoned kills the statement that err is about, if that statement was abandoned and is still
// waiting for another transaction. The error's kind then becomes [Stalled]. Any other error is returned as it is.
func (db *DB) killIfAbandoned(err error) error {
	abandoned, ok := errors.AsType[abandonedError](err)
	if !ok {
		return err
	}

	done := make(chan struct{})
	go func() {
		defer close(done)
		db.mysql.lastAbandonedWasBlocked.Store(db.killIfBlocked(abandoned.tag))
	}()
	// The caller has little time left. If a connection is slow to come, the kind goes by what became of the attempt before.
	select {
	case <-done:
	case <-time.After(HungDriverWait / 2):
	}

	if db.mysql.lastAbandonedWasBlocked.Load() {
		return WithKind(Stalled, fmt.Errorf("another transaction is in the way: %w", err))
	}
	return err
}

// killIfBlocked looks for the statement that has a tag, and kills it if it is waiting. It reports whether the statement
// was waiting.
func (db *DB) killIfBlocked(tag string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()

	session, err := db.openSession(Brief(ctx)) // the pool may be full of statements that wait for the same row
	if err != nil {
		return false
	}
	defer func() { db.closeSession(session, err) }()

	var threadID int64
	var state string
	err = session.conn.QueryRowContext(ctx, `SELECT id, state FROM information_schema.processlist
		WHERE INSTR(info, '`+tag+`') AND id <> CONNECTION_ID() LIMIT 1`).Scan(&threadID, &state)
	if err != nil || !killableStatePattern.MatchString(state) {
		return false
	}

	// The comment keeps a proxy from taking the number for that of one of its own sessions.
	// If the KILL fails, the statement's wait for its lock times out in the end, so only closeSession needs the error.
	_, err = session.conn.ExecContext(ctx, "/* dblock */ KILL QUERY "+strconv.FormatInt(threadID, 10))
	return true
}
