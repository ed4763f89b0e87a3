package webhook

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
)

// Status says how far a notice has come.
type Status struct {
	// A notice that is neither delivered nor dead is pending.
	Delivered, Dead bool
	// Attempts includes one that is under way. Code is the HTTP status of the last attempt, or 0 if that got no answer.
	Attempts, Code int
	// Error says why the last attempt failed.
	Error string
	// Next is when a pending notice is due.
	Next time.Time
}

// Status says what has become of a notice, for up to 30 days after it was delivered.
// It gives [dblock.ErrNotFound] for one that is not remembered.
func (s *Sender) Status(ctx context.Context, endpoint, id string) (Status, error) {
	return onEndpoint(s, endpoint, "reading the notice", func() (Status, error) {
		if err := check.Name("notice's ID", id); err != nil {
			return Status{}, err
		}
		status, err := s.storage.status(ctx, endpoint, id)
		if err != nil {
			return Status{}, err
		}
		if status == nil {
			return Status{}, errNoNotice(endpoint, id)
		}
		return *status, nil
	})
}

func errNoNotice(endpoint, id string) error {
	return fmt.Errorf("%w: no notice %q for %q is remembered", errs.ErrNotFound, id, endpoint)
}

// onEndpoint calls do if the endpoint's name is valid and the store is open. doing names the operation in errors.
func onEndpoint[T any](s *Sender, endpoint, doing string, do func() (T, error)) (T, error) {
	if err := cmp.Or(check.Name("endpoint", endpoint), s.host.Err()); err != nil {
		var none T
		return none, errs.Wrap(err, doing)
	}
	value, err := do()
	return value, errs.Wrap(err, doing)
}

// Stats is one endpoint's backlog.
type Stats struct {
	Endpoint string
	// Pending counts all that is neither delivered nor dead.
	Pending, Dead int
	// Oldest is when the oldest pending notice first fell due, which is when it was stored, or
	// last resent. Neither a failure nor [Sender.Redrive] moves it. It is zero if there is none.
	Oldest time.Time
}

// Stats returns a row for each endpoint that has notices which are pending or dead, in order of name. It reads every one of those.
func (s *Sender) Stats(ctx context.Context) ([]Stats, error) {
	if err := s.host.Err(); err != nil {
		return nil, err
	}
	stats, err := s.storage.stats(ctx)
	return stats, errs.Wrap(err, "counting notices")
}

// A Failure is a dead letter: a notice that has used up its attempts, or has had a permanent error.
// It stays until it is redriven or discarded.
type Failure struct {
	Notice
	Attempts int
	// Error is up to 1,024 bytes of the last attempt's error.
	Error string
}

// Dead returns up to limit of an endpoint's dead notices, oldest first.
func (s *Sender) Dead(ctx context.Context, endpoint string, limit int, opts ...dblock.ListOption) ([]Failure, error) {
	return onEndpoint(s, endpoint, "listing the dead", func() ([]Failure, error) {
		letters, err := s.queues.DeadLetters(ctx, scopeOf(endpoint), limit, opts)
		var failures []Failure
		for _, letter := range letters {
			notice := Notice{Endpoint: endpoint, ID: letter.ID, Body: letter.Payload}
			notice.ContentType, _ = parseStoredHeaders(letter.Headers)
			failures = append(failures, Failure{Notice: notice, Attempts: letter.Attempts, Error: letter.Failure})
		}
		return failures, err
	})
}

func scopeOf(endpoint string) queue.Scope {
	return queue.Scope{Queue: queueID, Key: endpoint}
}

// Redrive has the dead notices with these ids sent again, with all their attempts, and returns how many.
// With no ids it is for all of the endpoint's dead notices.
func (s *Sender) Redrive(ctx context.Context, endpoint string, ids ...string) (int, error) {
	return onEndpoint(s, endpoint, "redriving", func() (int, error) {
		return s.queues.Redrive(ctx, scopeOf(endpoint), ids)
	})
}

// Discard forgets the dead notices with these ids, and returns how many.
// With no ids it gives [dblock.ErrInvalid]: see [Sender.DiscardAll].
func (s *Sender) Discard(ctx context.Context, endpoint string, ids ...string) (int, error) {
	return onEndpoint(s, endpoint, "discarding", func() (int, error) {
		return s.queues.Discard(ctx, scopeOf(endpoint), ids)
	})
}

// DiscardAll forgets all of an endpoint's dead notices, and returns how many.
func (s *Sender) DiscardAll(ctx context.Context, endpoint string) (int, error) {
	return onEndpoint(s, endpoint, "discarding", func() (int, error) {
		return s.queues.DiscardAll(ctx, scopeOf(endpoint))
	})
}
