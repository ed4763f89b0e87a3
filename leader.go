package dblock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
)

// Lead campaigns for the named lock, and calls fn while this process leads.
// [Store.WatchHolders] says who does. fn's context ends with ctx, on a loss, and at
// [Store.Shutdown], which keeps the lock until fn has returned.
//
// After a loss or an outage Lead campaigns again, once fn has returned, and under
// [KeepCampaigning] also after an error from fn. Otherwise it returns fn's result, or what ended the campaign: the context's
// error, [ErrClosed], or a missing table or grant. [MaxHold] limits a term, and
// [Limit] allows several leaders. [NoRenew], [MaxWait], [Shared] and
// [Reentrant] are [ErrInvalid].
func (s *Store) Lead(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	set, err := gather(s, opts, LockOption.lock)
	switch {
	case err != nil:
		return err
	case fn == nil:
		return errs.ErrNilFunc
	case set.Manual || set.maxWait >= 0 || set.shared || set.reentrant:
		return errs.Invalid("Lead cannot take NoRenew, MaxWait, Shared or Reentrant")
	}
	set.leading = true
	pacer, pause, afterError := s.pacer(), loop.OutagePauses(), campaignPauses()
	for {
		var elected time.Time
		result, failure := s.withLock(ctx, lockName(name), set, func(ctx context.Context, l *Lock) error {
			elected = time.Now()
			term, cancel := async.Until(ctx, s.stopping)
			defer cancel()
			return fn(bind(term, l), l)
		})
		switch {
		case elected.IsZero():
			if err := pacer.BackOff(ctx, &pause, name, failure); err != nil {
				return err
			}
			continue
		case pacer.Halted(ctx) != nil, result == nil && !errors.Is(failure, ErrLost):
			return errs.Join(result, failure)
		case errs.IsPermanent(result), !set.campaign && !errors.Is(failure, ErrLost):
			s.events.warn("dblock: the leader failed, and this process campaigns no more", "name", name, "error", result)
			return errs.Join(result, failure)
		case !errors.Is(failure, ErrLost):
			s.events.warn("dblock: the leader failed, and will campaign again", "name", name, "error", result)
			if time.Since(elected) > afterError.Max {
				afterError = campaignPauses()
			}
			if err := pacer.Sleep(ctx, afterError.Draw(), s.wakeups.Next()); err != nil {
				return err
			}
		}
		pause = loop.OutagePauses()
	}
}

func campaignPauses() async.Backoff {
	return async.Backoff{Next: 100 * time.Millisecond, Max: 30 * time.Second}
}

// watchEvery is how often WatchHolders reads.
const watchEvery = 250 * time.Millisecond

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
	pacer, pause := s.pacer(), loop.OutagePauses()
	var last []Claim
	for told := false; ; {
		holders, err := s.Holders(ctx, name)
		if err != nil {
			err = pacer.BackOff(ctx, &pause, name, err)
		} else {
			if !told || !slices.EqualFunc(holders, last, func(a, b Claim) bool { return a.Fence == b.Fence }) {
				told, last = true, slices.Clone(holders)
				fn(holders)
			}
			pause, err = loop.OutagePauses(), pacer.Sleep(ctx, watchEvery, nil)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Store) pacer() loop.Pacer {
	return loop.Pacer{Stopping: s.stopping, Closed: s.closed, Warn: s.events.warn, Wakeups: &s.wakeups, Underway: &s.underway}
}
