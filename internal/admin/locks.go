package admin

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
)

// A Claim holds a lock, or waits for one.
type Claim dblock.Claim

// State returns "held" or "waiting".
func (c Claim) State() string {
	if c.Waiting {
		return "waiting"
	}
	return "held"
}

// Mode returns "exclusive", "shared", or the claim's part of a semaphore, as in "2 of 5".
func (c Claim) Mode() string {
	switch {
	case c.Shared:
		return "shared"
	case c.Limit > 1:
		return fmt.Sprintf("%d of %d", c.Weight, c.Limit)
	default:
		return "exclusive"
	}
}

// Claims returns the holders and waiters of every lock whose name starts with prefix, in the order of [dblock.Store.List].
func (a *Admin) Claims(ctx context.Context, prefix string, opts ...dblock.ListOption) ([]Claim, error) {
	claims, err := a.store.List(ctx, prefix, opts...)
	return convert(claims, func(claim dblock.Claim) Claim { return Claim(claim) }), err
}

// ForceRelease removes the claim that has this fence. It can break exclusion: see [dblock.Store.ForceRelease].
func (a *Admin) ForceRelease(ctx context.Context, name string, fence int64) error {
	return a.store.ForceRelease(ctx, name, fence)
}
