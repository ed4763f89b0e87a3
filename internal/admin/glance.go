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
	if _, err := a.Messages(ctx); err != nil {
		return nil, err
	}
	return attached[optin.GroupGlance](a, optin.OutboxGlance).Groups(ctx, afterTopic, afterGroup, limit)
}

// Group returns one consumer group.
func (a *Admin) Group(ctx context.Context, topic, group string) (Backlog, error) {
	if _, err := a.Messages(ctx); err != nil {
		return Backlog{}, err
	}
	return attached[optin.GroupGlance](a, optin.OutboxGlance).Group(ctx, topic, group)
}

// Endpoints returns a page of webhook endpoints, in order of name.
func (a *Admin) Endpoints(ctx context.Context, after string, limit int) ([]Backlog, error) {
	if _, err := a.Webhooks(ctx); err != nil {
		return nil, err
	}
	return attached[optin.EndpointGlance](a, optin.WebhookGlance).Endpoints(ctx, after, limit)
}

// EndpointsWithDead returns the endpoints of the oldest dead notices.
func (a *Admin) EndpointsWithDead(ctx context.Context) ([]Backlog, error) {
	if _, err := a.Webhooks(ctx); err != nil {
		return nil, err
	}
	return attached[optin.EndpointGlance](a, optin.WebhookGlance).WithDead(ctx)
}

// attached returns what a package, which must be open, has attached to the store.
func attached[T any](a *Admin, name string) T {
	return host.Of(a.store).Attach(name, nil).(T)
}
