package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Tx is one transaction across databases. It is safe for concurrent use, and ends when the function that was given it returns.
type Tx struct {
	c    *Coordinator
	id   id
	held context.Context
	now  optin.Now
	// open ends when the user's statements must.
	open context.Context
	end  context.CancelCauseFunc
	// cut ends the whole transaction, as its Timeout does.
	cut context.CancelCauseFunc
	// seats has the values by which the pools recognise a caller that has a seat. It never ends.
	seats atomic.Pointer[context.Context]
	// blocksStore is set once the transaction has the store's only writer. See deadlock.go.
	blocksStore atomic.Bool
	// committingSince is set when the branches start to prepare.
	committingSince atomic.Pointer[time.Time]
	// leftOver is set if a branch may be prepared, and this transaction will not end it.
	leftOver atomic.Bool

	mu       sync.Mutex
	branches []*Branch
}

// A Branch is a transaction's part in one database. Its methods are those of a *sql.Tx, and their statements
// also end with the transaction's context. Do not commit or roll back through it, and close any rows before the function returns.
type Branch struct {
	tx   *Tx
	on   *participant
	xid  xid
	conn *sql.Conn

	// using is held for reading by each of the user's calls.
	using sync.RWMutex
	// oneCall keeps another goroutine's error from ending SQLite's transaction between a call's check and its statement.
	oneCall sync.Mutex
	mu      sync.Mutex
	// statements has what PrepareContext has opened. guarded is among them, if there is one: see statement.go.
	statements []io.Closer
	guarded    *sql.DB
	leaveSeat  func()

	// finished is set once the database has acknowledged the branch's end.
	prepared, finished bool
	server             server
	// ended is set once its connection has been given back, or closed.
	ended atomic.Bool
}

// On returns the transaction's branch in the named database, and begins that at the first call. It has a connection until the transaction ends.
func (t *Tx) On(ctx context.Context, name string) (*Branch, error) {
	p := t.c.participants[name]
	if p == nil {
		return nil, errs.Invalid("the coordinator has no database %.60q", name)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open.Err() != nil {
		return nil, errs.Wrap(context.Cause(t.open), "beginning a branch")
	}
	for _, b := range t.branches {
		// The store's database has one branch, under whatever names.
		if b.on == p || b.on.own && p.own {
			return b, nil
		}
	}
	ctx, cancel := async.Until(ctx, t.open)
	defer cancel()
	defer t.watchWait(p, forConnection)()
	if p.own && len(t.branches) > 0 {
		defer t.c.awaitStore()()
	}
	b := &Branch{tx: t, on: p, xid: xid{t.id, p.tag}}
	if err := b.begin(ctx); err != nil {
		return nil, errs.Wrap(errs.Join(err, context.Cause(ctx)), "beginning a branch in "+name)
	}
	if p.own && p.db.HasOneWriter() {
		t.blocksStore.Store(true)
	}
	t.branches = append(t.branches, b)
	return b, nil
}

// begin takes a seat and a connection, and starts the branch. The caller holds the transaction's mutex.
func (b *Branch) begin(ctx context.Context) error {
	p := b.on
	waiting, cancel := async.Until(*b.tx.seats.Load(), ctx)
	defer cancel()
	seated, leave, err := p.db.Seat(waiting)
	if err != nil {
		return err
	}
	b.leaveSeat = leave
	b.tx.seats.Store(new(context.WithoutCancel(seated)))

	err = sqldb.Retry(ctx, func() (err error) {
		if err := p.db.YieldToWriters(ctx); err != nil {
			return err
		}
		b.conn, err = p.pool.Conn(ctx)
		if err != nil {
			return p.engine.Classify(err)
		}
		err = p.exec(ctx, b.conn, b.xid, p.begin...)
		if err != nil {
			sqldb.Discard(b.conn)
		}
		return err
	})
	if err != nil {
		b.end()
	}
	return err
}

// A seatedContext shows the seats that a transaction takes after its function has been
// given its context. A call that the function makes with it then never waits for the transaction's own seat.
type seatedContext struct {
	context.Context
	tx *Tx
}

func (c seatedContext) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return (*c.tx.seats.Load()).Value(key)
}

// use readies the branch for one of the user's calls, and returns its context. If that has ended, nothing may be sent. done ends the call.
func (b *Branch) use(ctx context.Context) (_ context.Context, cancel context.CancelFunc, done func()) {
	b.using.RLock()
	ctx, cancel = async.Until(ctx, b.tx.open)
	if b.on.engine != sqldb.SQLite {
		waited := b.tx.watchWait(b.on, forStatement)
		return ctx, cancel, func() {
			waited()
			b.using.RUnlock()
		}
	}

	b.oneCall.Lock()
	if ctx.Err() == nil {
		if err := b.checkStillOpen(ctx); err != nil {
			b.tx.end(err)
			ctx = b.tx.open
		}
	}
	return ctx, cancel, func() {
		b.oneCall.Unlock()
		b.using.RUnlock()
	}
}

