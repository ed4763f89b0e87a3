package outbox

import (
	"context"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/queue"
)

// A Failure is a dead letter: a message that has used up its attempts, or has had a permanent error.
// It stays, and holds up its key, until it is redriven or discarded.
type Failure struct {
	Message
	Attempts int
	// Error is up to 1,024 bytes of the last attempt's error.
	Error string
}

// Dead returns up to limit of a group's dead messages, oldest first.
func (b *Box) Dead(ctx context.Context, topic, group string, limit int, opts ...dblock.ListOption) ([]Failure, error) {
	return onGroup(ctx, b, topic, group, "listing the dead", func(id int64) ([]Failure, error) {
		letters, err := b.queues.DeadLetters(ctx, queue.Scope{Queue: id}, limit, opts)
		var failures []Failure
		for _, letter := range letters {
			message, _ := decodeMessage(topic, letter.Key, letter.Body) // if the headers are damaged, the stored failure says so
			failures = append(failures, Failure{Message: message, Attempts: letter.Attempts, Error: letter.Failure})
		}
		return failures, err
	})
}

// Redrive has the dead messages with these ids delivered again, with all their attempts, and returns how many.
// With no ids it is for all of the group's dead messages.
func (b *Box) Redrive(ctx context.Context, topic, group string, ids ...string) (int, error) {
	return onGroup(ctx, b, topic, group, "redriving", func(id int64) (int, error) {
		return b.queues.Redrive(ctx, queue.Scope{Queue: id}, ids)
	})
}

// Discard deletes the dead messages with these ids, which frees their keys, and returns how many.
// With no ids it gives [dblock.ErrInvalid]: see [Box.DiscardAll].
func (b *Box) Discard(ctx context.Context, topic, group string, ids ...string) (int, error) {
	return onGroup(ctx, b, topic, group, "discarding", func(id int64) (int, error) {
		return b.queues.Discard(ctx, queue.Scope{Queue: id}, ids)
	})
}

// DiscardAll deletes all of a group's dead messages, which frees their keys, and returns how many.
func (b *Box) DiscardAll(ctx context.Context, topic, group string) (int, error) {
	return onGroup(ctx, b, topic, group, "discarding", func(id int64) (int, error) {
		return b.queues.DiscardAll(ctx, queue.Scope{Queue: id})
	})
}
