package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// Recover ends the prepared branches whose coordinators have finished or died, as their decisions say. Where there is none, it
// stores the decision to abort. It returns how many transactions it has ended branches of, and goes on past a database that fails.
//
// On MySQL and MariaDB a branch can be ended only once the server has closed its coordinator's connection.
func (c *Coordinator) Recover(ctx context.Context) (int, error) {
	if err := c.host.Err(); err != nil {
		return 0, err
	}
	n, err := c.recover(ctx)
	return n, errs.Wrap(err, "recovering")
}

func (c *Coordinator) recover(ctx context.Context) (recovered int, failures error) {
	// The pools may be full of requests that wait for the rows of a branch in doubt. So
	// every statement below may run on the reserved connection, and none may wait long for a row.
	ctx = sqldb.Brief(ctx)
	flushErr := c.decisions.flush(ctx)
	abandoned, abandonedErr := c.abandonedDecisions(ctx)
	l := c.list(ctx)

	orphans, err := c.orphans(ctx, l.transactions())
	failures = errors.Join(flushErr, abandonedErr, l.err, err)
	branches := map[id][]xid{}
	for x := range l.ours {
		branches[x.id] = append(branches[x.id], x)
	}
	for tx := range orphans {
		ended, err := c.finish(ctx, tx, branches[tx], l.ours)
		failures = errors.Join(failures, err)
		if ended {
			recovered++
		}
	}
	return recovered, errors.Join(failures, c.decisions.reap(ctx, abandoned, l), c.warnOfElsewhere(ctx, l))
}

// warnOfElsewhere logs once for each stretch of time in which a branch that recovery must leave alone is overdue.
func (c *Coordinator) warnOfElsewhere(ctx context.Context, l listing) error {
	if len(l.elsewhere) == 0 {
		c.warnedOfElsewhere.Store(false)
		return nil
	}
	now, err := sqldb.Fetch(ctx, c.host.DB().Now)
	if err != nil {
		return err
	}
	for x, at := range l.elsewhere {
		if c.isOverdue(x, now) && !c.warnedOfElsewhere.Swap(true) {
			c.host.Warn("dblock: a branch stays prepared, and may not be this store's to end", "id", string(x.id), "name", at.name,
				"cure", "if the store has been moved, run 'dblock xa --adopt'; if a MySQL database has been renamed or left out, "+
					"give it to 'dblock xa --recover' under its old name")
		}
	}
	return nil
}

// orphans picks out the transactions that no coordinator is working on, or ever will be again.
func (c *Coordinator) orphans(ctx context.Context, ids []id) (map[id]bool, error) {
	holders := map[int64]bool{}
	for _, tx := range ids {
		holders[tx.holder()] = true
	}
	bounded, cancel := context.WithTimeout(ctx, perDatabase)
	defer cancel()
	gone, err := c.shared.Leases.Gone(bounded, slices.Collect(maps.Keys(holders)))
	orphans := map[id]bool{}
	for _, tx := range ids {
		if _, active := c.active.Load(tx); !active && (c.shared.Leases.Ours(tx.holder()) || slices.Contains(gone, tx.holder())) {
			orphans[tx] = true
		}
	}
	return orphans, err
}

// finish ends a transaction's branches, and reports whether it has ended any.
func (c *Coordinator) finish(ctx context.Context, tx id, branches []xid, places map[xid]place) (ended bool, failures error) {
	commits, err := c.decisions.abort(ctx, tx)
	if err != nil {
		if c.commitCarrier(ctx, tx, branches, places) {
			c.host.Warn("dblock: a branch that was in doubt has been ended", "id", string(tx), "decision", string(Commit))
			return true, nil // the next pass can read the decision
		}
		return false, err
	}
	// The pin comes first, since another process could reap the decision as soon as the branch is no longer listed.
	mayComeBack := slices.ContainsFunc(branches, func(x xid) bool { return places[x].server.mayUndoCommit })
	if commits && mayComeBack {
		if err := c.decisions.pin(ctx, tx); err != nil {
			return false, err
		}
	}
	for _, x := range branches {
		p := places[x].participant
		err := p.endPrepared(ctx, x, decisionOf(commits))
		if err == nil {
			ended = true
			c.host.Warn("dblock: a branch that was in doubt has been ended", "id", string(tx), "name", p.name, "decision", string(decisionOf(commits)))
		} else if !othersBusiness(err) {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", p.name, err))
		}
	}
	return ended, failures
}

func (p *participant) endPrepared(ctx context.Context, x xid, decided Decision) error {
	statement := p.rollBack
	if decided == Commit {
		statement = p.commit
	}
	_, err := sqldb.Within(ctx, perDatabase, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, p.db.WithConn(ctx, func(conn *sql.Conn) error { return p.exec(ctx, conn, x, statement) })
	})
	return err
}

// othersBusiness reports whether a branch could not be ended because somebody else has ended it, is ending it or still
// has it, or because it wrote nothing and has vanished. None of those says which, so it is left to the next listing.
func othersBusiness(err error) bool {
	var server interface{ SQLState() string }
	if errors.As(err, &server) {
		return server.SQLState() == "42704" || server.SQLState() == "55000"
	}
	return strings.Contains(err.Error(), "XAER_NOTA") || strings.Contains(err.Error(), "XA_RBROLLBACK")
}

// closingTime is how long a server is given to close a connection that was dropped here. MariaDB
// may acknowledge a statement that ends the connection's branch meanwhile, and keep its rows locked until a restart.
const closingTime = 100 * time.Millisecond

// recoverUntilStopped goes on during a shutdown for as long as transactions are under way, since those may be waiting for a branch in doubt.
func (c *Coordinator) recoverUntilStopped() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	context.AfterFunc(c.host.Stopping(), func() {
		<-c.underWay.Idle()
		stop()
	})

	every := min(c.ttl()/4, time.Second)
	failing := false
	left := c.left.Next()
	for {
		select {
		case <-time.After(every):
		case <-left:
			async.Sleep(ctx, closingTime)
		case <-ctx.Done():
		}
		if ctx.Err() != nil || c.host.Err() != nil {
			break
		}
		left = c.left.Next()
		err := c.recoverInBackground(ctx)
		if err != nil && !failing && c.host.Stopping().Err() == nil {
			c.host.Warn("dblock: recovery failed, and will be tried again", "error", err)
		}
		failing = err != nil
	}

	last, cancel := context.WithTimeout(sqldb.Brief(context.Background()), time.Second)
	defer cancel()
	_ = c.decisions.flush(last) // what is left, the next process reaps
}

// recoverInBackground makes one pass. During a shutdown only work that is under way may take locks, so the pass then acts for a transaction.
func (c *Coordinator) recoverInBackground(ctx context.Context) error {
	onBehalf := context.Background()
	if c.host.Stopping().Err() != nil {
		for _, t := range c.active.Range {
			onBehalf = context.WithoutCancel(t.(*Tx).held)
		}
	}
	ctx, cancel := async.Until(onBehalf, ctx)
	defer cancel()
	_, err := c.recover(ctx)
	return err
}
