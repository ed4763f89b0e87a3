package xa

import (
	"context"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// A decision to commit is deleted only on proof that no branch can come back and ask for it. There are two proofs:
//
//   - Its coordinator has seen each branch commit, on the connection that prepared it.
//   - Its coordinator has gone, and each server process that prepared a branch has since listed none. A server that
//     has been restarted proves nothing, since it cannot be told from a copy, and the original may still have the branch.
//
// The second proof fails once a commit has been sent that a server may hide and yet undo. MariaDB does that to a commit
// that comes while the coordinator's connection is closing, and Postgres to one whose wait for a standby is cancelled.
// Such a decision is pinned, and then only the first proof deletes it.
// So the table grows only by the transactions that a failure has caught.

// pinOffset is added to the time of a decision to pin it. No release takes a decision from the far future for an old one.
const pinOffset int64 = 1 << 62

// pin keeps a decision to commit from being reaped.
func (ds *decisions) pin(ctx context.Context, tx id) error {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		query := ds.db.SQL(`UPDATE {xa_decisions} SET created = created + ? WHERE id = ? AND commits = 1 AND created < ?`)
		return ds.db.Exec(ctx, query, pinOffset, []byte(tx), pinOffset)
	})
	return err
}

// forget notes that a coordinator has seen every branch of its transaction commit.
func (ds *decisions) forget(tx id) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.carriedOut = append(ds.carriedOut, tx)
}

// flush deletes the decisions that have been forgotten. After a failure the next call tries them again.
func (ds *decisions) flush(ctx context.Context) error {
	ds.mu.Lock()
	ids := ds.carriedOut
	ds.carriedOut = nil
	ds.mu.Unlock()

	for len(ids) > 0 {
		page := ids[:min(len(ids), sqldb.Page)]
		if err := ds.delete(ctx, keys(page)); err != nil {
			ds.mu.Lock()
			ds.carriedOut = append(ds.carriedOut, ids...)
			ds.mu.Unlock()
			return err
		}
		ids = ids[len(page):]
	}
	return nil
}

func (ds *decisions) delete(ctx context.Context, rows sqldb.List) error {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) { return ds.db.DeleteRows(ctx, "{xa_decisions}", rows) })
	return err
}

// Every id sorts between these two.
const beforeAllIDs, afterAllIDs id = "\x00", "\xff"

// lingering returns decisions to commit that are not pinned, and are older than their coordinators would have
// left them. Each call looks at the table's next page, so its cost does not depend on how many decisions have stayed.
func (ds *decisions) lingering(ctx context.Context) ([]decision, error) {
	ds.mu.Lock()
	from := ds.cursor
	ds.mu.Unlock()

	to, err := sqldb.First(ctx, ds.db, sqldb.Scalar[id],
		ds.db.SQL(`SELECT id FROM {xa_decisions} WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?`), []byte(from), int64(sqldb.Page-1))
	if err != nil {
		return nil, err
	}
	next := to
	if to == "" {
		to = afterAllIDs
		next = beforeAllIDs
	}
	query := ds.db.SQL(`SELECT ` + decisionColumns + ` FROM {xa_decisions} t WHERE id > ? AND id <= ? AND commits = 1 AND created < {time} - ?`)
	found, err := sqldb.Query(ctx, ds.db, scanDecision, query, []byte(from), []byte(to), minPatience.Microseconds())
	if err != nil {
		return nil, err
	}

	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.cursor = next
	return found, nil
}

// abandonedDecisions returns lingering decisions whose coordinators are through with them. A listing that begins afterwards may clear them.
func (c *Coordinator) abandonedDecisions(ctx context.Context) ([]decision, error) {
	lingering, err := sqldb.Fetch(ctx, c.decisions.lingering)
	if err != nil {
		return nil, err
	}
	// Finding out whether a coordinator has gone takes a lock, which would be wasted on a decision that no listing can clear.
	lastSeen := map[string]bool{}
	for _, p := range c.participants {
		if identity := p.lastSeen.Load(); identity != nil {
			lastSeen[*identity] = true
		}
	}
	lingering = slices.DeleteFunc(lingering, func(d decision) bool { return !d.preparedOnlyOn(lastSeen) })

	ids := make([]id, len(lingering))
	for i, d := range lingering {
		ids[i] = d.id
	}
	orphans, err := c.orphans(ctx, ids)
	return slices.DeleteFunc(lingering, func(d decision) bool { return !orphans[d.id] }), err
}

// preparedOnlyOn reports whether every server that prepared one of the decision's branches is among these identities.
func (d decision) preparedOnlyOn(identities map[string]bool) bool {
	for _, identity := range d.servers {
		if !identities[identity] {
			return false
		}
	}
	return true
}

// reap deletes those of the abandoned decisions that a listing has cleared.
func (ds *decisions) reap(ctx context.Context, abandoned []decision, l listing) error {
	cleared := slices.DeleteFunc(abandoned, func(d decision) bool { return l.listed[d.id] || !d.preparedOnlyOn(l.identities) })
	// Matching on the time spares a decision that another process has pinned since it was read.
	return ds.delete(ctx, sqldb.ListOf(cleared, "id, created", func(d decision) []any { return []any{[]byte(d.id), d.created} }))
}