// checkStillOpen is for SQLite, where an error can end the transaction, after which each statement would commit by itself.
// If its BEGIN succeeds, the new transaction lacks the savepoint without which the branch does not commit.
func (b *Branch) checkStillOpen(ctx context.Context) error {
	_, err := b.conn.ExecContext(context.WithoutCancel(ctx), `BEGIN`)
	if err != nil && strings.Contains(err.Error(), "within a transaction") {
		return nil
	}
	return errs.Join(fmt.Errorf("dblock: an earlier error has ended the branch in %s", b.on.name), err)
}

// ExecContext runs a statement that returns no rows.
func (b *Branch) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	ctx, cancel, done := b.use(ctx)
	defer done()
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return b.conn.ExecContext(ctx, query, args...)
}

// QueryContext runs a query.
func (b *Branch) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	ctx, _, done := b.use(ctx) // the rows need the context, and the transaction's end frees it
	defer done()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return b.conn.QueryContext(ctx, query, args...)
}

// QueryRowContext runs a query that returns at most one row.
func (b *Branch) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	ctx, _, done := b.use(ctx)
	defer done()
	if ctx.Err() != nil {
		return b.on.pool.QueryRowContext(ctx, query, args...) // a pool sends nothing then, and only it can make a Row that has an error
	}
	return b.conn.QueryRowContext(ctx, query, args...)
}

// PrepareContext prepares a statement, which is closed when the transaction ends. Give its calls the transaction's context.
func (b *Branch) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if !b.tx.c.host.DB().HasOneWriter() {
		return b.prepare(ctx, query)
	}
	// Each call must pass through use, which checks SQLite's transaction and watches for a deadlock through the store.
	pool, err := b.statementPool()
	if err != nil {
		return nil, err
	}
	return pool.PrepareContext(ctx, query)
}

// prepare returns the driver's own statement.
func (b *Branch) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	ctx, cancel, done := b.use(ctx)
	defer done()
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	stmt, err := b.conn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.statements = append(b.statements, stmt)
	return stmt, nil
}

// run calls the user's function. When it returns, or panics, no statement of the user's can run any more.
func (t *Tx) run(ctx context.Context, fn func(context.Context, *Tx) error) (err error) {
	t.seats.Store(new(context.WithoutCancel(ctx)))
	t.open, t.end = context.WithCancelCause(seatedContext{ctx, t})
	// Only closing a connection ends its branch safely while the function may be using it.
	discarded := make(chan struct{})
	unhook := context.AfterFunc(ctx, func() {
		defer close(discarded)
		_ = t.each(func(b *Branch) error {
			b.discard()
			return nil
		})
	})
	defer func() {
		t.end(sql.ErrTxDone)
		if !unhook() {
			<-discarded
			err = errs.Join(err, errs.Join(ctx.Err(), context.Cause(ctx)))
		}
		for _, b := range t.all() {
			b.using.Lock() // to wait for calls that other goroutines have under way
			statements := b.statements
			b.using.Unlock()
			for _, statement := range statements {
				_ = statement.Close()
			}
		}
	}()
	return fn(t.open, t)
}

func (t *Tx) all() []*Branch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.branches
}

// each calls fn for every branch that has not ended, side by side.
func (t *Tx) each(fn func(*Branch) error) error {
	branches := t.all()
	failures := make([]error, len(branches))
	var wg sync.WaitGroup
	for i, b := range branches {
		if !b.ended.Load() {
			wg.Go(func() { failures[i] = fn(b) })
		}
	}
	wg.Wait()
	return errors.Join(failures...)
}

// within runs a step of the protocol. After any failure the connection's state is unknown, so it never goes back to its pool.
func within[T any](ctx context.Context, b *Branch, step func(context.Context) (T, error)) (T, error) {
	value, err := sqldb.Within(ctx, max(b.tx.c.timeout, minPatience), step)
	if err != nil {
		b.end()
		// A driver that cannot give up on a statement keeps its connection until that returns.
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			sqldb.Discard(b.conn)
		}()
		select {
		case <-closed:
		case <-time.After(sqldb.Straggle):
		}
	}
	return value, err
}

func (b *Branch) send(ctx context.Context, statements ...string) error {
	_, err := within(ctx, b, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, b.on.exec(ctx, b.conn, b.xid, statements...)
	})
	return err
}

// finish is send for the statements that end the branch. It does not heed the caller's context.
func (b *Branch) finish(statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), b.tx.c.patience())
	defer cancel()
	err := b.send(ctx, statements...)
	if err == nil {
		b.finished = true
		_ = b.conn.Close()
		b.end()
	}
	return err
}

func (b *Branch) discard() {
	sqldb.Discard(b.conn)
	b.end()
}

func (b *Branch) end() {
	if !b.ended.Swap(true) {
		b.leaveSeat()
	}
}
