package xa

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Decision says what is to become of a prepared branch.
type Decision string

// The values of a [Decision].
const (
	// Undecided means that no decision is stored. The transaction will be
	// aborted, unless its coordinator is alive and stores the decision to commit first.
	Undecided Decision = "undecided"
	// Commit means that the decision to commit is stored.
	Commit Decision = "commit"
	// Abort means that the decision to roll back is stored.
	Abort Decision = "abort"
	// Elsewhere marks a branch that this coordinator will not end. Either the branch was made by the store from which
	// this store was copied or moved (see [Inspector.Adopt]), or it is on a MySQL or MariaDB server and is not known
	// to be in one of the coordinator's databases.
	Elsewhere Decision = "elsewhere"
)

// A Doubt is a branch that is prepared, and keeps its rows locked until it learns the decision.
type Doubt struct {
	// ID is the transaction's id. The name under which the database lists the branch starts with it.
	ID string
	// Database is the name of the database that lists the branch, as given to [Open] or [Inspect].
	Database string
	// Decision says what is to become of the branch.
	Decision Decision
	// Age is the time since the transaction began.
	Age time.Duration
}

// InDoubt lists this store's prepared branches, oldest first. The list may include a branch that another process is
// committing at this moment. If a database cannot be read, InDoubt returns the other databases' branches and an error.
//
// A branch whose decision is [Elsewhere] is listed only once it is older than the [TTL].
func (c *Coordinator) InDoubt(ctx context.Context) ([]Doubt, error) {
	if err := c.host.Err(); err != nil {
		return nil, err
	}
	// The pools may be full of requests that wait for these very branches, so the reserved connections are allowed.
	ctx = sqldb.Brief(ctx)

	first := c.listAll(ctx)
	listErr := errs.Wrap(first.err, "listing prepared transactions")
	if len(first.ours) == 0 && len(first.elsewhere) == 0 {
		return nil, listErr
	}

	decided, err := c.decisions.readWithRetries(ctx, first.ours.transactions())
	if err != nil {
		return nil, errs.Wrap(err, "reading the decisions")
	}
	now, err := sqldb.RetryWithTimeout(ctx, c.host.DB().Now)
	if err != nil {
		return nil, errs.Wrap(err, "reading the time")
	}

	// A branch may have committed since it was listed, and its decision may have
	// been deleted. The branch would pass for an undecided one without a second listing.
	second := c.listAll(ctx)

	var doubts []Doubt
	for _, b := range first.ours {
		if second.showsEnded(b) || c.isMakingProgress(b.xid.tx) {
			continue
		}
		decision := Undecided
		if stored, ok := decided[b.xid.tx]; ok {
			decision = stored.decision()
		}
		doubts = append(doubts, newDoubt(b, decision, now))
	}
	for _, b := range first.elsewhere {
		if !second.showsEnded(b) && c.isOverdue(b, now) {
			doubts = append(doubts, newDoubt(b, Elsewhere, now))
		}
	}

	slices.SortFunc(doubts, oldestFirst)
	return doubts, listErr
}

func newDoubt(b preparedBranch, decision Decision, now sqldb.Time) Doubt {
	return Doubt{
		ID:       string(b.xid.tx),
		Database: b.participant.name,
		Decision: decision,
		Age:      max(now.Sub(b.xid.tx.began()), 0),
	}
}

func oldestFirst(a, b Doubt) int {
	return cmp.Or(
		cmp.Compare(txID(a.ID).began(), txID(b.ID).began()),
		cmp.Compare(a.ID, b.ID),
		cmp.Compare(a.Database, b.Database),
	)
}

// slowCommit is how long a commit may take before it counts as unusually slow.
const slowCommit = 2 * time.Second

// isMakingProgress reports whether a transaction is under way here, and has not been committing for unusually long.
func (c *Coordinator) isMakingProgress(tx txID) bool {
	active, ok := c.active.Load(tx)
	if !ok {
		return false
	}
	since := active.(*Tx).committingSince.Load()
	return since == nil || time.Since(*since) < slowCommit
}

// isOverdue reports whether a branch is so old that the store which is responsible for it should have ended it.
func (c *Coordinator) isOverdue(b preparedBranch, now sqldb.Time) bool {
	return now.Sub(b.xid.tx.began()) > c.ttl()
}
