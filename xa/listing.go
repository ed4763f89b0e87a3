package xa

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// perDatabaseTimeout is how long one database may hold up the recovery of the others.
const perDatabaseTimeout = 3 * time.Second

var errStandby = errors.New("the server is a standby, which does not list prepared transactions")

// A preparedBranch is a branch that a database has listed.
type preparedBranch struct {
	xid xid
	// participant is the database that listed the branch, and through which the branch can be ended.
	participant *participant
	// server is the server that answered for the participant.
	server server
}

// A branchSet has one entry for a branch, although every participant on one MySQL server lists it.
type branchSet map[xid]preparedBranch

// byTransaction groups the branches by their transactions.
func (s branchSet) byTransaction() map[txID][]preparedBranch {
	groups := map[txID][]preparedBranch{}
	for _, b := range s {
		groups[b.xid.tx] = append(groups[b.xid.tx], b)
	}
	return groups
}

// transactions returns the transactions that have a branch in the set, each of them once.
func (s branchSet) transactions() []txID {
	return slices.Collect(maps.Keys(s.byTransaction()))
}

// A listing is what all of the coordinator's databases have prepared.
type listing struct {
	// ours has the branches that this store has made in the coordinator's databases. Recovery ends only these.
	ours branchSet
	// elsewhere has the branches whose store's name is in the registry, but which may belong to another location or database.
	elsewhere branchSet
	// seenTransactions has every transaction of which a branch was listed, whichever store it belongs to.
	seenTransactions map[txID]bool
	// answeredServers has the identity of each server that answered.
	answeredServers map[string]bool
	// err says what the listing may lack.
	err error
}

// showsEnded reports whether the server that had listed b has answered for this listing, and no longer lists b.
func (l listing) showsEnded(b preparedBranch) bool {
	_, ours := l.ours[b.xid]
	_, elsewhere := l.elsewhere[b.xid]
	return l.answeredServers[b.server.identity] && !ours && !elsewhere
}

// listAll asks every database what it has prepared, and works out which store each branch belongs to.
func (c *Coordinator) listAll(ctx context.Context) listing {
	l := listing{
		seenTransactions: map[txID]bool{},
		answeredServers:  map[string]bool{},
		err:              c.unreachable,
	}
	var branches []preparedBranch
	for _, part := range c.listEachParticipant(ctx) {
		if part.err != nil {
			l.err = errors.Join(l.err, fmt.Errorf("%s: %w", part.participant.name, part.err))
			continue
		}
		l.answeredServers[part.server.identity] = true
		for _, x := range part.xids {
			l.seenTransactions[x.tx] = true
			branches = append(branches, preparedBranch{xid: x, participant: part.participant, server: part.server})
		}
	}

	// Usually every branch is plainly ours, and the store's database need not be read.
	l.ours, l.elsewhere = classifyBranches(branches, c.registry.lastRead.Load(), nil)
	if len(l.elsewhere) == 0 && len(l.ours.transactions()) == len(l.seenTransactions) {
		return l
	}

	// Another process may have registered a name or a tag since the registry was last read.
	registered, err := c.registry.read(ctx)
	if err != nil {
		l.err = errors.Join(l.err, err)
		return l
	}
	_, unplaced := classifyBranches(branches, registered, nil)

	// A branch's decision may still show that the branch is in one of the coordinator's databases.
	decided, err := c.decisions.readWithRetries(ctx, unplaced.transactions())
	l.err = errors.Join(l.err, err)
	l.ours, l.elsewhere = classifyBranches(branches, registered, decided)
	return l
}

// classifyBranches returns the two sets of a listing. It leaves out the branches of unrelated stores. decided may be nil.
func classifyBranches(
	branches []preparedBranch, registered *registrations, decided map[txID]storedDecision,
) (ours, elsewhere branchSet) {
	ours = branchSet{}
	elsewhere = branchSet{}
	for _, b := range branches {
		storeName := b.xid.tx.storeName()
		if !registered.knows(storeName) {
			continue
		}

		// Another participant on the same server may have listed the branch already.
		_, alreadyOurs := ours[b.xid]
		isOurs := registered.owns(storeName) && b.isInParticipantsDatabase(registered, decided[b.xid.tx])
		if !isOurs {
			if !alreadyOurs {
				elsewhere[b.xid] = b
			}
			continue
		}

		// Of the participants that can end the branch, the one that has the branch's tag is preferred.
		if !alreadyOurs || b.xid.tag == b.participant.tag {
			ours[b.xid] = b
			delete(elsewhere, b.xid)
		}
	}
	return ours, elsewhere
}

// isInParticipantsDatabase reports whether the branch is in the database of the participant that listed it, whatever
// name that database had when the branch was made. A server may list the branches of all its databases. A branch in
// another database may belong to a copy of the store that the registry cannot tell from this store.
func (b preparedBranch) isInParticipantsDatabase(registered *registrations, decision storedDecision) bool {
	p := b.participant
	if !p.traits.listsWholeServer || b.xid.tag == p.tag {
		return true
	}
	if registered.databaseOfTag[b.xid.tag] == p.databaseDigest() {
		return true
	}
	// Earlier releases registered no tags, but a decision to commit has its participants' names.
	return decision.namesBranch(b)
}

// namesBranch reports whether b has the tag that its participant's database gets under one of the names in the decision.
func (d storedDecision) namesBranch(b preparedBranch) bool {
	for name := range d.servers {
		if b.participant.tagUnderName(name) == b.xid.tag {
			return true
		}
	}
	return false
}

// A participantListing is one participant's part of a listing.
type participantListing struct {
	participant *participant
	server      server
	xids        []xid
	err         error
}

// hasBranchOwnedBy reports whether any of the listed branches was made by the store that has these registrations.
func (l participantListing) hasBranchOwnedBy(registered *registrations) bool {
	return slices.ContainsFunc(l.xids, func(x xid) bool { return registered.owns(x.tx.storeName()) })
}

// listEachParticipant asks the listable participants concurrently, and returns their answers in the order of their names.
func (c *Coordinator) listEachParticipant(ctx context.Context) []participantListing {
	names := slices.Sorted(maps.Keys(c.participants))
	names = slices.DeleteFunc(names, func(name string) bool { return !c.participants[name].listable })

	parts := make([]participantListing, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() { parts[i] = c.participants[name].list(ctx) })
	}
	wg.Wait()
	return parts
}

// list asks the participant what it has prepared, with a time limit and with retries.
func (p *participant) list(ctx context.Context) participantListing {
	var part participantListing
	err := sqldb.Retry(ctx, func() error {
		began := time.Now()
		var err error
		part, err = sqldb.CallWithTimeout(ctx, perDatabaseTimeout, p.queryPrepared)

		// Only a quick failure, as of a connection that had gone stale, is worth another attempt.
		if err != nil && time.Since(began) > perDatabaseTimeout/2 {
			return sqldb.WithKind(sqldb.Rejected, err)
		}
		return err
	})
	if err == nil && part.server.standby {
		err = errStandby
	}

	part.participant = p
	part.err = err
	return part
}
