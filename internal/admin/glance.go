package admin

import (
	"context"

	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/optin"
)

// A Backlog is a consumer group or an endpoint, with counts that stop at [CountLimit].
type Backlog = optin.Backlog

// CountLimit is where the counts of a [Backlog] stop, so that reading them costs the same however large the backlog is.
const CountLimit = optin.CountLimit

// Groups returns a page of consumer groups, in order of topic and name. It gives a [MissingTablesError] if there is no outbox.
func (a *Admin) Groups(ctx context.Context, afterTopic, afterGroup string, limit int) ([]Backlog, error) {
	glance, err := a.groupGlance(ctx)
	if err != nil {
		return nil, err
	}
	return glance.Groups(ctx, afterTopic, afterGroup, limit)
}

// Group returns one consumer group.
func (a *Admin) Group(ctx context.Context, topic, group string) (Backlog, error) {
	glance, err := a.groupGlance(ctx)
	if err != nil {
		return Backlog{}, err
	}
	return glance.Group(ctx, topic, group)
}

// Endpoints returns a page of webhook endpoints, in order of name.
func (a *Admin) Endpoints(ctx context.Context, after string, limit int) ([]Backlog, error) {
	webhooks, err := a.Webhooks(ctx)
	if err != nil {
		return nil, err
	}
	return webhooks.glance.Endpoints(ctx, after, limit)
}

// WebhookTrouble names up to limit endpoints that have dead notices.
func (a *Admin) WebhookTrouble(ctx context.Context, limit int) (optin.WebhookTrouble, error) {
	webhooks, err := a.Webhooks(ctx)
	if err != nil {
		return optin.WebhookTrouble{}, err
	}
	return webhooks.glance.Trouble(ctx, limit)
}

// groupGlance opens the outbox, which thereby attaches its glance to the store, and returns that glance.
func (a *Admin) groupGlance(ctx context.Context) (optin.GroupGlance, error) {
	if _, err := a.Messages(ctx); err != nil {
		return nil, err
	}
	return host.Of(a.store).Attach(optin.OutboxGlance, nil).(optin.GroupGlance), nil
}
