// Package webhook keeps telling another party's server about an event until it accepts the notice, by default for about three days.
//
// A notice is stored in the application's own transaction, and is sent after that has committed,
// at least once and in no order. Requests follow the Standard Webhooks specification, so
// a receiver can check them with any of its libraries, and should dedupe by their webhook-id.
package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
	"github.com/dblock/dblock/migrations"
)

// A Sender is the webhooks' tables in one store. It is safe for concurrent use, and ends with the store.
type Sender struct {
	host    optin.Host
	queues  *queue.Client
	storage storage
}

// An OpenOption shapes [Open]. There is none yet.
type OpenOption interface{ open() }

// Open returns the store's sender. It creates or upgrades the tables if they need it,
// and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...OpenOption) (*Sender, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	host, err := optin.Open(ctx, store, migrations.Webhook)
	if err != nil {
		return nil, err
	}
	for _, sweep := range []sqldb.Sweep{sweepOfDelivered, sweepOfHeaders, sweepOfOldAttempts} {
		host.AddSweep(sweep)
	}
	queues := queue.NewClient(host, tables)
	sender := &Sender{host: host, queues: queues, storage: storage{db: host.DB(), queues: queues.Store}}
	host.Attach(optin.WebhookGlance, func() any { return sender.storage })
	return sender, nil
}

// A Notice is one request to one receiver.
type Notice struct {
	// Endpoint is the application's own name for the receiver: 1 to 512 bytes of UTF-8 without NUL.
	// ID goes into a header, so it is 1 to 512 characters of printable ASCII, with no space at either end.
	Endpoint, ID string
	// Body is up to 1 MiB of UTF-8, and is never logged.
	Body []byte
	// ContentType is by default application/json. A body that is neither JSON nor empty needs it.
	ContentType string
}

// check refuses what some standard receiver could not verify. Their libraries decode headers in different ways, and read the body as text.
func (n Notice) check() error {
	err := cmp.Or(check.Name("endpoint", n.Endpoint), check.Name("notice's ID", n.ID), check.Value("body", n.Body))
	switch {
	case err != nil:
		return err
	case !isPrintableASCII(n.ID):
		return errs.Invalid("the notice's ID has a control character, or one that is not ASCII, so not every receiver could verify it: " +
			"encode it, as with url.PathEscape")
	case strings.TrimSpace(n.ID) != n.ID:
		return errs.Invalid("the notice's ID cannot go into a header: it has a space at one end")
	case !utf8.Valid(n.Body):
		return errs.Invalid("the notice's body is not UTF-8, so not every receiver could verify it: send JSON, with binary data in base64")
	case n.ContentType != "":
		return checkContentType(n.ContentType)
	case len(n.Body) > 0 && !json.Valid(n.Body):
		return errs.Invalid("the notice's body is not JSON, so it needs a ContentType")
	}
	return nil
}

func isPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// Send adds notices to tx, which is on the store's database. They are sent if, and only if, it commits.
// A notice whose endpoint and ID are still remembered is left out: that is until 30 days after it was delivered, or until it is discarded.
//
// On any error it rolls tx back, so that nothing commits without its notices.
func (s *Sender) Send(ctx context.Context, tx dblock.Tx, notices ...Notice) error {
	return optin.RollbackOnError(tx, func() error {
		return s.host.Tracer().Run(ctx, tracing.Span{Kind: tracing.SendWebhook, Count: len(notices)}, func(ctx context.Context) error {
			return errs.Wrap(s.send(ctx, tx, notices), "storing notices")
		})
	})
}

func (s *Sender) send(ctx context.Context, tx dblock.Tx, notices []Notice) error {
	if err := s.host.Err(); err != nil {
		return err
	}
	for _, notice := range notices {
		if err := notice.check(); err != nil {
			return err
		}
	}
	if err := s.storage.insert(ctx, tx, notices, s.host.Tracer().Inject(ctx)); err != nil {
		return err
	}
	s.queues.Expect(queueID, queue.CommitPoll)
	return nil
}

// Resend has a notice that was delivered, or is dead, sent again with the same ID and all of its attempts.
// A pending one stays as it is. A receiver that has handled the ID, and dedupes by it, ignores the repeat.
//
// It gives [dblock.ErrNotFound] for a notice that is not remembered, and [dblock.ErrConflict] if its body has been dropped: see [KeepBodies].
func (s *Sender) Resend(ctx context.Context, endpoint, id string) error {
	_, err := onEndpoint(s, endpoint, "resending", func() (struct{}, error) {
		if err := check.Name("notice's ID", id); err != nil {
			return struct{}{}, err
		}
		defer s.queues.Wake(queueID)
		return struct{}{}, s.storage.resend(ctx, endpoint, id)
	})
	return err
}
