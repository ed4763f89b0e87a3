package admin

import (
	"context"

	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
)

// Messages is the operator's view of the outbox.
type Messages struct{ box *outbox.Box }

// Messages opens the outbox. It gives a [MissingTablesError] if the database has none.
func (a *Admin) Messages(ctx context.Context) (Messages, error) {
	box, err := outbox.Open(ctx, a.store)
	if err != nil {
		return Messages{}, openError(migrations.Outbox, err)
	}
	return MessagesOf(box), nil
}

// MessagesOf returns the view of an outbox that is already open.
func MessagesOf(box *outbox.Box) Messages { return Messages{box: box} }

// Backlogs returns the exact backlog of each consumer group, as [outbox.Box.Stats] does.
func (m Messages) Backlogs(ctx context.Context) ([]outbox.Stats, error) { return m.box.Stats(ctx) }

// DeadLetters returns those of one consumer group. If there is no such group, their methods give [dblock.ErrNotFound].
func (m Messages) DeadLetters(topic, group string) DeadLetters {
	return DeadLetters{queue: groupQueue{box: m.box, topic: topic, group: group}}
}

// A groupQueue is the deadLetterQueue of a consumer group.
type groupQueue struct {
	box   *outbox.Box
	topic string
	group string
}

func (q groupQueue) list(ctx context.Context, limit int) ([]DeadLetter, error) {
	failures, err := q.box.Dead(ctx, q.topic, q.group, limit)
	return convert(failures, deadMessage), err
}

func (q groupQueue) redrive(ctx context.Context, ids []string) (int, error) {
	return q.box.Redrive(ctx, q.topic, q.group, ids...)
}

func (q groupQueue) discard(ctx context.Context, ids []string) (int, error) {
	return q.box.Discard(ctx, q.topic, q.group, ids...)
}

func (q groupQueue) discardAll(ctx context.Context) (int, error) {
	return q.box.DiscardAll(ctx, q.topic, q.group)
}

func deadMessage(failure outbox.Failure) DeadLetter {
	return DeadLetter{
		ID:       failure.ID,
		Key:      failure.Key,
		Attempts: failure.Attempts,
		Error:    failure.Error,
		Headers:  failure.Headers,
		Payload:  failure.Payload,
	}
}
