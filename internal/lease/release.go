package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// releaseTimeout bounds a release, repeats included.
func releaseTimeout(ttl time.Duration) time.Duration {
	return min(max(ttl, time.Second), 10*time.Second)
}

// release reports false if the claim was certainly gone already.
func (c *Client) release(ctx context.Context, r storage.Release, ttl time.Duration) (bool, error) {
	result, x, err := send(ctx, &c.releases, r.Key, ttl, r)
	if err != nil {
		return false, err
	}
	c.watcher.left(r)
	return result.Outcome == storage.Done || x.doubtful, nil
}

// remove releases a claim of which another process may still have a live handle.
// That handle can guard until its lease would have ended, so until then the
// key row must stay, and with it the highest fence that has guarded.
func (c *Client) remove(ctx context.Context, r storage.Release, terms storage.Terms) (bool, error) {
	if terms.Exclusive() {
		_, err := c.sendSingle(ctx, r.Name, terms.TTL, func(ctx context.Context) error {
			return c.table.Pin(ctx, r.Name, max(terms.TTL, terms.Hold))
		})
		if err != nil {
			return false, err
		}
	}
	return c.release(ctx, r, terms.TTL)
}

// Release ends the lease, and then frees its row, in bounded time. Unless the
// lock was used, its minimum hold is waived. It gives ErrLost if the lease was lost.
func (l *Lease) Release(used bool) error {
	unkeep := l.takeOverKeep()
	defer unkeep() // the release may need the reserved connection too
	l.End(context.Canceled)
	bound := releaseTimeout(l.Terms.TTL)
	ctx, cancel := context.WithTimeout(l.client.crew.Context, bound)
	defer cancel()
	r := storage.Release{Ref: l.Ref}
	if used {
		r.Hold = l.Terms.Hold
	}
	lost := l.Loss()
	var found bool
	var err error
	if l.Terms.Manual {
		found, err = l.client.remove(ctx, r, l.Terms)
	} else {
		found, err = l.client.release(ctx, r, l.Terms.TTL)
	}
	switch {
	case lost != nil:
		return lost
	case err != nil && l.client.crew.Context.Err() != nil:
		return errors.New("dblock: the shutdown ran out of time, so the lock is left to expire")
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("dblock: the release got no answer in %v, so the lock is left to expire: %s", bound, err.Error())
	case err != nil:
		return fmt.Errorf("dblock: the release failed, so the lock is left to expire: %w", err)
	case !found:
		return errRemoved
	}
	return nil
}

// takeOverKeep makes it the caller's job to give up the lease's share in the reserved connection.
func (l *Lease) takeOverKeep() (unkeep func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unkeep == nil {
		return func() {}
	}
	unkeep, l.unkeep = l.unkeep, nil
	return unkeep
}

// ForceRelease removes the claim that has this fence, whoever made it.
func (c *Client) ForceRelease(ctx context.Context, name string, fence int64) error {
	rows, err := c.claimsOn(ctx, name)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(rows, func(r storage.Row) bool { return r.Fence == fence && r.Live() })
	found := false
	if i >= 0 {
		found, err = c.remove(ctx, storage.Release{Ref: rows[i].Ref}, rows[i].Terms)
	}
	if err == nil && !found {
		return fmt.Errorf("%w: no claim on %q has fence %d", errs.ErrNotFound, name, fence)
	}
	return err
}
