package xa

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file runs an engine's branchStatements on a participant.

// exec sends statements for the branch x, until one fails. The error has a [sqldb.Kind].
func (p *participant) exec(ctx context.Context, conn *sql.Conn, x xid, statements ...string) error {
	for _, statement := range statements {
		if err := p.engine.exec(ctx, p.db, conn, x, statement); err != nil {
			return err
		}
	}
	return nil
}

// identifyServer asks which server a connection is on.
func (p *participant) identifyServer(ctx context.Context, conn *sql.Conn) (server, error) {
	var s server
	err := conn.QueryRowContext(ctx, p.statements.identifyServer).Scan(&s.identity, &s.standby, &s.mayUndoCommit)
	return s, p.db.Classify(err)
}

// queryPrepared makes one attempt to list the participant's prepared branches. It fills in the result's server and xids.
// Both queries use one connection, so the list is known to come from that server.
func (p *participant) queryPrepared(ctx context.Context) (participantListing, error) {
	var part participantListing
	err := p.db.WithConn(sqldb.Brief(ctx), func(conn *sql.Conn) error {
		var err error
		part.server, err = p.identifyServer(ctx, conn)
		if err != nil {
			return err
		}
		p.lastIdentity.Store(new(part.server.identity))

		part.xids, err = p.queryXIDs(ctx, conn)
		return p.db.Classify(err)
	})
	return part, err
}

// queryXIDs returns the names of the prepared branches. It leaves out the prepared transactions of other software.
func (p *participant) queryXIDs(ctx context.Context, conn *sql.Conn) ([]xid, error) {
	rows, err := conn.QueryContext(ctx, p.statements.listPrepared)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()

	var xids []xid
	for rows.Next() {
		var formatID int64
		var idLength, tagLength int
		var name string
		if err := rows.Scan(&formatID, &idLength, &tagLength, &name); err != nil {
			return nil, err
		}

		// XA RECOVER joins the two parts of a name with nothing between them, and gives their lengths.
		if tagLength > 0 && idLength+tagLength == len(name) {
			name = name[:idLength] + "." + name[idLength:]
		}
		if x, ok := parseXID(name); ok {
			xids = append(xids, x)
		}
	}
	return xids, rows.Err()
}

// countLockWaits returns the number of the server's sessions that wait for a lock.
func (p *participant) countLockWaits(ctx context.Context) (int, error) {
	var waits int
	err := p.db.WithConn(ctx, func(conn *sql.Conn) error {
		return conn.QueryRowContext(ctx, p.statements.countLockWaits).Scan(&waits)
	})
	return waits, err
}

// refuseIfAnyRow returns ErrInvalid, with the given reason, if a query has any row.
func (p *participant) refuseIfAnyRow(ctx context.Context, query, reason string) error {
	rows, err := p.pool.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()

	if rows.Next() {
		return errs.Invalid("%s", reason)
	}
	return rows.Err()
}
