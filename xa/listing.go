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

// A listing is what the databases have prepared.
type listing struct {
	// ours has the branches that this store has made in the coordinator's databases, with a place where each can be ended.
	ours map[xid]place
	// elsewhere has those that bear a name which the registry knows, but that another location or database may answer for.
	elsewhere map[xid]place
	// listed has every transaction of which a branch was seen, whoever's it is.
	listed map[id]bool
	// identities has those of the servers that answered.
	identities map[string]bool
	// err says what the listing may lack.
	err error
}

// A place is a participant, and the server that answered for it.
type place struct {
	*participant
	server server
}

// An answer is one participant's part of a listing.
type answer struct {
	place
	branches []xid
	err      error
}

// perDatabase is how long one database may hold up the recovery of the others.
const perDatabase = 3 * time.Second

var errStandby = errors.New("the server is a standby, which does not list prepared transactions")

// list asks every database what it has prepared, and works out whose each branch is.
func (c *Coordinator) list(ctx context.Context) listing {
	l := listing{ours: map[xid]place{}, elsewhere: map[xid]place{}, listed: map[id]bool{}, identities: map[string]bool{}, err: c.unreached}
	var answers []answer
	for _, a := range c.askAll(ctx) {
		if a.err != nil {
			l.err = errors.Join(l.err, fmt.Errorf("%s: %w", a.name, a.err))
			continue
		}
		l.identities[a.server.identity] = true
		for _, x := range a.branches {
			l.listed[x.id] = true
		}
		answers = append(answers, a)
	}

	l.sort(answers, c.registry.last.Load(), nil)
	if len(l.elsewhere) == 0 && len(l.transactions()) == len(l.listed) {
		return l
	}
	// Another process may have registered a name or a tag since the registry was read.
	registered, err := c.registry.read(ctx)
	if err != nil {
		l.err = errors.Join(l.err, err)
		return l
	}
	l.sort(answers, registered, nil)
	decided, err := c.decisions.readAll(ctx, transactionsOf(l.elsewhere))
	l.err = errors.Join(l.err, err)
	l.sort(answers, registered, decided)
	return l
}

// sort fills in ours and elsewhere. It passes over the branches of unrelated stores.
func (l listing) sort(answers []answer, registered *registrations, decided map[id]decision) {
	clear(l.ours)
	clear(l.elsewhere)
	for _, a := range answers {
		for _, x := range a.branches {
			_, placed := l.ours[x]
			switch store := x.id.store(); {
			case !registered.knows(store):
			case !registered.owns(store) || !a.holds(x, registered, decided[x.id]):
				if !placed {
					l.elsewhere[x] = a.place
				}
			case !placed || x.tag == a.tag:
				l.ours[x] = a.place
				delete(l.elsewhere, x)
			}
		}
	}
}

// holds reports whether a branch that p has listed is in p's database, whatever name that had at the time. MySQL lists the
// whole server's, and a branch in another database may be that of a copy of the store which the registry cannot tell from this one.
func (p *participant) holds(x xid, registered *registrations, d decision) bool {
	if p.engine != sqldb.MySQL || x.tag == p.tag {
		return true
	}
	if registered.databases[x.tag] == digest(p.db.Prefix.Schema()) {
		return true
	}
	// Earlier releases registered no tags, but a decision to commit has its participants' names.
	for name := range d.servers {
		if p.tagFor(name) == x.tag {
			return true
		}
	}
	return false
}

// transactions returns those that have a branch in ours.
func (l listing) transactions() []id { return transactionsOf(l.ours) }

func transactionsOf(branches map[xid]place) []id {
	ids := map[id]bool{}
	for x := range branches {
		ids[x.id] = true
	}
	return slices.Collect(maps.Keys(ids))
}

// askAll asks the participants side by side, and returns their answers in the order of their names.
func (c *Coordinator) askAll(ctx context.Context) []answer {
	names := slices.Sorted(maps.Keys(c.participants))
	names = slices.DeleteFunc(names, func(name string) bool { return !c.participants[name].listable })
	answers := make([]answer, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() { answers[i] = c.participants[name].ask(ctx) })
	}
	wg.Wait()
	return answers
}

func (p *participant) ask(ctx context.Context) answer {
	var a answer
	err := sqldb.Retry(ctx, func() (err error) {
		began := time.Now()
		a, err = sqldb.Within(ctx, perDatabase, p.list)
		if err != nil && time.Since(began) > perDatabase/2 {
			return sqldb.Mark(sqldb.Rejected, err) // only a connection that had gone stale is worth another try
		}
		return err
	})
	if err == nil && a.server.standby {
		err = errStandby
	}
	a.participant = p
	a.err = err
	return a
}
