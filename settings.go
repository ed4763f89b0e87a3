package dblock

import (
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// settings are what the options of one call add up to.
type settings struct {
	// These are for a lock, which may be a job's.
	storage.Terms
	maxWait         time.Duration // noWaitLimit unless MaxWait is given
	maxHold         time.Duration // 0 unless MaxHold is given
	reentrant       bool
	shared          bool
	keepCampaigning bool

	// keepFor is for a record or a run. It is 0 unless KeepFor is given.
	keepFor time.Duration

	// These are for a job.
	retries    int
	atMostOnce bool
	catchUp    time.Duration
	jitter     time.Duration

	// No exported option sets the rest.
	purpose purpose
	// tentative marks a try that will be followed by a wait. If the lock is held, that is not reported as a refusal.
	tentative bool
}

const (
	// noWaitLimit is the maxWait of a call that waits for as long as it takes.
	noWaitLimit time.Duration = -1
	// longestWait caps a maxWait at about a hundred years, so that adding to it cannot overflow.
	longestWait = 100 * check.MaxLease
)

func (s *settings) hasWaitLimit() bool { return s.maxWait >= 0 }

// waitLimit returns maxWait, capped at longestWait.
func (s *settings) waitLimit() time.Duration { return min(s.maxWait, longestWait) }

// A purpose says on whose behalf a lock is asked for.
type purpose int

const (
	// forCaller is an ordinary lock, or that of a run which a caller has asked for.
	forCaller purpose = iota
	// forLeader is the lock of a leader, or of an opt-in package's worker. It is expected to be held for long.
	forLeader
	// forScheduler is a job's lock, when Schedule asks for it.
	forScheduler
)

// option implements every kind of option. A constructor's result type says which kinds its option may be used as.
type option func(*settings) error

func (o option) lock(s *settings) error   { return o(s) }
func (o option) job(s *settings) error    { return o(s) }
func (o option) record(s *settings) error { return o(s) }

// alwaysValid returns an option that has no argument to refuse.
func alwaysValid(apply func(*settings)) option {
	return func(s *settings) error {
		apply(s)
		return nil
	}
}

func (s *Store) lockSettings(opts []LockOption) (*settings, error) {
	return newSettings(s, opts, LockOption.lock)
}

func (s *Store) jobSettings(opts []JobOption) (*settings, error) {
	return newSettings(s, opts, JobOption.job)
}

func (s *Store) recordSettings(opts []RecordOption) (*settings, error) {
	return newSettings(s, opts, RecordOption.record)
}

// newSettings applies a call's options to the store's defaults, and refuses options that contradict each other.
func newSettings[O comparable](s *Store, opts []O, apply func(O, *settings) error) (*settings, error) {
	set := &settings{
		Terms:   storage.Terms{TTL: s.ttl, Owner: s.owner, Weight: 1},
		maxWait: noWaitLimit,
	}
	if err := check.Options(opts, set, apply); err != nil {
		return nil, err
	}

	switch {
	case set.shared && (set.Limit != 0 || set.Weight != 1):
		return nil, errs.Invalid("Shared cannot be combined with Limit or Weight")
	case set.shared:
		set.Limit = storage.Unlimited
	case set.Limit == 0: // a plain lock is a semaphore of one permit
		set.Limit = 1
	}

	if set.Weight > set.Limit {
		return nil, errs.Invalid("a weight of %d is above the limit of %d", set.Weight, set.Limit)
	}
	if set.atMostOnce && set.retries > 0 {
		return nil, errs.Invalid("AtMostOnce cannot be combined with Retries")
	}
	return set, nil
}
