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

const minPatience = 2 * time.Second

// patience is how long a step that must be seen through is given, whatever has become of the caller's context.
func (c *Coordinator) patience() time.Duration {
	return min(max(c.timeout, minPatience), sqldb.Timeout)
}

var errAborted = errors.New("recovery has rolled the transaction back, since this process had lost its lock")

// commit leaves the branches that it has not ended to be rolled back.
func (t *Tx) commit(ctx context.Context) error {
	branches := t.all()
	switch len(branches) {
	case 0:
		return nil
	case 1:
		return t.commitAlone(ctx, branches[0])
	}
	t.committingSince.Store(new(time.Now()))
	err := t.each(func(b *Branch) error {
		if b.on.carriesDecision() {
			return b.verify(ctx)
		}
		if err := b.identify(ctx); err != nil {
			return fmt.Errorf("preparing the branch in %s: %w", b.on.name, err)
		}
		if err := b.send(ctx, b.on.prepare...); err != nil {
			t.leftOver.Store(true) // it may be prepared all the same, even after the others have been rolled back
			return fmt.Errorf("preparing the branch in %s: %w", b.on.name, err)
		}
		b.prepared = true
		return nil
	})
	if err != nil {
		return err
	}

	if err = t.decide(ctx, branches); sqldb.KindOf(err).InDoubt() {
		err = t.resolve(err)
	}
	if errors.Is(err, errs.ErrUnknownOutcome) {
		t.leftOver.Store(true)
		_ = t.each(func(b *Branch) error {
			b.discard() // on MySQL, nobody else can end the branch until then
			return nil
		})
	}
	if err != nil {
		return err
	}
	if failure := t.each(func(b *Branch) error { return b.finish(b.on.commit) }); failure != nil {
		t.leftOver.Store(true)
		failure = errs.Join(failure, t.pinIfUnsure(branches))
		t.c.host.Warn("dblock: a branch could not be committed, and is left to recovery", "id", string(t.id), "error", failure)
	} else {
		t.c.decisions.forget(t.id)
	}
	return nil
}

// pinIfUnsure is called after a commit has failed. The server may have carried that out in a way that will not last.
func (t *Tx) pinIfUnsure(branches []*Branch) error {
	if !slices.ContainsFunc(branches, func(b *Branch) bool { return !b.finished && b.server.mayUndoCommit }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(sqldb.Brief(context.Background()), t.c.patience())
	defer cancel()
	return t.c.decisions.pin(ctx, t.id)
}

// identify asks the branch's own connection which server it is on, since a pool may be in the middle of a move to another.
func (b *Branch) identify(ctx context.Context) (err error) {
	b.server, err = within(ctx, b, func(ctx context.Context) (server, error) { return b.on.serverOn(ctx, b.conn) })
	return err
}

func (b *Branch) verify(ctx context.Context) error {
	if b.on.verify == "" {
		return ctx.Err()
	}
	return sqldb.NothingWritten(b.send(ctx, b.on.verify))
}

func (t *Tx) commitAlone(ctx context.Context, b *Branch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.on.engine == sqldb.SQLite { // on the others, the commit itself fails if the branch has ended
		if err := b.verify(ctx); err != nil {
			return err
		}
	}
	statements := b.on.onePhase
	if b.on.alwaysPrepares {
		// A lone branch needs no decision. If it is left prepared, recovery rolls it back, and this call has not returned nil.
		statements = append(slices.Clone(b.on.prepare), b.on.commit)
	}
	err := b.finish(statements...)
	if sqldb.KindOf(err).InDoubt() {
		return unknown(err)
	}
	return err
}

func unknown(err error) error { return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error()) }

// decide tries to store the decision to commit. Only an error whose kind is in doubt may have.
func (t *Tx) decide(ctx context.Context, branches []*Branch) error {
	d := decision{id: t.id, commits: true, servers: map[string]string{}}
	for _, b := range branches {
		if !b.on.carriesDecision() {
			d.servers[b.on.name] = b.server.identity
			// On Postgres this coordinator's own commit is the hazard, and a pin that followed it might never be stored.
			d.pinned = d.pinned || b.on.engine == sqldb.Postgres && b.server.mayUndoCommit
		}
	}
	// The time is taken before the lock is looked at: see lateness.
	stamp := func() error {
		d.until = t.now().Add(lateness)
		if t.held.Err() != nil {
			return context.Cause(t.held)
		}
		return ctx.Err()
	}
	if i := slices.IndexFunc(branches, func(b *Branch) bool { return b.on.carriesDecision() }); i >= 0 {
		if err := stamp(); err != nil {
			return err
		}
		if err := t.c.decisions.carry(ctx, branches[i].conn, d); err != nil {
			branches[i].discard()
			return sqldb.NothingWritten(err)
		}
		return branches[i].finish(branches[i].on.onePhase...)
	}
	defer t.c.awaitStore()()
	var doubt error
	err := sqldb.Retry(ctx, func() error {
		if err := stamp(); err != nil {
			return err
		}
		err := t.c.decisions.propose(d)
		if sqldb.KindOf(err).InDoubt() {
			doubt, err = err, nil
		}
		return err
	})
	return errs.Join(doubt, err)
}

// resolve learns the decision after a write of it that got no answer. It tries to store the opposite, so that a late copy cannot change the answer.
func (t *Tx) resolve(doubt error) error {
	ctx, cancel := context.WithTimeout(sqldb.Brief(context.Background()), t.c.patience())
	defer cancel()
	defer t.c.awaitStore()()
	for pause := loop.OutagePauses(); ; {
		commits, err := t.c.decisions.abort(ctx, t.id)
		switch {
		case err == nil && commits:
			return nil
		case err == nil && t.held.Err() == nil:
			return fmt.Errorf("the decision got no answer, so the transaction was rolled back: %s", doubt.Error())
		// With the lock lost, a decision to commit may have been carried out and reaped.
		case err == nil, sqldb.IsBadSetup(err), !pause.Sleep(ctx):
			return unknown(doubt)
		}
	}
}

// rollBack ends the branches that are left. No decision to commit has been stored, or ever will be.
func (t *Tx) rollBack() {
	_ = t.each(func(b *Branch) error {
		if !b.prepared {
			return b.finish(b.on.abandon...) // if this fails, closing the connection does as much
		}
		err := b.finish(b.on.rollBack)
		if err != nil {
			t.leftOver.Store(true)
		}
		return err
	})
}
