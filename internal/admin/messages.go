package admin

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
)

// Messages is the operator's view of the outbox.
type Messages struct{ box *outbox.Box }

// Messages opens the outbox. It gives a [MissingTablesError] if the database has none.
func (a *Admin) Messages(ctx context.Context) (Messages, error) {
	box, err := outbox.Open(optin.OnlyLooking(ctx), a.store)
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

// A MessageQuery asks for a page of one consumer group's messages that are neither done nor dead.
type MessageQuery struct {
	Topic, Group string
	// Delayed asks for the messages that are not due yet, in place of those that are.
	Delayed bool
	Limit   int
}

// List gives [dblock.ErrNotFound] if there is no such group.
func (m Messages) List(ctx context.Context, query MessageQuery, opts ...dblock.ListOption) ([]outbox.Pending, error) {
	if query.Delayed {
		return m.box.Delayed(ctx, query.Topic, query.Group, query.Limit, opts...)
	}
	return m.box.Pending(ctx, query.Topic, query.Group, query.Limit, opts...)
}

// Pause is [outbox.Box.Pause].
func (m Messages) Pause(ctx context.Context, topic, group string) error {
	return m.box.Pause(ctx, topic, group)
}

// Resume is [outbox.Box.Resume].
func (m Messages) Resume(ctx context.Context, topic, group string) error {
	return m.box.Resume(ctx, topic, group)
}

// Cancel removes a message from every group. It gives [dblock.ErrConflict] if the message could not be cancelled.
func (m Messages) Cancel(ctx context.Context, topic, key, id string) error {
	cancelled, err := m.box.Cancel(ctx, topic, key, id)
	if err == nil && !cancelled {
		return fmt.Errorf("%w: nothing was cancelled: a consumer has taken the message, or no message with that key and id is left", dblock.ErrConflict)
	}
	return err
}

// A groupQueue is the deadLetterQueue of a consumer group.
type groupQueue struct {
	box   *outbox.Box
	topic string
	group string
}

func (q groupQueue) list(ctx context.Context, limit int, opts []dblock.ListOption) ([]DeadLetter, error) {
	failures, err := q.box.Dead(ctx, q.topic, q.group, limit, opts...)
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
