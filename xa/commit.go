package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/sqldb"
)

// commit commits the transaction. If it fails, the caller must call rollBack for the branches that are still open.
func (t *Tx) commit(ctx context.Context) error {
	branches := t.allBranches()
	switch len(branches) {
	case 0:
		return nil
	case 1:
		return commitSingleBranch(ctx, branches[0])
	default:
		return t.commitInTwoPhases(ctx, branches)
	}
}

// commitSingleBranch commits a transaction that has only one branch, and therefore needs no decision.
func commitSingleBranch(ctx context.Context, b *Branch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// On the other engines, the commit itself fails if the branch has ended.
	if b.participant.traits.errorMayEndBranch {
		if err := b.verify(ctx); err != nil {
			return err
		}
	}

	var err error
	if b.participant.alwaysPrepares {
		// If the branch is left prepared, recovery rolls it back. That is right, because this call has then not returned nil.
		err = b.prepareAndCommit()
	} else {
		err = b.commitOnePhase()
	}
	if sqldb.KindOf(err).InDoubt() {
		return unknownOutcome(err)
	}
	return err
}

// commitInTwoPhases prepares the branches, stores the decision, and commits the branches.
// The order is what makes the transaction atomic: no branch commits before the decision, and once
// the decision is stored, every branch that has yet to commit is prepared, so recovery can commit it.
func (t *Tx) commitInTwoPhases(ctx context.Context, branches []*Branch) error {
	t.committingSince.Store(new(time.Now()))
	if err := t.prepareBranches(ctx); err != nil {
		return err
	}

	err := t.storeDecision(ctx, branches)
	if sqldb.KindOf(err).InDoubt() {
		err = t.resolveDoubt(err)
	}
	if errors.Is(err, errs.ErrUnknownOutcome) {
		// The decision may be to commit, so rollBack must find no open branch. The connections
		// are closed because, on MySQL, no other connection can end a branch until then.
		t.needsRecovery.Store(true)
		t.discardBranches()
	}
	if err != nil {
		return err
	}

	t.commitBranches(branches)
	return nil
}

// prepareBranches prepares every branch but the one that carries the decision, which it only verifies.
func (t *Tx) prepareBranches(ctx context.Context) error {
	return t.eachOpenBranch(func(b *Branch) error {
		if b.participant.carriesDecision() {
			return b.verify(ctx)
		}
		if err := b.prepare(ctx); err != nil {
			return fmt.Errorf("preparing the branch in %s: %w", b.participant.name, err)
		}
		return nil
	})
}

// storeDecision tries to store the decision to commit. After an error whose
// kind is in doubt, the decision may have been stored. After any other error it has not.
func (t *Tx) storeDecision(ctx context.Context, branches []*Branch) error {
	proposal := t.newProposal(branches)
	for _, b := range branches {
		if b.participant.carriesDecision() {
			return t.storeDecisionInBranch(ctx, b, proposal)
		}
	}
	return t.storeDecisionSeparately(ctx, proposal)
}

// newProposal returns the decision to commit these branches. Its deadline is not set yet.
func (t *Tx) newProposal(branches []*Branch) commitProposal {
	proposal := commitProposal{tx: t.id, servers: map[string]string{}}
	for _, b := range branches {
		p := b.participant
		if p.carriesDecision() {
			continue
		}
		proposal.servers[p.name] = b.server.identity

		// Here the hazard is this coordinator's own commit, and a pin that followed that commit might never be stored.
		if p.traits.mayUndoCoordinatorsCommit && b.server.mayUndoCommit {
			proposal.pinned = true
		}
	}
	return proposal
}

// decisionDeadline returns the time after which the database must refuse the decision to commit.
// It fails if the coordinator has lost its lock, or the transaction has ended.
func (t *Tx) decisionDeadline(ctx context.Context) (sqldb.Time, error) {
	// The time is read before the lock is checked, so the lock was still held at that time. See maxDecisionDelay.
	deadline := t.now().Add(maxDecisionDelay)
	if t.lockCtx.Err() != nil {
		return 0, context.Cause(t.lockCtx)
	}
	return deadline, ctx.Err()
}

