package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/webhook"
)

// Webhooks is the operator's view of the webhook sender.
type Webhooks struct {
	sender *webhook.Sender
	glance optin.EndpointGlance
}

// Webhooks opens the sender. It gives a [MissingTablesError] if the database has no tables for webhooks.
func (a *Admin) Webhooks(ctx context.Context) (Webhooks, error) {
	sender, err := webhook.Open(optin.OnlyLooking(ctx), a.store)
	if err != nil {
		return Webhooks{}, openError(migrations.Webhook, err)
	}
	glance := host.Of(a.store).Attach(optin.WebhookGlance, nil).(optin.EndpointGlance) // Open has attached it
	return Webhooks{sender: sender, glance: glance}, nil
}

// Backlogs returns the exact backlog of each endpoint that has one, as [webhook.Sender.Stats] does.
func (w Webhooks) Backlogs(ctx context.Context) ([]webhook.Stats, error) { return w.sender.Stats(ctx) }

// A TotalBacklog is the backlog of all endpoints together.
type TotalBacklog struct {
	Pending int
	Dead    int
	// Oldest is when the oldest pending notice fell due. It is zero if no notice is pending.
	Oldest time.Time
}

// TotalBacklogOf adds up the backlogs of a sender's endpoints.
func TotalBacklogOf(ctx context.Context, sender *webhook.Sender) (TotalBacklog, error) {
	backlogs, err := sender.Stats(ctx)
	if err != nil {
		return TotalBacklog{}, err
	}

	var total TotalBacklog
	for _, backlog := range backlogs {
		total.Pending += backlog.Pending
		total.Dead += backlog.Dead
		if backlog.Oldest.IsZero() {
			continue
		}
		if total.Oldest.IsZero() || backlog.Oldest.Before(total.Oldest) {
			total.Oldest = backlog.Oldest
		}
	}
	return total, nil
}

// An UnknownEndpointError says that no notice for this endpoint is remembered. It matches [dblock.ErrNotFound].
type UnknownEndpointError struct{ Endpoint string }

func (e UnknownEndpointError) Error() string {
	return fmt.Sprintf("%v: no notice for an endpoint %q is remembered", dblock.ErrNotFound, e.Endpoint)
}

func (UnknownEndpointError) Unwrap() error { return dblock.ErrNotFound }

// DeadLetters returns those of one endpoint. An empty list for a mistyped name would look like good news,
// so an endpoint that no notice has is an [UnknownEndpointError].
func (w Webhooks) DeadLetters(ctx context.Context, endpoint string) (DeadLetters, error) {
	if err := check.Name("endpoint", endpoint); err != nil {
		return DeadLetters{}, err
	}
	known, err := w.glance.Remembers(ctx, endpoint)
	if err != nil {
		return DeadLetters{}, err
	}
	if !known {
		return DeadLetters{}, UnknownEndpointError{Endpoint: endpoint}
	}
	return DeadLetters{queue: endpointQueue{sender: w.sender, endpoint: endpoint}}, nil
}

// Attempts returns an endpoint's latest attempts, as [webhook.Sender.Attempts] does.
func (w Webhooks) Attempts(ctx context.Context, endpoint string, limit int, opts ...dblock.ListOption) ([]webhook.Attempt, error) {
	return w.sender.Attempts(ctx, endpoint, limit, opts...)
}

// Resend is [webhook.Sender.Resend].
func (w Webhooks) Resend(ctx context.Context, endpoint, id string) error {
	return w.sender.Resend(ctx, endpoint, id)
}

// An endpointQueue is the deadLetterQueue of a webhook endpoint.
type endpointQueue struct {
	sender   *webhook.Sender
	endpoint string
}

func (q endpointQueue) list(ctx context.Context, limit int, opts []dblock.ListOption) ([]DeadLetter, error) {
	failures, err := q.sender.Dead(ctx, q.endpoint, limit, opts...)
	return convert(failures, deadNotice), err
}

func (q endpointQueue) redrive(ctx context.Context, ids []string) (int, error) {
	return q.sender.Redrive(ctx, q.endpoint, ids...)
}

func (q endpointQueue) discard(ctx context.Context, ids []string) (int, error) {
	return q.sender.Discard(ctx, q.endpoint, ids...)
}

func (q endpointQueue) discardAll(ctx context.Context) (int, error) {
	return q.sender.DiscardAll(ctx, q.endpoint)
}

func deadNotice(failure webhook.Failure) DeadLetter {
	return DeadLetter{
		ID:       failure.ID,
		Attempts: failure.Attempts,
		Error:    failure.Error,
		Payload:  failure.Body,
	}
}
