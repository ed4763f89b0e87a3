package xa

import (
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file has the steps of the protocol that one branch takes on its own connection. commit.go puts them in order.

// minStepTimeout is the least time that a step is given, however short the transaction's Timeout is.
const minStepTimeout = 2 * time.Second

// stepTimeout limits a step that also ends with the transaction's context.
func (c *Coordinator) stepTimeout() time.Duration { return max(c.timeout, minStepTimeout) }

// finishTimeout limits a step that must be completed whatever has become of the transaction's context.
func (c *Coordinator) finishTimeout() time.Duration { return min(c.stepTimeout(), sqldb.Timeout) }

// begin takes a permit and a connection, and starts the branch. The caller holds the transaction's mutex.
func (b *Branch) begin(ctx context.Context) error {
	// A long transaction needs a permit from its pool. The pool must see which permits the transaction already has.
	permitCtx, cancel := async.Until(*b.tx.permits.Load(), ctx)
	defer cancel()
	permitted, releasePermit, err := b.participant.db.AcquireLongTxPermit(permitCtx)
	if err != nil {
		return err
	}
	b.releasePermit = releasePermit
	b.tx.permits.Store(new(context.WithoutCancel(permitted)))

	err = sqldb.Retry(ctx, func() error { return b.tryBegin(ctx) })
	if err != nil {
		b.release()
	}
	return err
}

// tryBegin makes one attempt to start the branch on a connection from the pool.
func (b *Branch) tryBegin(ctx context.Context) error {
	p := b.participant
	err := p.db.YieldToWriters(ctx)
	if err != nil {
		return err
	}

	b.conn, err = p.pool.Conn(ctx)
	if err != nil {
		return p.db.Classify(err)
	}

	err = p.exec(ctx, b.conn, b.xid, p.statements.begin...)
	if err != nil {
		sqldb.Discard(b.conn)
	}
	return err
}

// verify fails if the branch can no longer commit. It stands in for the prepare of a branch that commits in one phase.
func (b *Branch) verify(ctx context.Context) error {
	statement := b.participant.statements.verify
	if statement == "" {
		return ctx.Err()
	}
	return sqldb.NothingWritten(b.send(ctx, statement))
}

// prepare is the first phase of the commit. Once it has succeeded, the branch outlasts its connection and any crash.
func (b *Branch) prepare(ctx context.Context) error {
	// The branch's own connection is asked which server it is on, because the pool may be moving to another server.
	var err error
	b.server, err = runStep(ctx, b, func(ctx context.Context) (server, error) {
		return b.participant.identifyServer(ctx, b.conn)
	})
	if err != nil {
		return err
	}

	if err := b.send(ctx, b.participant.statements.prepare...); err != nil {
		// The prepare may take effect all the same, even after the other branches have been rolled back.
		b.tx.needsRecovery.Store(true)
		return err
	}
	b.state = branchPrepared
	return nil
}

// commitPrepared is the second phase of the commit.
func (b *Branch) commitPrepared() error {
	return b.finish(b.participant.statements.commitPrepared)
}

// commitOnePhase commits a branch that has not been prepared.
func (b *Branch) commitOnePhase() error {
	return b.finish(b.participant.statements.commitOnePhase...)
}

// prepareAndCommit sends both phases with no decision between them. It is only for a transaction's single branch.
func (b *Branch) prepareAndCommit() error {
	statements := b.participant.statements
	return b.finish(append(slices.Clone(statements.prepare), statements.commitPrepared)...)
}

// rollBack rolls the branch back, or leaves that to the database or to recovery.
func (b *Branch) rollBack() error {
	statements := b.participant.statements
	if b.state != branchPrepared {
		// A failure closes the connection, which also rolls the branch back.
		return b.finish(statements.rollBackActive...)
	}

	err := b.finish(statements.rollBackPrepared)
	if err != nil {
		b.tx.needsRecovery.Store(true)
	}
	return err
}

// finish sends the statements that end the branch, and gives the connection back. It ignores the transaction's context.
func (b *Branch) finish(statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), b.tx.coordinator.finishTimeout())
	defer cancel()
	if err := b.send(ctx, statements...); err != nil {
		return err
	}

	b.state = branchFinished
	_ = b.conn.Close()
	b.release()
	return nil
}

// send runs statements on the branch's connection, as one step.
func (b *Branch) send(ctx context.Context, statements ...string) error {
	_, err := runStep(ctx, b, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, b.participant.exec(ctx, b.conn, b.xid, statements...)
	})
	return err
}

// runStep runs one step with a time limit. After any failure the connection's
// state is unknown, so the connection is closed, and never goes back to its pool.
func runStep[T any](ctx context.Context, b *Branch, step func(context.Context) (T, error)) (T, error) {
	value, err := sqldb.CallWithTimeout(ctx, b.tx.coordinator.stepTimeout(), step)
	if err != nil {
		b.discardAfterFailedStep()
	}
	return value, err
}

// discardAfterFailedStep is like discard, but waits only briefly for the connection to close.
// A driver that cannot give up on a statement keeps its connection until that statement returns.
func (b *Branch) discardAfterFailedStep() {
	b.release()

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		sqldb.Discard(b.conn)
	}()
	select {
	case <-closed:
	case <-time.After(sqldb.HungDriverWait):
	}
}

// discard closes the branch's connection for good.
func (b *Branch) discard() {
	sqldb.Discard(b.conn)
	b.release()
}

// release marks the connection as gone, and gives up the branch's permit. Later calls do nothing.
func (b *Branch) release() {
	alreadyReleased := b.released.Swap(true)
	if !alreadyReleased {
		b.releasePermit()
	}
}