// storeDecisionInBranch writes the decision in the branch that is in the store's database, and commits that branch.
// The branch's writes and the decision are therefore stored together or not at all.
func (t *Tx) storeDecisionInBranch(ctx context.Context, carrier *Branch, proposal commitProposal) error {
	deadline, err := t.decisionDeadline(ctx)
	if err != nil {
		return err
	}
	proposal.deadline = deadline

	if err := t.coordinator.decisions.insertCommitInBranch(ctx, carrier.conn, proposal); err != nil {
		// The branch is never sent a commit, so even an insert that got no answer has stored nothing.
		carrier.discard()
		return sqldb.NothingWritten(err)
	}
	return carrier.commitOnePhase()
}

// storeDecisionSeparately stores the decision by a statement of its own. It retries only while nothing can have been stored.
func (t *Tx) storeDecisionSeparately(ctx context.Context, proposal commitProposal) error {
	stopCounting := t.coordinator.countWaitForStore()
	defer stopCounting()

	var doubt error
	err := sqldb.Retry(ctx, func() error {
		deadline, err := t.decisionDeadline(ctx)
		if err != nil {
			return err
		}
		proposal.deadline = deadline

		err = t.coordinator.decisions.proposeCommit(proposal)
		if sqldb.KindOf(err).InDoubt() {
			doubt = err
			return nil // This ends the retries.
		}
		return err
	})
	return errs.Join(doubt, err)
}

// resolveDoubt learns the decision after a write of it that got no answer, and returns nil if the decision is to commit.
// A read would not be enough, because the write could still arrive afterwards. So resolveDoubt tries to store
// the decision to abort, and whichever decision was stored first stands.
func (t *Tx) resolveDoubt(doubt error) error {
	c := t.coordinator
	ctx, cancel := context.WithTimeout(sqldb.Brief(context.Background()), c.finishTimeout())
	defer cancel()
	stopCounting := c.countWaitForStore()
	defer stopCounting()

	retryDelays := loop.OutageBackoff()
	decision, err := c.decisions.abortUnlessDecided(ctx, t.id)
	for err != nil {
		if sqldb.IsBadSetup(err) || !retryDelays.Sleep(ctx) {
			return unknownOutcome(doubt)
		}
		decision, err = c.decisions.abortUnlessDecided(ctx, t.id)
	}

	if decision == Commit {
		return nil
	}
	if t.lockCtx.Err() != nil {
		// With the lock lost, an abort proves nothing: recovery may have carried out a decision to commit, and deleted it.
		return unknownOutcome(doubt)
	}
	return fmt.Errorf("the decision got no answer, so the transaction was rolled back: %s", doubt.Error())
}

func unknownOutcome(cause error) error {
	return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, cause.Error())
}

// commitBranches carries out a decision to commit that has been stored. It leaves any branch that fails to recovery.
func (t *Tx) commitBranches(branches []*Branch) {
	c := t.coordinator
	err := t.eachOpenBranch((*Branch).commitPrepared)
	if err == nil {
		c.decisions.deleteLater(t.id)
		return
	}

	t.needsRecovery.Store(true)
	err = errs.Join(err, t.pinAfterFailedCommit(branches))
	c.host.Warn("dblock: a branch could not be committed, and is left to recovery", "id", string(t.id), "error", err)
}

// pinAfterFailedCommit pins the decision if a server may have carried out a failed commit in a way that will not last.
// See retention.go.
func (t *Tx) pinAfterFailedCommit(branches []*Branch) error {
	mayComeBack := func(b *Branch) bool { return b.state != branchFinished && b.server.mayUndoCommit }
	if !slices.ContainsFunc(branches, mayComeBack) {
		return nil
	}

	ctx, cancel := context.WithTimeout(sqldb.Brief(context.Background()), t.coordinator.finishTimeout())
	defer cancel()
	return t.coordinator.decisions.pin(ctx, t.id)
}

// rollBack rolls back the branches that are still open. A branch is open
// at this point only if no decision to commit has been stored, or ever will be.
func (t *Tx) rollBack() {
	_ = t.eachOpenBranch((*Branch).rollBack)
}
