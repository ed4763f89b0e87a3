package xa

import (
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// This file says when a decision may be deleted.
//
// A branch with no decision is rolled back. So a decision to commit is deleted only on proof that no branch can come back
// and ask for it. There are two proofs:
//
//  1. The transaction's coordinator has seen each branch commit, on the connection that prepared the branch.
//  2. The coordinator has gone, and each server process that prepared a branch has since listed no branch of the transaction.
//     A server that has been restarted proves nothing: it cannot be told from a copy, and the original may still have the branch.
//
// The second proof fails once a commit has been sent that a server may hide and yet undo. MariaDB does that to a commit
// that comes while the coordinator's connection is closing, and Postgres to a commit whose wait for a standby is cancelled.
// The decision is then pinned, which means that only the first proof deletes it.
// So the table grows only by the transactions that a failure has caught.

// A decision to abort is deleted by age, so no decision to commit may be stored after that. The database refuses a decision
// to commit that arrives more than maxDecisionDelay after its coordinator last knew that it had its lock. A decision to
// abort is stored only after that moment, and then stays for keepAbortsFor, which is far longer.
const (
	maxDecisionDelay = 30 * time.Second
	keepAbortsFor    = time.Hour
)

// lingerAge is the age by which a coordinator has usually deleted its decision to commit.
const lingerAge = 2 * time.Second

// abandonedDecisions returns some of the lingering decisions to commit whose coordinators have finished or died.
// That is the first half of the second proof. A listing that begins afterwards may supply the other half.
func (c *Coordinator) abandonedDecisions(ctx context.Context) ([]storedDecision, error) {
	lingering, err := sqldb.RetryWithTimeout(ctx, c.decisions.nextLingering)
	if err != nil {
		return nil, err
	}

	// To find out whether a coordinator has gone takes a lock, which would be wasted on a decision that no listing can clear.
	lastServers := c.lastListedServers()
	clearable := slices.DeleteFunc(lingering, func(d storedDecision) bool { return !d.preparedOnlyOn(lastServers) })

	ids := make([]txID, len(clearable))
	for i, d := range clearable {
		ids[i] = d.tx
	}
	orphans, err := c.findOrphans(ctx, ids)
	abandoned := slices.DeleteFunc(clearable, func(d storedDecision) bool { return !orphans[d.tx] })
	return abandoned, err
}

// lastListedServers returns the identities of the servers that answered the participants' last listings.
func (c *Coordinator) lastListedServers() map[string]bool {
	identities := map[string]bool{}
	for _, p := range c.participants {
		identity := p.lastIdentity.Load()
		if identity != nil {
			identities[*identity] = true
		}
	}
	return identities
}

// deleteClearedDecisions deletes the abandoned decisions for which a listing completes the second proof.
// The listing must have begun after the decisions were found to be abandoned.
func (c *Coordinator) deleteClearedDecisions(ctx context.Context, abandoned []storedDecision, listed listing) error {
	var cleared []storedDecision
	for _, d := range abandoned {
		if d.preparedOnlyOn(listed.answeredServers) && !listed.seenTransactions[d.tx] {
			cleared = append(cleared, d)
		}
	}
	return c.decisions.deleteUnlessPinned(ctx, cleared)
}

// preparedOnlyOn reports whether every server that prepared one of the decision's branches is among these identities.
func (d storedDecision) preparedOnlyOn(identities map[string]bool) bool {
	for _, identity := range d.servers {
		if !identities[identity] {
			return false
		}
	}
	return true
}
