package xa

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A participant is one of a coordinator's databases.
type participant struct {
	// name is the user's name for the database.
	name string
	// tag ends the name of each of the participant's branches.
	tag  string
	pool *sql.DB
	db   *sqldb.DB

	engine     engine
	statements branchStatements
	traits     engineTraits

	// isStore is set for the store's own database.
	isStore bool
	// listable is set if the participant can prepare branches and list them. Only the store's own database may lack that.
	listable bool
	// alwaysPrepares is set if a crash of the server can undo a commit in one phase.
	alwaysPrepares bool
	// lastIdentity is the identity of the server that answered the last listing.
	lastIdentity atomic.Pointer[string]
}

// A server is what a connection has found at a participant's address.
type server struct {
	// identity tells the server's process from any other: a copy of its files, a replica, or the same server after a restart.
	identity string
	standby  bool
	// mayUndoCommit is set if a branch that the server has stopped listing can come back. See retention.go.
	mayUndoCommit bool
}

// openParticipant checks that a database can take part, and returns it as a participant. The caller must close its db.
func openParticipant(ctx context.Context, host optin.Host, name string, pool *sql.DB) (*participant, error) {
	if err := check.Name("database's name", name); err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, errs.Invalid("the *sql.DB is nil")
	}

	db, err := openDatabase(ctx, pool)
	if err != nil {
		return nil, err
	}
	db.CopyReservePolicy(host.DB())

	p := newParticipant(name, db, host.DB())
	p.warnOfUnsafeSettings(host)
	if err := p.inspect(ctx); err != nil {
		db.Close()
		return nil, err
	}
	return p, nil
}

// openDatabase finds out a pool's engine, version and settings. The caller must close the result.
func openDatabase(ctx context.Context, pool *sql.DB) (*sqldb.DB, error) {
	detected, err := sqldb.Detect(ctx, pool)
	if err != nil {
		return nil, err
	}

	// The default prefix is valid. Any prefix would do, because no table of dblock's is touched in a participant.
	prefix, _ := sqldb.ParsePrefix(sqldb.DefaultPrefix)
	db, err := sqldb.Open(ctx, pool, detected, prefix)
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func newParticipant(name string, db, storeDB *sqldb.DB) *participant {
	e := engineOf(db)
	return &participant{
		name:       name,
		tag:        e.branchTag(db, name),
		pool:       db.Pool(),
		db:         db,
		engine:     e,
		statements: e.statements(),
		traits:     e.traits(),
		isStore:    db.Pool() == storeDB.Pool() || db.SameFile(storeDB),
	}
}

func (p *participant) warnOfUnsafeSettings(host optin.Host) {
	if p.isStore {
		return // The store reports its own database's settings.
	}
	for _, warning := range p.db.Warnings {
		if warning.Unsafe {
			host.Warn("dblock: a database may lose commits, and then a transaction can be half done",
				"name", p.name, "finding", warning.Finding, "cure", warning.Cure)
		}
	}
}

// inspect sets alwaysPrepares and listable, and fails if the database cannot take part.
func (p *participant) inspect(ctx context.Context) error {
	if err := p.engine.inspectServer(ctx, p); err != nil {
		return err
	}

	err := p.engine.checkCanPrepare(ctx, p)
	p.listable = err == nil
	if p.isStore && errors.Is(err, errs.ErrInvalid) {
		return nil // The store's own database can take part without a prepare.
	}
	return err
}

// carriesDecision reports whether the participant's branch is not prepared, but stores the decision and commits in one phase.
func (p *participant) carriesDecision() bool { return p.isStore && !p.alwaysPrepares }

// sharesBranchWith reports whether a transaction has one branch for both participants.
// The store's database has only one branch, under however many names it was given.
func (p *participant) sharesBranchWith(other *participant) bool {
	return p == other || (p.isStore && other.isStore)
}

// tagUnderName returns the tag that the participant's branches would have if its database had the given name.
func (p *participant) tagUnderName(name string) string { return p.engine.branchTag(p.db, name) }

// databaseDigest stands for the participant's database in the registry. It is used where a server lists all of its databases.
func (p *participant) databaseDigest() string { return digest(p.db.Prefix.Schema()) }
