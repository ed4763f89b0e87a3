package dblock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/retry"
)

// Lead campaigns for the named lock, and calls fn while this process leads.
// [Store.WatchHolders] says who does. fn's context ends with ctx, on a loss, and at
// [Store.Shutdown], which keeps the lock until fn has returned.
//
// After a loss or an outage Lead campaigns again, once fn has returned, and under
// [KeepCampaigning] also after an error from fn. Otherwise it returns fn's result, or what ended
// the campaign: the context's error, [ErrClosed], or a missing table or grant.
// [MaxHold] limits a term, and [Limit] allows several leaders. [NoRenew], [MaxWait], [Shared] and
// [Reentrant] are [ErrInvalid].
func (s *Store) Lead(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	set, err := s.lockSettings(opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	if !suitsLeader(set) {
		return errs.Invalid("Lead cannot take NoRenew, MaxWait, Shared or Reentrant")
	}
	set.purpose = forLeader

	pacer := s.pacer()
	outageDelays := loop.OutageBackoff()
	failureDelays := leaderFailureDelays()
	for {
		term := s.serveTerm(ctx, name, set, fn)
		if term.elected.IsZero() {
			if err := pacer.BackOff(ctx, &outageDelays, name, term.lockErr); err != nil {
				return err
			}
			continue
		}
		outageDelays = loop.OutageBackoff()

		lost := errors.Is(term.lockErr, ErrLost)
		finished := term.fnErr == nil && !lost
		mayGoOn := !errs.IsPermanent(term.fnErr) && (lost || set.keepCampaigning)
		switch {
		case pacer.Halted(ctx) != nil || finished:
			return errs.Join(term.fnErr, term.lockErr)
		case !mayGoOn:
			s.events.warn("dblock: the leader failed, and this process campaigns no more", "name", name, "error", term.fnErr)
			return errs.Join(term.fnErr, term.lockErr)
		case lost:
			continue // any error of fn's is put down to the loss
		}

		s.events.warn("dblock: the leader failed, and will campaign again", "name", name, "error", term.fnErr)
		if time.Since(term.elected) > failureDelays.Max {
			failureDelays = leaderFailureDelays() // a long term shows that the earlier failures have passed
		}
		if err := pacer.Sleep(ctx, failureDelays.NextDelay(), s.wakeups.Next()); err != nil {
			return err
		}
	}
}

func suitsLeader(set *settings) bool {
	if set.Manual || set.hasWaitLimit() {
		return false
	}
	return !set.shared && !set.reentrant
}

// leaderFailureDelays returns the retry delays of KeepCampaigning.
func leaderFailureDelays() retry.Backoff {
	return retry.Backoff{Next: 100 * time.Millisecond, Max: 30 * time.Second}
}

// A leaderTerm is how one campaign went.
type leaderTerm struct {
	// elected is zero if the lock was not acquired.
	elected time.Time
	// fnErr and lockErr are the results of withLock.
	fnErr, lockErr error
}

// serveTerm waits for the lock, and calls fn once.
func (s *Store) serveTerm(ctx context.Context, name string, set *settings, fn func(context.Context, *Lock) error) leaderTerm {
	var term leaderTerm
	term.fnErr, term.lockErr = s.withLock(ctx, lockName(name), set, func(ctx context.Context, lock *Lock) error {
		term.elected = time.Now()
		// A leader may never finish by itself, so its context ends as soon as the store is stopping.
		ctx, cancel := async.Until(ctx, s.stopping)
		defer cancel()
		return fn(newLockContext(ctx, lock), lock)
	})
	return term
}

// watchInterval is how often WatchHolders reads.
const watchInterval = 250 * time.Millisecond

// WatchHolders calls fn with the named lock's holders, at once and then whenever they
// have changed. That is how followers learn of a new leader; a [Note] can carry its address.
// It reads four times a second, so it can miss a short term, and what it reports may have changed since.
//
// It blocks, and sits out outages. It returns the context's error, [ErrClosed]
// at shutdown, or the error for a missing table or grant.
func (s *Store) WatchHolders(ctx context.Context, name string, fn func([]Claim)) error {
	if fn == nil {
		return errs.ErrNilFunc
	}

	pacer := s.pacer()
	outageDelays := loop.OutageBackoff()
	var reported []Claim
	hasReported := false
	for {
		holders, err := s.Holders(ctx, name)
		if err != nil {
			if err := pacer.BackOff(ctx, &outageDelays, name, err); err != nil {
				return err
			}
			continue
		}
		outageDelays = loop.OutageBackoff()

		unchanged := slices.EqualFunc(holders, reported, func(a, b Claim) bool { return a.Fence == b.Fence })
		if !hasReported || !unchanged {
			hasReported = true
			reported = slices.Clone(holders) // fn may change its slice
			fn(holders)
		}
		if err := pacer.Sleep(ctx, watchInterval, nil); err != nil {
			return err
		}
	}
}
