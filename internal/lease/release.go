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

// abandonWait is how long a failed acquire waits for its row to be removed. It does not wait through an outage.
const abandonWait = 250 * time.Millisecond

// A ReleaseMode says whether a release honours the claim's minimum hold.
type ReleaseMode int

const (
	// KeepMinimumHold leaves the row in the way of others until the minimum hold has passed.
	KeepMinimumHold ReleaseMode = iota
	// WaiveMinimumHold frees the row at once. It is for a lock that its caller never got to use.
	WaiveMinimumHold
)

// releaseTimeout bounds a release, repeats included.
func releaseTimeout(ttl time.Duration) time.Duration {
	return min(max(ttl, time.Second), 10*time.Second)
}

// Release ends the lease, and then frees its row, in bounded time. It gives ErrLost if the lease was lost.
func (l *Lease) Release(mode ReleaseMode) error {
	unreserve := l.takeReservation()
	defer unreserve() // the release may need the reserved connection too

	// The holder must stop before anybody else can get the row.
	l.End(context.Canceled)

	client := l.client
	timeout := releaseTimeout(l.Terms.TTL)
	ctx, cancel := context.WithTimeout(client.background.Context, timeout)
	defer cancel()

	// The row of a lease that was lost may still be there, so it is released all the same.
	lost := l.Loss()
	found, err := l.freeRow(ctx, mode)
	switch {
	case lost != nil:
		return lost
	case err != nil && client.background.Context.Err() != nil:
		return errors.New("dblock: the shutdown ran out of time, so the lock is left to expire")
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("dblock: the release got no answer in %v, so the lock is left to expire: %s", timeout, err.Error())
	case err != nil:
		return fmt.Errorf("dblock: the release failed, so the lock is left to expire: %w", err)
	case !found:
		return errRemoved
	}
	return nil
}

// takeReservation makes it the caller's job to give up the lease's share in the reserved connection.
func (l *Lease) takeReservation() func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	unreserve := l.unreserve
	if unreserve == nil {
		return func() {}
	}
	l.unreserve = nil
	return unreserve
}

func (l *Lease) freeRow(ctx context.Context, mode ReleaseMode) (found bool, err error) {
	release := storage.Release{Ref: l.Ref}
	if mode == KeepMinimumHold {
		release.Hold = l.Terms.Hold
	}
	if l.Terms.Manual { // another process may have resumed the claim
		return l.client.pinAndRelease(ctx, release, l.Terms)
	}
	return l.client.release(ctx, release, l.Terms.TTL)
}

// ForceRelease removes the claim that has this fence, whoever made it.
func (c *Client) ForceRelease(ctx context.Context, name string, fence int64) error {
	rows, err := c.listClaims(ctx, name)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(rows, func(row storage.Row) bool { return row.Fence == fence && row.Live() })
	if i >= 0 {
		found, err := c.pinAndRelease(ctx, storage.Release{Ref: rows[i].Ref}, rows[i].Terms)
		if found || err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: no claim on %q has fence %d", errs.ErrNotFound, name, fence)
}

// release sends a release, and tells this client's waiters. It reports false if the claim was certainly gone already.
func (c *Client) release(ctx context.Context, release storage.Release, ttl time.Duration) (found bool, err error) {
	result, sent, err := send(ctx, &c.releases, release.Key, ttl, release)
	if err != nil {
		return false, err
	}
	c.watcher.released(release)

	// A release is also refused if an earlier copy of it was applied.
	return result.Outcome == storage.Done || sent.otherCopy >= maybeApplied, nil
}

// pinAndRelease releases a claim on which another process may still have a live lease.
//
// That process can call Guard until its lease would have ended. Until then the database must remember the highest
// fence that has guarded, in order to refuse it. The reaper keeps that fence for as long as the key row, so the
// key row is pinned first. Only an exclusive claim can guard.
func (c *Client) pinAndRelease(ctx context.Context, release storage.Release, terms storage.Terms) (found bool, err error) {
	if terms.Exclusive() {
		pin := func(ctx context.Context) error { return c.table.Pin(ctx, release.Name, max(terms.TTL, terms.Hold)) }
		if _, err := c.sendWrite(ctx, release.Name, terms.TTL, pin); err != nil {
			return false, err
		}
	}
	return c.release(ctx, release, terms.TTL)
}

// abandon removes the row that a failed acquire may have left. If a request for the row
// is still in flight, the removal waits for that, so that the request cannot land after it.
func (c *Client) abandon(ref storage.Ref, ttl time.Duration, inFlight <-chan struct{}) {
	removed := make(chan struct{})
	c.background.Go(func() {
		defer close(removed)
		if inFlight != nil {
			<-inFlight
		}
		ctx, cancel := context.WithTimeout(c.background.Context, releaseTimeout(ttl))
		defer cancel()
		_, _ = c.release(ctx, storage.Release{Ref: ref}, ttl) // if this fails, the claim expires
	})

	timer := time.NewTimer(abandonWait)
	defer timer.Stop()
	select {
	case <-removed:
	case <-timer.C:
	}
}
