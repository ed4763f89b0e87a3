package xa

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// A Branch is a transaction's part in one database. Its methods are like those of a *sql.Tx, except that a statement also
// ends with the transaction's context. Do not send a commit or a rollback through a branch. Close any rows before the
// function that was given to [Coordinator.Do] returns.
type Branch struct {
	tx            *Tx
	participant   *participant
	xid           xid
	conn          *sql.Conn
	releasePermit func()

	// inUse is read-locked by each of the user's calls, so the transaction can wait for those calls by taking the write lock.
	inUse sync.RWMutex
	// oneCall serializes the user's calls where an error may end the branch. Without it, another
	// goroutine's error could end the branch between a call's check and that call's statement.
	oneCall sync.Mutex

	// mu guards statements and guardedPool against concurrent calls of the user's.
	mu sync.Mutex
	// statements has everything that PrepareContext has opened, guardedPool included.
	statements []io.Closer
	// guardedPool is opened on demand. See statement.go.
	guardedPool *sql.DB

	state branchState
	// server is the server that prepares the branch. It is set just before the prepare.
	server server
	// released is set once the connection has been given back or closed, and the permit has been given up.
	released atomic.Bool
}

// A branchState is the last step of a branch that its database has acknowledged.
type branchState int

const (
	branchActive branchState = iota
	branchPrepared
	// branchFinished means committed or rolled back.
	branchFinished
)

// ExecContext runs a statement that returns no rows.
func (b *Branch) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	call := b.beginCall(ctx)
	defer call.end()
	defer call.cancel()

	if call.ctx.Err() != nil {
		return nil, context.Cause(call.ctx)
	}
	return b.conn.ExecContext(call.ctx, query, args...)
}

// QueryContext runs a query that returns rows.
func (b *Branch) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	// The call's context is not cancelled here, because the rows need it. The transaction's end frees it.
	call := b.beginCall(ctx)
	defer call.end()

	if call.ctx.Err() != nil {
		return nil, context.Cause(call.ctx)
	}
	return b.conn.QueryContext(call.ctx, query, args...)
}

// QueryRowContext runs a query that returns at most one row.
func (b *Branch) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	// As in QueryContext, the row needs the call's context.
	call := b.beginCall(ctx)
	defer call.end()

	if call.ctx.Err() != nil {
		// Only database/sql can make a Row that has an error. A pool sends nothing on a context that has ended.
		return b.participant.pool.QueryRowContext(call.ctx, query, args...)
	}
	return b.conn.QueryRowContext(call.ctx, query, args...)
}

// PrepareContext prepares a statement, which is closed when the transaction ends.
// Pass the transaction's context to the statement's methods.
func (b *Branch) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if !b.tx.coordinator.host.DB().HasOneWriter() {
		return b.prepareStatement(ctx, query)
	}

	// Each run of the statement must pass through beginCall, which checks
	// that the branch is still open, and watches for a deadlock through the store.
	pool, err := b.openGuardedPool()
	if err != nil {
		return nil, err
	}
	return pool.PrepareContext(ctx, query)
}

// prepareStatement returns the driver's own prepared statement.
func (b *Branch) prepareStatement(ctx context.Context, query string) (*sql.Stmt, error) {
	call := b.beginCall(ctx)
	defer call.end()
	defer call.cancel()

	if call.ctx.Err() != nil {
		return nil, context.Cause(call.ctx)
	}
	stmt, err := b.conn.PrepareContext(call.ctx, query)
	if err != nil {
		return nil, err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.statements = append(b.statements, stmt)
	return stmt, nil
}

// closeStatements waits for the calls that other goroutines have under way, and closes what PrepareContext has opened.
// The user's context must have ended, so that no new call opens anything.
func (b *Branch) closeStatements() {
	b.inUse.Lock()
	statements := b.statements
	b.inUse.Unlock()

	for _, statement := range statements {
		_ = statement.Close()
	}
}

// A userCall is one call of the user's on a branch.
type userCall struct {
	// ctx ends with the caller's context or with the transaction. If it has ended, nothing may be sent.
	ctx    context.Context
	cancel context.CancelFunc
	// end must be called when the call returns.
	end func()
}

// beginCall readies the branch for one of the user's calls.
func (b *Branch) beginCall(ctx context.Context) userCall {
	b.inUse.RLock()
	var call userCall
	call.ctx, call.cancel = async.Until(ctx, b.tx.userCtx)

	if !b.participant.traits.errorMayEndBranch {
		stopWatching := b.tx.watchForDeadlock(b.participant, waitForStatement)
		call.end = func() {
			stopWatching()
			b.inUse.RUnlock()
		}
		return call
	}

	b.oneCall.Lock()
	call.end = func() {
		b.oneCall.Unlock()
		b.inUse.RUnlock()
	}
	if call.ctx.Err() != nil {
		return call
	}
	if err := b.checkStillOpen(call.ctx); err != nil {
		b.tx.cancelUserCtx(err)
		// call.ctx would end a moment later, which is too late to stop this call's statement.
		call.ctx = b.tx.userCtx
	}
	return call
}

// checkStillOpen fails if an earlier error has ended the branch, after which each statement would commit by itself.
func (b *Branch) checkStillOpen(ctx context.Context) error {
	open, err := b.participant.engine.isStillOpen(ctx, b.conn)
	if open {
		return nil
	}
	return errs.Join(fmt.Errorf("dblock: an earlier error has ended the branch in %s", b.participant.name), err)
}
