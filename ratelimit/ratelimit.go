// Package ratelimit limits how often something happens, across all of the processes that share a database.
//
// In any window of length T, by the database's clock, a key under one [Limit] is allowed at most Burst + T × Events / Per events.
// Every event that is allowed has been committed first, so the bound outlasts a crash of any process, and of the database's server.
package ratelimit

import (
	"cmp"
	"context"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
)

// A Limiter is the table of buckets in one store. It is safe for concurrent use, and ends with the store.
type Limiter struct {
	host  optin.Host
	queue *requestQueue
}

// An Option shapes [Open]. There is none yet.
type Option interface{ open() }

// Open returns the store's limiter. It creates or upgrades its table if that is
// needed, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...Option) (*Limiter, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	host, err := optin.Open(ctx, store, migrations.RateLimit)
	if err != nil {
		return nil, err
	}
	host.AddSweep(sweepOfFullBuckets)
	limiter := host.Attach("rate limiter", func() any {
		return &Limiter{host: host, queue: &requestQueue{host: host}}
	})
	return limiter.(*Limiter), nil
}

// A Limit allows Events in each Per, evenly spaced, and up to Burst at once after a quiet time.
type Limit struct {
	Events int
	Per    time.Duration
	// A Burst of 0 is 1, so 60 events a minute then allows only one in any second. To allow all 60 at once, set Burst to 60.
	Burst int
}

func (l Limit) parse() (gcra.Limit, error) { return gcra.NewLimit(l.Events, l.Per, cmp.Or(l.Burst, 1)) }

// A Result is the answer to a request.
type Result struct {
	Allowed bool
	// Remaining is how many more events would be allowed at once.
	Remaining int
	// RetryAfter is 0 if the request is allowed. Otherwise it is the time until the same request would be, if no other comes first.
	RetryAfter time.Duration
}

// Allow asks for one event. It does not wait, and a request that is not allowed uses nothing up.
//
// The key is 1 to 512 bytes of UTF-8 without NUL, and only its hash is stored. Each key has a bucket of its
// own for each limit. An error allows nothing, although the event may have been used up.
func (l *Limiter) Allow(ctx context.Context, key string, limit Limit) (Result, error) {
	return l.AllowN(ctx, key, limit, 1)
}

// AllowN is [Limiter.Allow] for n events, of which it allows all or none. It gives [dblock.ErrInvalid] unless n is from 1 to the burst.
func (l *Limiter) AllowN(ctx context.Context, key string, limit Limit, n int) (Result, error) {
	if err := check.Name("limiter's key", key); err != nil {
		return Result{}, err
	}
	return l.allow(ctx, key, limit, n)
}

// allow is AllowN for any key at all.
func (l *Limiter) allow(ctx context.Context, key string, limit Limit, n int) (Result, error) {
	parsed, err := limit.parse()
	if err := cmp.Or(err, l.host.Err(), ctx.Err()); err != nil {
		return Result{}, err
	}
	if n < 1 || int64(n) > parsed.Burst {
		return Result{}, errs.Invalid("%d events are asked for: that must be from 1 to the burst, which is %d", n, parsed.Burst)
	}
	if err := l.host.DB().CheckMayWrite(ctx); err != nil {
		return Result{}, err
	}
	result, err := l.queue.ask(ctx, demand{bucket: bucketOf(key, limit), limit: parsed, events: int64(n)})
	return result, errs.Wrap(err, "limiting the rate")
}

// Wait returns nil once it has been allowed one event. Waiters are let through in no particular order.
// It gives the context's error if ctx ends first, and [dblock.ErrClosed] if the store does.
func (l *Limiter) Wait(ctx context.Context, key string, limit Limit) error {
	pacer := l.host.Pacer()
	for {
		timeMoved := pacer.Wakeups.Next()
		result, err := l.Allow(ctx, key, limit)
		if err != nil || result.Allowed {
			return err
		}

		select {
		case <-time.After(result.RetryAfter):
		case <-timeMoved:
		case <-ctx.Done():
			return ctx.Err()
		case <-pacer.Closed.Done():
			return errs.ErrClosed
		}
	}
}
