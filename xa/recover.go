package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// Recover ends the prepared branches whose coordinators have finished or died. It commits or rolls back each branch as
// the stored decision says. If a transaction has no decision, Recover first stores the decision to abort.
//
// Recover returns the number of transactions of which it has ended a branch.
// If a database fails, Recover goes on with the others, and returns the error along with that number.
//
// On MySQL and MariaDB a branch can be ended only once the server has closed its coordinator's connection.
func (c *Coordinator) Recover(ctx context.Context) (int, error) {
	if err := c.host.Err(); err != nil {
		return 0, err
	}
	recovered, err := c.recoverOnce(ctx)
	return recovered, errs.Wrap(err, "recovering")
}

// recoverOnce makes one pass of recovery. A step that fails does not stop the later steps.
func (c *Coordinator) recoverOnce(ctx context.Context) (int, error) {
	// The pools may be full of requests that wait for the rows of a branch in doubt. So every
	// statement below may run on the reserved connection, and none may wait long for a row.
	ctx = sqldb.Brief(ctx)

	flushErr := c.decisions.flushDeletes(ctx)

	// The abandoned decisions must be found before the listing begins. Otherwise the listing could miss a later prepare.
	abandoned, abandonedErr := c.abandonedDecisions(ctx)
	listed := c.listAll(ctx)

	recovered, recoverErr := c.recoverOrphans(ctx, listed.ours)
	deleteErr := c.deleteClearedDecisions(ctx, abandoned, listed)
	warnErr := c.warnOfElsewhere(ctx, listed.elsewhere)
	return recovered, errors.Join(flushErr, abandonedErr, listed.err, recoverErr, deleteErr, warnErr)
}

// recoverOrphans ends those of the branches whose transactions are orphans.
// It returns the number of transactions of which it has ended a branch.
func (c *Coordinator) recoverOrphans(ctx context.Context, branches branchSet) (int, error) {
	orphans, failures := c.findOrphans(ctx, branches.transactions())
	branchesOf := branches.byTransaction()

	recovered := 0
	for tx := range orphans {
		endedAny, err := c.recoverTransaction(ctx, tx, branchesOf[tx])
		failures = errors.Join(failures, err)
		if endedAny {
			recovered++
		}
	}
	return recovered, failures
}

// findOrphans picks out the transactions that no coordinator is working on, or ever will be again.
// The orphans that it returns along with an error are orphans all the same.
func (c *Coordinator) findOrphans(ctx context.Context, ids []txID) (map[txID]bool, error) {
	holders := map[int64]bool{}
	for _, tx := range ids {
		holders[tx.holder()] = true
	}

	ctx, cancel := context.WithTimeout(ctx, perDatabaseTimeout)
	defer cancel()
	goneHolders, err := c.locks.Leases.Gone(ctx, slices.Collect(maps.Keys(holders)))

	orphans := map[txID]bool{}
	for _, tx := range ids {
		if _, ok := c.active.Load(tx); ok {
			continue
		}
		// A transaction that began here, and is no longer active, has finished.
		beganHere := c.locks.Leases.Ours(tx.holder())
		if beganHere || slices.Contains(goneHolders, tx.holder()) {
			orphans[tx] = true
		}
	}
	return orphans, err
}

const messageBranchEnded = "dblock: a branch that was in doubt has been ended"

// recoverTransaction ends an orphan's branches, and reports whether it has ended any.
func (c *Coordinator) recoverTransaction(ctx context.Context, tx txID, branches []preparedBranch) (bool, error) {
	// An abort must be stored before any branch is rolled back, because the coordinator's decision to commit may be on its way.
	decision, err := c.decisions.abortUnlessDecided(ctx, tx)
	if err != nil {
		if c.commitRevivedCarrier(ctx, tx, branches) {
			c.host.Warn(messageBranchEnded, "id", string(tx), "decision", string(Commit))
			return true, nil // The next pass can read the decision, and ends the other branches.
		}
		return false, err
	}

	// The pin comes before the commits, because another process could delete the decision as soon as no branch is listed.
	mayComeBack := func(b preparedBranch) bool { return b.server.mayUndoCommit }
	if decision == Commit && slices.ContainsFunc(branches, mayComeBack) {
		if err := c.decisions.pin(ctx, tx); err != nil {
			return false, err
		}
	}
	return c.endBranches(ctx, branches, decision)
}

// endBranches carries out a stored decision, and reports whether it has ended any of the branches.
func (c *Coordinator) endBranches(ctx context.Context, branches []preparedBranch, decision Decision) (bool, error) {
	endedAny := false
	var failures error
	for _, b := range branches {
		p := b.participant
		err := b.end(ctx, decision)
		switch {
		case err == nil:
			endedAny = true
			c.host.Warn(messageBranchEnded, "id", string(b.xid.tx), "name", p.name, "decision", string(decision))
		case p.engine.isBranchUnavailable(err):
			// The error does not say whether the branch has ended, so that is left to the next listing.
		default:
			failures = errors.Join(failures, fmt.Errorf("%s: %w", p.name, err))
		}
	}
	return endedAny, failures
}

// end commits or rolls back the branch, on any connection of its participant.
func (b preparedBranch) end(ctx context.Context, decision Decision) error {
	p := b.participant
	statement := p.statements.rollBackPrepared
	if decision == Commit {
		statement = p.statements.commitPrepared
	}

	_, err := sqldb.CallWithTimeout(ctx, perDatabaseTimeout, func(ctx context.Context) (struct{}, error) {
		err := p.db.WithConn(ctx, func(conn *sql.Conn) error { return p.exec(ctx, conn, b.xid, statement) })
		return struct{}{}, err
	})
	return err
}

// warnOfElsewhere logs that a branch which recovery must leave alone is overdue.
// It logs once, and then not again until a pass has found no such branches.
func (c *Coordinator) warnOfElsewhere(ctx context.Context, elsewhere branchSet) error {
	if len(elsewhere) == 0 {
		c.warnedOfElsewhere.Store(false)
		return nil
	}

	now, err := sqldb.RetryWithTimeout(ctx, c.host.DB().Now)
	if err != nil {
		return err
	}
	for _, b := range elsewhere {
		if !c.isOverdue(b, now) {
			continue
		}
		alreadyWarned := c.warnedOfElsewhere.Swap(true)
		if !alreadyWarned {
			c.host.Warn("dblock: a branch stays prepared, and may not be this store's to end",
				"id", string(b.xid.tx),
				"name", b.participant.name,
				"cure", "if the store has been moved, run 'dblock xa --adopt'; "+
					"if a MySQL database has been renamed or left out, give it to 'dblock xa --recover' under its old name")
		}
	}
	return nil
}
