// Package webhook keeps telling another party's server about an event until it answers.
//
// A notice is stored in the application's own transaction, and is sent after that has committed,
// at least once and in no order. Requests follow the Standard Webhooks specification, so
// a receiver can check them with any of its libraries, and should dedupe by their webhook-id.
package webhook

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/migrations"
)

// A Sender is the webhooks' tables in one store. It is safe for concurrent use, and ends with the store.
type Sender struct {
	engine *work.Engine
	db     *sqldb.DB
}

// An OpenOption shapes [Open]. There is none yet.
type OpenOption interface{ open() }

// Open returns the store's sender. It creates or upgrades the tables if they need it,
// and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...OpenOption) (*Sender, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	host, err := optin.Lend(ctx, store, migrations.Webhook)
	if err != nil {
		return nil, err
	}
	host.AddSweep(sweep)
	return &Sender{work.New(host, tables), host.DB()}, nil
}

// A Notice is one request to one receiver.
type Notice struct {
	// Endpoint is the application's own name for the receiver: 1 to 512 bytes of UTF-8 without NUL.
	// ID goes into a header, so it is 1 to 512 characters of printable ASCII, with no space at either end.
	Endpoint, ID string
	// Body is up to 1 MiB of UTF-8. It is sent as JSON, and is never logged.
	Body []byte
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
		err := s.engine.Host.Err()
		for _, n := range notices {
			err = cmp.Or(err, n.check())
		}
		if err == nil {
			_, err = s.db.In(tx).Insert(ctx, insertion(notices))
			s.engine.Expect(queue, work.CommitPoll)
		}
		return errs.Wrap(err, "storing notices")
	})
}

// Status is how a notice stands.
type Status struct {
	// If neither is set, it is pending.
	Delivered, Dead bool
	// Attempts includes one that is under way. Code is the last one's HTTP status, or 0 if it got none.
	Attempts, Code int
	// Error says why the last attempt failed.
	Error string
	// Next is when a pending notice is due.
	Next time.Time
}

// Status says what has become of a notice, for up to 30 days after it was delivered. It gives [dblock.ErrNotFound] for one that is not remembered.
func (s *Sender) Status(ctx context.Context, endpoint, id string) (Status, error) {
	return onEndpoint(s, endpoint, "reading the notice", func() (Status, error) {
		if err := check.Name("notice's ID", id); err != nil {
			return Status{}, err
		}
		found, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]Status, error) { return s.status(ctx, endpoint, id) })
		if len(found) == 0 {
			return Status{}, cmp.Or(err, fmt.Errorf("%w: no notice %q for %q is remembered", errs.ErrNotFound, id, endpoint))
		}
		return found[0], err
	})
}

// Remembers reports whether an endpoint has any notice that is pending, dead or delivered within 30 days.
// Endpoints are not registered, so this is how a tool tells one that has no trouble from a mistyped name.
func (s *Sender) Remembers(ctx context.Context, endpoint string) (bool, error) {
	return onEndpoint(s, endpoint, "looking for the endpoint", func() (bool, error) {
		return sqldb.Fetch(ctx, func(ctx context.Context) (bool, error) { return s.remembers(ctx, endpoint) })
	})
}

func onEndpoint[T any](s *Sender, endpoint, doing string, do func() (T, error)) (value T, err error) {
	if err = cmp.Or(check.Name("endpoint", endpoint), s.engine.Host.Err()); err == nil {
		value, err = do()
	}
	return value, errs.Wrap(err, doing)
}

// Stats is one endpoint's backlog.
type Stats struct {
	Endpoint string
	// Pending counts all that is neither delivered nor dead.
	Pending, Dead int
	// Oldest is when the oldest pending notice first fell due, which is when it was stored. A failure does not move it. It is zero if there is none.
	Oldest time.Time
}

// Stats returns a row for each endpoint that has notices which are pending or dead, in order of name. It reads every one of those.
func (s *Sender) Stats(ctx context.Context) ([]Stats, error) {
	if err := s.engine.Host.Err(); err != nil {
		return nil, err
	}
	stats, err := sqldb.Fetch(ctx, s.stats)
	return stats, errs.Wrap(err, "counting notices")
}

// A Failure is a notice that is dead. It stays until it is redriven or discarded.
type Failure struct {
	Notice
	Attempts int
	// Error is up to 1,024 bytes of the last attempt's.
	Error string
}

// Dead returns up to limit of an endpoint's dead notices, oldest first.
func (s *Sender) Dead(ctx context.Context, endpoint string, limit int) ([]Failure, error) {
	return onEndpoint(s, endpoint, "listing the dead", func() (failures []Failure, _ error) {
		corpses, err := s.engine.Dead(ctx, queue, endpoint, limit)
		for _, c := range corpses {
			failures = append(failures, Failure{Notice{endpoint, c.ID, c.Payload}, c.Attempts, c.Failure})
		}
		return failures, err
	})
}

// Redrive has the dead notices with these ids sent again, with all their attempts, and returns how many. With no ids it is for all the dead.
func (s *Sender) Redrive(ctx context.Context, endpoint string, ids ...string) (int, error) {
	return onEndpoint(s, endpoint, "redriving", func() (int, error) { return s.engine.Redrive(ctx, queue, endpoint, ids) })
}

// Discard forgets the dead notices with these ids, and returns how many. With no ids it gives [dblock.ErrInvalid]: see [Sender.DiscardAll].
func (s *Sender) Discard(ctx context.Context, endpoint string, ids ...string) (int, error) {
	return onEndpoint(s, endpoint, "discarding", func() (int, error) { return s.engine.Discard(ctx, queue, endpoint, ids) })
}

// DiscardAll forgets all of an endpoint's dead notices, and returns how many.
func (s *Sender) DiscardAll(ctx context.Context, endpoint string) (int, error) {
	return onEndpoint(s, endpoint, "discarding", func() (int, error) { return s.engine.DiscardAll(ctx, queue, endpoint) })
}
