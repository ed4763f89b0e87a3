package webhook

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/tracing"
)

// A deliverer makes the attempts of one call of Deliver.
type deliverer struct {
	timeout time.Duration
	lookup  func(ctx context.Context, endpoint string) (Endpoint, error)
	client  *watchedClient
	// hosts is nil if the user has set a strict limit on requests.
	hosts *hostLimiter
	// stopping ends when the store starts to shut down.
	stopping context.Context
	tracer   tracing.Tracer
}

// tracedAttempt makes an attempt inside a span, which belongs to the trace that has sent the notice.
func (d *deliverer) tracedAttempt(ctx context.Context, job *queue.Job) (status int, err error) {
	contentType, trace := parseStoredHeaders(job.Headers)
	span := tracing.Span{Kind: tracing.DeliverWebhook, Name: job.Key, ID: job.ID, Attempt: int(job.Attempts), Parent: trace}
	err = d.tracer.Run(ctx, span, func(ctx context.Context) (err error) {
		status, err = d.attempt(ctx, job, contentType)
		return err
	})
	return status, err
}

// attempt sends one notice, and returns the reply's status.
// The lookup and the request share the timeout. A wait for the host is no part of it.
func (d *deliverer) attempt(ctx context.Context, job *queue.Job, contentType string) (status int, err error) {
	began := time.Now()
	lookupCtx, cancel := optin.CallContext(ctx, d.timeout)
	defer cancel()
	endpoint, err := d.lookup(lookupCtx, job.Key)
	if err != nil {
		return 0, fmt.Errorf("looking up the endpoint: %w", err)
	}
	address, err := parseURL(endpoint.URL)
	if err != nil {
		return 0, err
	}
	header, err := requestHeader(endpoint, contentType, d.tracer.Inject(ctx))
	if err != nil {
		return 0, err
	}
	timeLeft := d.timeout - time.Since(began)

	done := job.AwaitReceiver()
	defer done()
	if d.hosts != nil {
		slot, err := d.awaitHost(ctx, address.Host)
		if err != nil {
			return 0, err
		}
		defer func() { slot.leave(status) }()
	}
	ctx, cancel = context.WithTimeout(ctx, timeLeft)
	defer cancel()
	return post(ctx, d.client, outgoing{to: address, header: header, secrets: endpoint.Secrets, id: job.ID, body: job.Payload})
}

// awaitHost gives ErrClosed at a shutdown, so that a notice which has not been sent is handed back.
func (d *deliverer) awaitHost(ctx context.Context, host string) (*slot, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unhook := context.AfterFunc(d.stopping, func() { cancel(errs.ErrClosed) })
	defer unhook()
	return d.hosts.enter(ctx, host)
}

// parseURL keeps the URL out of its error, since errors are stored and a URL may hold a secret.
func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || !check.IsHTTP(address) {
		return nil, errMalformedURL
	}
	return address, nil
}

var errMalformedURL = errs.Invalid("the endpoint's URL is malformed: it must be https:// or http://, and then a host")
