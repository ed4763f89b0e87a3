package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"hash/crc32"
	"time"
)

const (
	// connsLeftByListener is how many connections a listener leaves for others in a bounded pool.
	connsLeftByListener = 2
	// listenerCheckInterval is how soon a listener notices that others need its connection.
	listenerCheckInterval = 100 * time.Millisecond
	// listenerStatementTimeout bounds the statements with which a listener starts, and those with which it stops.
	listenerStatementTimeout = time.Second
)

var errNoSpareConn = errors.New("no spare connection to listen on")

// Listen calls notify with the payload of each notification on a Postgres channel, until ctx ends or others need the
// connection. Once it is listening, it calls notify with "". Where it can never work, it returns errors.ErrUnsupported.
func (db *DB) Listen(ctx context.Context, channel string, notify func(payload string)) error {
	if !db.canSpareConnToListen() {
		return errNoSpareConn
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	var native pgxConn
	if err := conn.Raw(native.attach); err != nil {
		return err
	}

	// ctx does not end these statements, because ending one by its context would cost the pool this connection.
	setupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listenerStatementTimeout)
	defer cancel()
	if err := checkNoPooler(setupCtx, conn, native); err != nil {
		return err
	}

	defer db.unlisten(ctx, conn, native, channel) // a LISTEN that fails may have applied all the same
	if _, err := conn.ExecContext(setupCtx, `LISTEN `+db.Quote(channel)); err != nil {
		return err
	}
	notify("")
	return conn.Raw(func(any) error { return db.relayNotifications(ctx, native, notify) })
}

// canSpareConnToListen reports whether the pool can do without one connection for a long time.
// A pool that keeps no idle connection may get its connections from another, such as a pgxpool, whose limit cannot be seen.
func (db *DB) canSpareConnToListen() bool {
	if db.hasIdleConn() {
		db.poolHistory.keepsIdleConns.Store(true)
	}
	return db.freeConns() > connsLeftByListener && db.poolHistory.keepsIdleConns.Load()
}

// checkNoPooler returns errors.ErrUnsupported if conn leads to a pooler, such as PgBouncer. There LISTEN would stay with a
// server connection that others use. A pooler shows itself by giving its clients a process id of its own making.
func checkNoPooler(ctx context.Context, conn *sql.Conn, native pgxConn) error {
	var serverPID uint64
	if err := conn.QueryRowContext(ctx, `SELECT pg_backend_pid()`).Scan(&serverPID); err != nil {
		return err
	}
	if serverPID != native.pid {
		return errors.ErrUnsupported
	}
	return nil
}

// relayNotifications calls notify for each notification, until ctx ends or others need the connection.
func (db *DB) relayNotifications(ctx context.Context, native pgxConn, notify func(payload string)) error {
	for ctx.Err() == nil {
		if db.freeConns() == 0 || db.CheckStarvation(listenerCheckInterval) != nil {
			return errNoSpareConn
		}

		waitCtx, cancel := context.WithTimeout(ctx, listenerCheckInterval)
		payload, err := native.nextNotification(waitCtx)
		waitEnded := waitCtx.Err() != nil
		cancel()

		if err != nil && !waitEnded {
			return err
		}
		if payload != "" {
			notify(payload)
		}
	}
	return nil
}

// unlisten leaves the connection as it was before LISTEN. If that fails, it discards the connection.
func (db *DB) unlisten(ctx context.Context, conn *sql.Conn, native pgxConn, channel string) {
	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listenerStatementTimeout)
	_, err := conn.ExecContext(cleanupCtx, `UNLISTEN `+db.Quote(channel))
	cancel()

	_ = conn.Raw(func(any) error {
		if err != nil {
			return driver.ErrBadConn
		}
		// pgx hands over what it has buffered before it looks at the context, so with an ended context this loop
		// empties the buffer.
		for err == nil {
			_, err = native.nextNotification(cleanupCtx)
		}
		return nil
	})
}

// Channel returns the name of a notification channel that no other schema or prefix shares.
func (db *DB) Channel(name string) string {
	schema := db.Prefix.schema
	if schema != "" && schema != "public" {
		name += fmt.Sprintf("_%08x", crc32.ChecksumIEEE([]byte(schema))) // the schema's own name may not fit
	}
	return db.Prefix.Local(name)
}
