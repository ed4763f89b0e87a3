package webhook

import (
	"net/http"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/retry"
)

// defaultDelays add up to about three days, so that a notice outlasts a receiver that is down for a weekend.
var defaultDelays = []time.Duration{
	time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
	4 * time.Hour, 7 * time.Hour, 10 * time.Hour, 12 * time.Hour, 12 * time.Hour, 12 * time.Hour, 12 * time.Hour,
}

const (
	defaultTimeout = 15 * time.Second
	// defaultJitter is the part of a default delay that may be left out, so that the notices of one outage do not all come back at once.
	defaultJitter = 0.05
	// spareRequests is how many slow requests may be under way beside the default workers. Each costs a connection.
	spareRequests = 2000
)

// An Option shapes [Sender.Deliver].
type Option interface{ apply(*settings) error }

type settings struct {
	config queue.Config
	// dialCheck is nil if any address may be dialled.
	dialCheck dialCheck
	client    *http.Client
	pause     pauseRule
}

func newSettings(opts []Option) (*settings, error) {
	set := &settings{dialCheck: refusePrivate}
	set.config.Workers = queue.DefaultWorkers
	set.config.SpareCalls = spareRequests
	set.config.Timeout = defaultTimeout
	set.config.Retry = retry.Policy{Delays: defaultDelays, Jitter: defaultJitter}
	return set, check.Options(opts, set, Option.apply)
}

type option func(*settings) error

func (o option) apply(s *settings) error { return o(s) }

// Backoff lists the delays between attempts, so there is one attempt more than
// there are delays. The default is 1, 5, 10, 30, 60 and 120 minutes, and then 4, 7, 10 and four times
// 12 hours: about three days in all. Each default delay is shortened by up to a twentieth, at random.
func Backoff(delays ...time.Duration) Option {
	delays = slices.Clone(delays)
	return option(func(s *settings) error {
		s.config.Retry = retry.Policy{Delays: delays}
		return retry.CheckDelays(delays)
	})
}

// Timeout bounds one attempt, with its lookup. The default is 15 seconds.
func Timeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.config.Timeout = d
		return check.Positive("Timeout", d)
	})
}

// Workers sets the most requests at once, in this process, up to 10,000. One endpoint
// has at most a quarter of them, and the endpoints whose last attempt hung have at most half between them.
//
// By default there are 10, and a request that has waited 50 ms for its answer no longer counts, up to 2,000 such requests. So
// even many endpoints that begin to hang at once hardly slow the others. A host gets 10 at once, not counting those that take
// far longer than its other answers. Giving Workers turns off both of these rules, so that every request counts towards n.
func Workers(n int) Option {
	return option(func(s *settings) error {
		s.config.Workers = n
		s.config.SpareCalls = 0
		return queue.CheckCount("Workers", n)
	})
}

// AllowPrivate lets requests go to any address. Without it, loopback, private, link-local and other special addresses
// are refused at the moment of dialling, whatever name led to them, since a customer's URL could reach your own network.
func AllowPrivate() Option {
	return option(func(s *settings) error {
		s.dialCheck = nil
		return nil
	})
}

// Client sends the requests through c, as for a proxy or a private CA. It is then up to c to refuse
// addresses that are not public. Redirects are still not followed. Without this option, no proxy is used.
func Client(c *http.Client) Option {
	return option(func(s *settings) error {
		if c == nil {
			return errs.Invalid("the *http.Client is nil")
		}
		s.client = c
		return nil
	})
}

// KeepBodies keeps the body of a notice for as long as the notice is remembered, so that [Sender.Resend] can send it again.
// By default a body is dropped when it has been delivered.
func KeepBodies() Option {
	return option(func(s *settings) error {
		s.config.KeepPayloads = true
		return nil
	})
}

// PauseFailing pauses an endpoint for d once that many attempts in a row have failed, in whichever
// process. failures is up to 100, and d is up to a day. During the pause the endpoint's notices wait,
// and use no attempts. Then a few are tried: a success ends the pause, and a failure renews it.
func PauseFailing(failures int, d time.Duration) Option {
	return option(func(s *settings) error {
		countFits := failures >= 1 && failures <= 100
		lengthFits := d > 0 && d <= 24*time.Hour
		if !countFits || !lengthFits {
			return errs.Invalid("PauseFailing has %d failures and %v: it takes 1 to 100 failures, and a time of up to a day", failures, d)
		}
		s.pause = pauseRule{failures: failures, length: d}
		return nil
	})
}
