package xa

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
)

// A carrier is a branch in the store's database that stores the decision along with its own writes, and commits in one phase.
//
// With a binary log, a crash of MariaDB can turn a branch that it has committed in one phase into a prepared one. This release
// sends no such commit to that server, but earlier releases sent one for the carrier. The carrier then comes back with the
// decision's row locked and uncommitted, so nobody can read or store the decision until the carrier has ended.

// commitRevivedCarrier commits the transaction's carrier, if that is among the prepared branches. It reports whether it did.
// To commit is always right: the coordinator had asked for that, and may have gone on to commit the other branches.
func (c *Coordinator) commitRevivedCarrier(ctx context.Context, tx txID, branches []preparedBranch) bool {
	if !c.decisions.engine.traits().mayReviveCarrier {
		return false
	}
	decision, err := sqldb.CallWithTimeout(ctx, perDatabaseTimeout, func(ctx context.Context) (storedDecision, error) {
		return c.decisions.readUncommitted(ctx, tx)
	})
	if err != nil || !decision.commits {
		return false
	}

	for _, b := range branches {
		// A decision names every branch but its carrier.
		if b.participant.traits.mayReviveCarrier && !decision.namesBranch(b) {
			return b.end(ctx, Commit) == nil
		}
	}
	return false
}
