package idempotency

import (
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

const (
	defaultMaxBody      = check.MaxValue
	defaultFinishWithin = 10 * time.Minute
)

// An Option configures [Middleware].
type Option interface{ apply(*middleware) error }

type option func(*middleware) error

func (o option) apply(m *middleware) error { return o(m) }

// Optional passes a POST or a PATCH that has no key straight to the handler. By default such a request gets a 400.
func Optional() Option {
	return option(func(m *middleware) error {
		m.keyOptional = true
		return nil
	})
}

// MaxBody limits the body of a request that has a key to n bytes. The default is 1 MiB.
// The middleware reads the whole body before it calls the handler, and answers a longer one with a 413.
func MaxBody(n int64) Option {
	return option(func(m *middleware) error {
		if n < 0 {
			return errs.Invalid("MaxBody is %d: it must not be negative", n)
		}
		m.maxBody = n
		return nil
	})
}

// KeepFor sets how long a response is stored. The default is 30 days.
func KeepFor(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.jobOptions = append(m.jobOptions, dblock.KeepFor(d))
		return check.Positive("KeepFor", d)
	})
}

// TTL sets how long repeats get a 409 after the process that was handling the request has died. The default is the store's TTL.
func TTL(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.jobOptions = append(m.jobOptions, dblock.TTL(d))
		return check.TTL(d)
	})
}

// FinishWithin sets how long a handler's context lasts after the request's own context has ended, as it does when the
// client disconnects. The default is 10 minutes. If the handler's context ends and the handler does not answer with a
// status below 400, nothing is stored, unless the handler has committed with [Complete]. A repeat then runs it again.
func FinishWithin(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.finishWithin = d
		return check.Positive("FinishWithin", d)
	})
}
