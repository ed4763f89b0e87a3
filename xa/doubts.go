package xa

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Decision is what has been settled for a transaction.
type Decision string

// The decisions.
const (
	// Undecided ends as an abort, unless its coordinator is alive and gets there first.
	Undecided Decision = "undecided"
	Commit    Decision = "commit"
	Abort     Decision = "abort"
	// Elsewhere marks a branch that this coordinator will not end. Either it was made by the store from which this one was
	// copied or moved (see [Inspector.Adopt]), or it is on a MySQL server but not known to be in one of the coordinator's databases.
	Elsewhere Decision = "elsewhere"
)

func decisionOf(commits bool) Decision {
	if commits {
		return Commit
	}
	return Abort
}

// A Doubt is a branch that is prepared, and keeps its rows locked until it learns the decision.
type Doubt struct {
	// ID is the transaction's, and starts the name that the database lists the branch under.
	ID       string
	Database string
	Decision Decision
	// Age is the time since the transaction began.
	Age time.Duration
}

// InDoubt lists this store's prepared branches, oldest first. That may include one that another process is committing at this
// moment. If a database cannot be read it returns the others' branches, along with the error.
//
// A branch that is decided [Elsewhere] is listed once it is older than the [TTL].
func (c *Coordinator) InDoubt(ctx context.Context) ([]Doubt, error) {
	if err := c.host.Err(); err != nil {
		return nil, err
	}
	ctx = sqldb.Brief(ctx) // the pools may be full of requests that wait for these very branches
	first := c.list(ctx)
	if len(first.ours)+len(first.elsewhere) == 0 {
		return nil, errs.Wrap(first.err, "listing prepared transactions")
	}
	decided, err := c.decisions.readAll(ctx, first.transactions())
	if err != nil {
		return nil, errs.Wrap(err, "reading the decisions")
	}
	now, err := sqldb.Fetch(ctx, c.host.DB().Now)
	if err != nil {
		return nil, errs.Wrap(err, "reading the time")
	}
	// A branch may have committed since it was listed, and its decision have been deleted. It would pass for an undecided one.
	second := c.list(ctx)
	hasEnded := func(x xid, at place) bool { return second.identities[at.server.identity] && !second.has(x) }

	var doubts []Doubt
	add := func(x xid, at place, decision Decision) {
		doubts = append(doubts, Doubt{ID: string(x.id), Database: at.name, Decision: decision, Age: max(now.Sub(x.id.began()), 0)})
	}
	for x, at := range first.ours {
		if hasEnded(x, at) || c.isMakingProgress(x.id) {
			continue
		}
		if row, found := decided[x.id]; found {
			add(x, at, decisionOf(row.commits))
		} else {
			add(x, at, Undecided)
		}
	}
	for x, at := range first.elsewhere {
		if !hasEnded(x, at) && c.isOverdue(x, now) {
			add(x, at, Elsewhere)
		}
	}
	slices.SortFunc(doubts, func(a, b Doubt) int {
		return cmp.Or(cmp.Compare(id(a.ID).began(), id(b.ID).began()), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Database, b.Database))
	})
	return doubts, errs.Wrap(first.err, "listing prepared transactions")
}

func (l listing) has(x xid) bool {
	_, ours := l.ours[x]
	_, elsewhere := l.elsewhere[x]
	return ours || elsewhere
}

// isMakingProgress reports whether a transaction is under way here, and has not been committing for unusually long.
func (c *Coordinator) isMakingProgress(tx id) bool {
	t, active := c.active.Load(tx)
	if !active {
		return false
	}
	since := t.(*Tx).committingSince.Load()
	return since == nil || time.Since(*since) < minPatience
}

// isOverdue reports whether a branch is old enough that whoever answers for it should have ended it.
func (c *Coordinator) isOverdue(x xid, now sqldb.Time) bool { return now.Sub(x.id.began()) > c.ttl() }
