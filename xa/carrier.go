package xa

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// With a binary log, a crash of MariaDB can turn a branch that it has committed in one phase into a prepared one. No such
// commit is sent to that server any more, but earlier releases sent one for the branch that carried the decision. That
// branch comes back with the decision's row locked and uncommitted, so nobody can read or store a decision until it has ended.

// commitCarrier commits the transaction's branch that has the decision inside it, if that is among the prepared ones. It reports whether it did.
// To commit is always right: the coordinator had asked for that, and may have gone on to commit the other branches.
func (c *Coordinator) commitCarrier(ctx context.Context, tx id, branches []xid, places map[xid]place) bool {
	if c.host.DB().Engine != sqldb.MySQL {
		return false
	}
	d, err := sqldb.Within(ctx, perDatabase, func(ctx context.Context) (decision, error) { return c.decisions.readUncommitted(ctx, tx) })
	if err != nil || !d.commits {
		return false
	}
	for _, x := range branches {
		p := places[x].participant
		// A decision names every branch but the one that carries it.
		named := slices.ContainsFunc(slices.Collect(maps.Keys(d.servers)), func(name string) bool { return p.tagFor(name) == x.tag })
		if p.engine == sqldb.MySQL && !named {
			return p.endPrepared(ctx, x, Commit) == nil
		}
	}
	return false
}

// readUncommitted returns a transaction's decision even if that has not been committed, or else the zero value. It is for MySQL.
func (ds *decisions) readUncommitted(ctx context.Context, tx id) (d decision, err error) {
	err = ds.db.WithConn(ctx, func(conn *sql.Conn) error {
		// The rollback must be over before the connection is given back, so no context may start one in the background.
		dirty, err := conn.BeginTx(context.WithoutCancel(ctx), &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		if err != nil {
			return err
		}
		defer func() { _ = dirty.Rollback() }()
		rows, err := dirty.QueryContext(ctx, ds.db.SQL(`SELECT `+decisionColumns+` FROM {xa_decisions} t WHERE id = ? LIMIT 1`), []byte(tx))
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		if rows.Next() {
			d, err = scanDecision(rows)
		}
		return errors.Join(err, rows.Err())
	})
	return d, err
}
