package webhook

import (
	"context"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
)

// An Endpoint is where a receiver is, and what it checks requests with.
type Endpoint struct {
	// URL starts with https:// or http://.
	URL string
	// Secrets are each base64, with or without "whsec_" before it. Give the old and the new during a rotation: a request is signed with all.
	Secrets []string
	// Headers are further ones that the receiver requires, such as Authorization. They are never stored.
	Headers map[string]string
}

// Deliver sends the notices that are due. Any number of processes may call it. It calls lookup at
// each attempt, so no URL or secret is stored. If that gives an error marked [dblock.Permanent], the notice is dead at once.
//
// Only a 2xx answer is success. Redirects are not followed, 410 is final, and Retry-After can lengthen the next
// retry delay, up to two hours. Endpoints that hang do not hold up the others: see [Workers]. An address that is not public is refused: see [AllowPrivate].
//
// Deliver blocks, and logs failures and outages. Once every request has ended, it returns the
// context's error, [dblock.ErrClosed] at shutdown, or the error for a missing table or grant.
func (s *Sender) Deliver(ctx context.Context, lookup func(ctx context.Context, endpoint string) (Endpoint, error), opts ...Option) error {
	set, err := newSettings(opts)
	if err != nil {
		return err
	}
	if lookup == nil {
		return errs.ErrNilFunc
	}

	var client http.Client
	if set.client != nil {
		client = *set.client
	} else {
		client.Transport = newTransport(set.dialCheck)
		defer client.CloseIdleConnections()
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	config := set.config
	d := &deliverer{
		timeout:  config.Timeout,
		lookup:   lookup,
		client:   newWatchedClient(&client),
		stopping: s.host.Stopping(),
		tracer:   s.host.Tracer(),
	}
	if config.SpareCalls > 0 {
		d.hosts = new(hostLimiter)
	}

	config.Queue = queueID
	config.Name = "webhooks"
	config.CallSize = 1
	config.PerKey = (config.Workers + 3) / 4 // a quarter, rounded up
	config.HandlerAppliesTimeout = true
	config.Handle = func(ctx context.Context, jobs []*queue.Job) queue.Outcome {
		if left := set.pause.timeLeft(ctx, s.storage, jobs[0].Key); left > 0 {
			return queue.Outcome{Err: queue.Snooze(left)}
		}
		status, err := d.tracedAttempt(ctx, jobs[0])
		return queue.Outcome{Code: int64(status), Err: err}
	}
	config.Log = logAttempts
	config.Event = func(job *queue.Job) dblock.Event {
		return dblock.Event{Kind: dblock.EventNotice, Name: job.Key, Run: job.ID}
	}
	return s.queues.Work(ctx, config)
}
