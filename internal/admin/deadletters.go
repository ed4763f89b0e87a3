package admin

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
)

// A DeadLetter is a message or a webhook notice that will not be tried again until an operator redrives it.
type DeadLetter struct {
	ID string
	// Key is empty for a notice.
	Key      string
	Attempts int
	// Error is from the last attempt.
	Error string
	// Headers is nil for a notice.
	Headers map[string]string
	Payload []byte
}

// DeadLetters are those of one consumer group, or of one webhook endpoint.
type DeadLetters struct{ queue deadLetterQueue }

// A deadLetterQueue is the outbox's or the webhook sender's API, for one consumer group or one endpoint.
type deadLetterQueue interface {
	list(ctx context.Context, limit int, opts []dblock.ListOption) ([]DeadLetter, error)
	// redrive applies to every dead letter if it is given no ids.
	redrive(ctx context.Context, ids []string) (int, error)
	discard(ctx context.Context, ids []string) (int, error)
	discardAll(ctx context.Context) (int, error)
}

// A Selection says which dead letters an action is for. Exactly one of its fields must be set,
// so that a list of ids that is empty by mistake can never stand for all of them.
type Selection struct {
	IDs []string
	All bool
}

// List returns up to limit dead letters, oldest first.
func (d DeadLetters) List(ctx context.Context, limit int, opts ...dblock.ListOption) ([]DeadLetter, error) {
	return d.queue.list(ctx, limit, opts)
}

// Redrive has the selected dead letters delivered again, and returns how many. The count holds even if there is an error.
// It gives [dblock.ErrNotFound] if ids were given and none of them is dead.
func (d DeadLetters) Redrive(ctx context.Context, which Selection) (int, error) {
	return which.apply(func() (int, error) { return d.queue.redrive(ctx, which.IDs) })
}

// Discard deletes the selected dead letters. Its results are those of [DeadLetters.Redrive].
func (d DeadLetters) Discard(ctx context.Context, which Selection) (int, error) {
	return which.apply(func() (int, error) {
		if which.All {
			return d.queue.discardAll(ctx)
		}
		return d.queue.discard(ctx, which.IDs)
	})
}

// apply checks the selection, and runs an action that returns how many dead letters it has changed.
func (s Selection) apply(action func() (int, error)) (int, error) {
	hasIDs := len(s.IDs) > 0
	if hasIDs == s.All {
		return 0, errs.Invalid("select dead letters either by their ids or all together")
	}

	count, err := action()
	if err != nil {
		return count, err
	}
	if hasIDs && count == 0 {
		return 0, fmt.Errorf("%w: none of those is dead", dblock.ErrNotFound)
	}
	return count, nil
}
