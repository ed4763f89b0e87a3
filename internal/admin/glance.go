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
	glance, err := openGlance[optin.GroupGlance](ctx, a, a.Messages, optin.OutboxGlance)
	if err != nil {
		return nil, err
	}
	return glance.Groups(ctx, afterTopic, afterGroup, limit)
}

// Group returns one consumer group.
func (a *Admin) Group(ctx context.Context, topic, group string) (Backlog, error) {
	glance, err := openGlance[optin.GroupGlance](ctx, a, a.Messages, optin.OutboxGlance)
	if err != nil {
		return Backlog{}, err
	}
	return glance.Group(ctx, topic, group)
}

// Endpoints returns a page of webhook endpoints, in order of name.
func (a *Admin) Endpoints(ctx context.Context, after string, limit int) ([]Backlog, error) {
	glance, err := openGlance[optin.EndpointGlance](ctx, a, a.Webhooks, optin.WebhookGlance)
	if err != nil {
		return nil, err
	}
	return glance.Endpoints(ctx, after, limit)
}

// WebhookTrouble names up to limit endpoints that have dead notices.
func (a *Admin) WebhookTrouble(ctx context.Context, limit int) (optin.WebhookTrouble, error) {
	glance, err := openGlance[optin.EndpointGlance](ctx, a, a.Webhooks, optin.WebhookGlance)
	if err != nil {
		return optin.WebhookTrouble{}, err
	}
	return glance.Trouble(ctx, limit)
}

// openGlance opens a package, which thereby attaches its glance to the store, and returns that glance.
func openGlance[Glance, View any](ctx context.Context, a *Admin, open func(context.Context) (View, error), name string) (glance Glance, err error) {
	if _, err := open(ctx); err != nil {
		return glance, err
	}
	return host.Of(a.store).Attach(name, nil).(Glance), nil
}
