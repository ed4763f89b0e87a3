package dblock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/line"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Claim is a holder of a lock, or a waiter for it.
type Claim struct {
	Name, Owner, Note string
	// Fence is a holder's fence, or the one that a waiter will get.
	Fence           int64
	Waiting, Shared bool
	// Weight and Limit are 1 and 1 for a plain lock. A shared one has a Limit of 0.
	Weight, Limit int
	// Since is the time of the grant, or of joining the line. Both times are on the database's clock.
	Since, Expires time.Time
}

// Holders returns who holds the named lock, in order of fence. That includes a
// holder that has released but is kept by [HoldAtLeast].
func (s *Store) Holders(ctx context.Context, name string) ([]Claim, error) {
	if err := s.open("lock's name", name); err != nil {
		return nil, err
	}
	claims, err := s.users().list(ctx, name, name+"\x00")
	return slices.DeleteFunc(claims, func(c Claim) bool { return c.Waiting }), err
}

// List returns the live holders and waiters of every name that starts with
// prefix, by name and then in line order. The prefix has no wildcards.
func (s *Store) List(ctx context.Context, prefix string) ([]Claim, error) {
	return s.users().List(ctx, prefix)
}

func (n namespace) List(ctx context.Context, prefix string) ([]Claim, error) {
	if err := errs.Join(check.Text("prefix", prefix, check.MaxName), n.store.open("")); err != nil {
		return nil, err
	}
	return n.list(ctx, prefix, prefix+"\xff") // no UTF-8 has that byte
}

func (n namespace) list(ctx context.Context, first, end string) ([]Claim, error) {
	rows, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]storage.Row, error) {
		return n.store.tables.Claims.List(sqldb.Brief(ctx), n.space, first, end)
	})
	if err != nil {
		return nil, errs.Wrap(err, "listing locks")
	}
	var claims []Claim
	for len(rows) > 0 {
		same := 1
		for same < len(rows) && rows[same].Name == rows[0].Name {
			same++
		}
		for _, place := range line.Judge(rows[:same]) {
			r := place.Row
			c := Claim{
				Name: r.Text, Owner: r.Owner, Note: r.Note, Fence: r.Fence, Waiting: r.State >= storage.Waiting,
				Weight: r.Weight, Limit: r.Limit, Since: r.Since.UTC(), Expires: r.Expires.UTC(),
			}
			if r.Limit == storage.Unlimited {
				c.Shared, c.Limit = true, 0
			}
			claims = append(claims, c)
		}
		rows = rows[same:]
	}
	return claims, nil
}

// ForceRelease removes the claim on name that has this fence, or gives
// [ErrNotFound]. The fence keeps it from hitting a newer holder.
//
// It breaks exclusion if the holder is alive: that one learns of its loss only
// at its next renewal, and the lock may be granted again at once. A waiter that
// is removed joins the line again at the end.
func (s *Store) ForceRelease(ctx context.Context, name string, fence int64) error {
	if err := s.open("lock's name", name); err != nil {
		return err
	}
	return errs.Wrap(s.claims.ForceRelease(ctx, name, fence), fmt.Sprintf("forcing %q", name))
}
