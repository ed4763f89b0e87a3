package optin

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A glance is a read whose cost does not grow with a backlog, for a page that is refreshed all the time. The outbox and the
// webhooks each attach theirs to the store, under the names below, so that package admin needs no exported method for them.
const (
	OutboxGlance  = "outbox glance"
	WebhookGlance = "webhook glance"
)

// CountLimit is where a glance stops counting. A count that reaches it means "at least so many".
const CountLimit = 1000

// A Backlog is a glance at one consumer group, or at one endpoint.
type Backlog struct {
	// Name is the topic, or the endpoint. Group is empty for an endpoint.
	Name, Group   string
	Pending, Dead int
	// WaitingSince is when the first message that a consumer has, or could take, fell due. It is zero if there is none, and for an endpoint.
	WaitingSince time.Time
	Paused       bool
}

// A GroupGlance lists consumer groups.
type GroupGlance interface {
	// Groups returns up to limit groups that come after the given one, in order of topic and name.
	Groups(ctx context.Context, afterTopic, afterGroup string, limit int) ([]Backlog, error)
	// Group returns one group. Its backlog is empty if there is no such group.
	Group(ctx context.Context, topic, group string) (Backlog, error)
}

// An EndpointGlance lists endpoints.
type EndpointGlance interface {
	// Endpoints returns up to limit endpoints that have a notice which is remembered, in order of name.
	Endpoints(ctx context.Context, after string, limit int) ([]Backlog, error)
	// Remembers reports whether an endpoint has any such notice.
	Remembers(ctx context.Context, endpoint string) (bool, error)
	// Trouble names up to limit endpoints.
	Trouble(ctx context.Context, limit int) (WebhookTrouble, error)
}

// WebhookTrouble is a glance at all endpoints together.
type WebhookTrouble struct {
	// WithDead has the endpoints of the oldest dead notices. MoreDead is set if others may have some too.
	WithDead []Backlog
	MoreDead bool
	// WaitingSince is when the first notice that is ready falls due. It is zero if there is none.
	WaitingSince time.Time
}

type lookingKey struct{}

// OnlyLooking returns a context under which opening a package creates no table, and gives the store's reaper no work.
func OnlyLooking(ctx context.Context) context.Context {
	return context.WithValue(ctx, lookingKey{}, true)
}

// lookingHost is the Host of a package that has been opened under [OnlyLooking].
type lookingHost struct{ Host }

func (lookingHost) AddSweep(sqldb.Sweep) {}
