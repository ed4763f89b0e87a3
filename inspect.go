package dblock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

// Names are read by range. These suffixes give the end of a range, which is not included.
const (
	// name+afterExactly is the first name after name.
	afterExactly = "\x00"
	// prefix+afterAllText is after every name that starts with prefix, since no UTF-8 has that byte.
	afterAllText = "\xff"
)

// A Claim is a holder of a lock, or a waiter for it.
type Claim struct {
	Name, Owner, Note string
	// Fence is a holder's fence, or the one that a waiter will get.
	Fence           int64
	Waiting, Shared bool
	// Weight and Limit are 1 and 1 for a plain lock. A shared one has a Limit of 0.
	Weight, Limit int
	// Since is the time of the grant, or of joining the wait queue. Both times are on the database's clock.
	Since, Expires time.Time
}

// Holders returns who holds the named lock, in order of fence. That includes a
// holder that has released but is kept by [HoldAtLeast].
func (s *Store) Holders(ctx context.Context, name string) ([]Claim, error) {
	if err := s.checkCall("lock's name", name); err != nil {
		return nil, err
	}
	claims, err := s.users().list(ctx, name, name+afterExactly)
	return slices.DeleteFunc(claims, func(c Claim) bool { return c.Waiting }), err
}

// List returns the live holders and waiters of every name that starts with
// prefix, by name and then in the order of its wait queue. The prefix has no wildcards. With a [Cursor], a page has the claims of up to 100 names.
func (s *Store) List(ctx context.Context, prefix string, opts ...ListOption) ([]Claim, error) {
	page, err := paging.Open[string]("locks", namesPerPage, opts)
	if err != nil {
		return nil, err
	}
	if !page.Wanted() {
		return s.users().List(ctx, prefix)
	}
	if err := errs.Join(check.Text("prefix", prefix, check.MaxName), s.checkOpen()); err != nil {
		return nil, err
	}

	first := max(prefix, page.Start()+afterExactly)
	names, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]string, error) {
		return s.tables.Claims.Names(ctx, storage.Locks, first, prefix+afterAllText, namesPerPage)
	})
	if err != nil {
		return nil, errs.Wrap(err, "listing locks")
	}
	var claims []Claim
	if len(names) > 0 {
		claims, err = s.users().list(ctx, first, names[len(names)-1]+afterExactly)
		if err != nil {
			return nil, err
		}
	}
	page.Close(len(names), namesPerPage, func(i int) string { return names[i] })
	return claims, nil
}

// list returns the live claims on the names from first up to but not including end.
func (n namespace) list(ctx context.Context, first, end string) ([]Claim, error) {
	rows, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]storage.Row, error) {
		return n.store.tables.Claims.List(sqldb.Brief(ctx), n.space, first, end)
	})
	if err != nil {
		return nil, errs.Wrap(err, "listing locks")
	}

	// The rows are sorted by name. Judge puts each name's rows in queue order.
	var claims []Claim
	for len(rows) > 0 {
		count := 1
		for count < len(rows) && rows[count].Name == rows[0].Name {
			count++
		}
		for _, place := range waitqueue.Judge(rows[:count]) {
			claims = append(claims, claimOf(place.Row))
		}
		rows = rows[count:]
	}
	return claims, nil
}

func claimOf(row *storage.Row) Claim {
	claim := Claim{
		Name:    row.Text,
		Owner:   row.Owner,
		Note:    row.Note,
		Fence:   row.Fence,
		Waiting: row.State >= storage.Waiting, // Trying is a kind of waiting
		Weight:  row.Weight,
		Limit:   row.Limit,
		Since:   row.Since.UTC(),
		Expires: row.Expires.UTC(),
	}
	if row.Limit == storage.Unlimited {
		claim.Shared = true
		claim.Limit = 0
	}
	return claim
}

// ForceRelease removes the claim on name that has this fence, or gives
// [ErrNotFound]. The fence keeps it from hitting a newer holder.
//
// It breaks exclusion if the holder is alive: that one learns of its loss only
// at its next renewal, and the lock may be granted again at once. A waiter that
// is removed joins the wait queue again at the end.
func (s *Store) ForceRelease(ctx context.Context, name string, fence int64) error {
	if err := s.checkCall("lock's name", name); err != nil {
		return err
	}
	return errs.Wrap(s.leases.ForceRelease(ctx, name, fence), fmt.Sprintf("forcing %q", name))
}
