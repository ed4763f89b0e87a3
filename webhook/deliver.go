package webhook

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
)

// defaultPauses add up to about three days, so that a notice outlasts a receiver that is down for a weekend.
var defaultPauses = []time.Duration{
	time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
	4 * time.Hour, 7 * time.Hour, 10 * time.Hour, 12 * time.Hour, 12 * time.Hour, 12 * time.Hour, 12 * time.Hour,
}

const (
	// defaultJitter is the part of a default pause that may be left out, so that the notices of one outage do not all come back at once.
	defaultJitter = 0.05
	// spareRequests is how many slow requests may be under way beside the default workers. Each costs a connection.
	spareRequests = 2000
)

// An Endpoint is where a receiver is, and what it checks requests with.
type Endpoint struct {
	// URL starts with https:// or http://.
	URL string
	// Secrets are each base64, with or without "whsec_" before it. Give the old and the new during a rotation: a request is signed with all.
	Secrets []string
}

// Deliver sends the notices that are due. Any number of processes may call it. It calls lookup at
// each attempt, so no URL or secret is stored. If that gives an error marked [dblock.Permanent], the notice is dead at once.
//
// Only a 2xx answer is success. Redirects are not followed, 410 is final, and Retry-After can lengthen the next
// pause, up to two hours. Endpoints that hang do not hold up the others: see [Workers]. An address that is not public is refused: see [AllowPrivate].
//
// Deliver blocks, and logs failures and outages. Once every request has ended, it returns the
// context's error, [dblock.ErrClosed] at shutdown, or the error for a missing table or grant.
func (s *Sender) Deliver(ctx context.Context, lookup func(ctx context.Context, endpoint string) (Endpoint, error), opts ...Option) error {
	set := &settings{}
	set.Workers = work.DefaultWorkers
	set.Spare = spareRequests
	set.Timeout = 15 * time.Second
	set.Pauses = defaultPauses
	set.Jitter = defaultJitter
	if err := check.Options(opts, set, Option.apply); err != nil {
		return err
	}
	if lookup == nil {
		return errs.ErrNilFunc
	}
	var client http.Client
	if set.client != nil {
		client = *set.client
	} else {
		client.Transport = newTransport(set.allowPrivate)
		defer client.CloseIdleConnections()
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	w := &set.Worker
	d := &deliverer{worker: w, lookup: lookup, client: newWatchedClient(&client), stopping: s.engine.Host.Stopping()}
	if w.Spare > 0 {
		d.hosts = new(hostLimiter)
	}
	w.Engine, w.Queue, w.Name, w.CallSize, w.PerKey = s.engine, queue, "webhooks", 1, (w.Workers+3)/4
	w.HandlerTimesItself = true
	w.Handle = func(ctx context.Context, jobs []*work.Job) work.Outcome {
		status, err := d.attempt(ctx, jobs[0])
		return work.Outcome{Code: int64(status), Err: err}
	}
	w.Event = func(j *work.Job) dblock.Event { return dblock.Event{Kind: dblock.EventNotice, Name: j.Key, Run: j.ID} }
	return w.Run(ctx)
}

// An Option shapes [Sender.Deliver].
type Option interface{ apply(*settings) error }

type settings struct {
	work.Worker
	allowPrivate bool
	client       *http.Client
}

type option func(*settings) error

func (o option) apply(s *settings) error { return o(s) }

// Backoff lists the pauses between attempts, so there is one attempt more than
// there are pauses. The default is 1, 5, 10, 30, 60 and 120 minutes, and then 4, 7, 10 and four times
// 12 hours: about three days in all. Each default pause is shortened by up to a twentieth, at random.
func Backoff(pauses ...time.Duration) Option {
	pauses = slices.Clone(pauses)
	return option(func(s *settings) error {
		s.Pauses = pauses
		s.Jitter = 0
		return work.CheckPauses(pauses)
	})
}

// Timeout bounds one attempt, with its lookup. The default is 15 seconds.
func Timeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.Timeout = d
		return check.Positive("Timeout", d)
	})
}

// Workers sets the most requests at once, in this process, up to 10,000. One endpoint
// has at most a quarter of them, and the endpoints whose last attempt hung have at most half between them.
//
// By default there are 10, and a request that has waited 50 ms for its answer no longer counts, up to 2,000
// such requests. So even many endpoints that begin to hang at once hardly slow the others. A host
// gets 10 at once, not counting those that take far longer than its other answers. Workers makes the limit strict.
func Workers(n int) Option {
	return option(func(s *settings) error {
		s.Workers = n
		s.Spare = 0
		return work.CheckCount("Workers", n)
	})
}

// AllowPrivate lets requests go to any address. Without it, loopback, private, link-local and other special addresses
// are refused at the moment of dialling, whatever name led to them, since a customer's URL could reach your own network.
func AllowPrivate() Option {
	return option(func(s *settings) error {
		s.allowPrivate = true
		return nil
	})
}

// Client sends the requests through c, as for a proxy or a private CA. It is then up to c to refuse
// addresses that are not public. Redirects are still not followed. Without it, no proxy is used.
func Client(c *http.Client) Option {
	return option(func(s *settings) error {
		if s.client = c; c == nil {
			return errs.Invalid("the *http.Client is nil")
		}
		return nil
	})
}
