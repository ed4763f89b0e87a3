package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// Subscribe has a group get a topic's messages from now on, whether or not it has a consumer running. That
// lasts until [Box.Unsubscribe]. A topic's first group also gets the messages that were waiting for one.
// So does each group whose name is new to the topic in the ten minutes after that, along with all that was published meanwhile.
func (b *Box) Subscribe(ctx context.Context, topic, group string) error {
	if err := b.open(topic, group); err != nil {
		return err
	}
	return errs.Wrap(b.subscribe(ctx, topic, group), "subscribing")
}

// Unsubscribe ends a subscription, if there is one. It gives [dblock.ErrConflict]
// while the group has messages that are pending or dead, unless [Box.Purge] was called for the group
// within the last minute. It then deletes whatever the group still has, such as the messages that have come since.
func (b *Box) Unsubscribe(ctx context.Context, topic, group string) error {
	if err := b.open(topic, group); err != nil {
		return err
	}
	return errs.Wrap(b.unsubscribe(ctx, topic, group), "unsubscribing")
}

// Purge deletes a group's messages, pending and dead, and returns how many. It leaves those that a live consumer has taken.
// Like Dead, Redrive and Discard, it gives [dblock.ErrNotFound] if there is no such subscription.
func (b *Box) Purge(ctx context.Context, topic, group string) (int, error) {
	return onGroup(ctx, b, topic, group, "purging", func(queue int64) (int, error) {
		if _, err := b.drain(ctx, topic, nil); err != nil {
			return 0, err
		}
		purged, err := b.engine.Purge(ctx, queue)
		if err != nil {
			return purged, err
		}
		return purged, b.markPurged(ctx, queue)
	})
}

func onGroup[T any](ctx context.Context, b *Box, topic, group, doing string, do func(queue int64) (T, error)) (value T, err error) {
	if err := b.open(topic, group); err != nil {
		return value, err
	}
	known, err := b.subscribed(ctx, topic, group)
	if known {
		value, err = do(work.QueueID(topic, group))
	}
	if !known && err == nil || errors.Is(err, work.ErrNoQueue) {
		err = b.unknownGroup(ctx, topic, group)
	}
	return value, errs.Wrap(err, doing)
}

// Stats is one group's backlog.
type Stats struct {
	// Group is empty for a topic whose messages are waiting for its first group.
	Topic, Group string
	// Pending counts all that is neither done nor dead.
	Pending, Dead int
	// Oldest is the earliest time at which a pending message fell due: when it was published or redriven, or when its Delay ended.
	// A failure does not move it, and a message that waits behind another of its key does not count. It is zero if none has fallen due.
	Oldest time.Time
}

// Stats returns a row for each group, even if it has no messages, in order of topic and group. It reads every message that is not done.
func (b *Box) Stats(ctx context.Context) ([]Stats, error) {
	if err := b.engine.Host.Err(); err != nil {
		return nil, err
	}
	tallies, err := sqldb.Fetch(ctx, b.tallies)
	if err != nil {
		return nil, errs.Wrap(err, "counting messages")
	}
	slices.SortFunc(tallies, func(a, b tally) int { return cmp.Compare(a.kind, b.kind) })
	var all []Stats
	byQueue := map[int64][]int{} // a topic's id stands for each of its groups
	for _, t := range tallies {
		if t.kind == subscription || t.kind == unsent && byQueue[t.queue] == nil {
			byQueue[work.QueueID(t.topic, t.group)] = []int{len(all)}
			if t.kind == subscription {
				byQueue[topicID(t.topic)] = append(byQueue[topicID(t.topic)], len(all))
			}
			all = append(all, Stats{Topic: t.topic, Group: t.group})
		}
		for _, i := range byQueue[t.queue] {
			switch s := &all[i]; t.kind {
			case dead:
				s.Dead += t.count
			case unsent, pending, untried:
				s.Pending += t.count
				if t.oldest != 0 && (s.Oldest.IsZero() || t.oldest.UTC().Before(s.Oldest)) {
					s.Oldest = t.oldest.UTC()
				}
			}
		}
	}
	slices.SortFunc(all, func(a, b Stats) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group)) })
	return all, nil
}

// A Failure is a message that is dead. It stays, and holds up its key, until it is redriven or discarded.
type Failure struct {
	Message
	Attempts int
	// Error is up to 1,024 bytes of the last attempt's.
	Error string
}

// Dead returns up to limit of a group's dead messages, oldest first.
func (b *Box) Dead(ctx context.Context, topic, group string, limit int) ([]Failure, error) {
	return onGroup(ctx, b, topic, group, "listing the dead", func(queue int64) (failures []Failure, _ error) {
		corpses, err := b.engine.Dead(ctx, queue, "", limit)
		for _, c := range corpses {
			m, _ := message(topic, c.Key, c.Body) // if its headers are damaged, that is its error
			failures = append(failures, Failure{m, c.Attempts, c.Failure})
		}
		return failures, err
	})
}

// Redrive has the dead messages with these ids delivered again, with all their attempts, and returns how many. With no ids it is for all the dead.
func (b *Box) Redrive(ctx context.Context, topic, group string, ids ...string) (int, error) {
	return onGroup(ctx, b, topic, group, "redriving", func(queue int64) (int, error) { return b.engine.Redrive(ctx, queue, "", ids) })
}

// Discard deletes the dead messages with these ids, which frees their keys, and returns how many.
// With no ids it gives [dblock.ErrInvalid]: see [Box.DiscardAll].
func (b *Box) Discard(ctx context.Context, topic, group string, ids ...string) (int, error) {
	return onGroup(ctx, b, topic, group, "discarding", func(queue int64) (int, error) { return b.engine.Discard(ctx, queue, "", ids) })
}

// DiscardAll deletes all of a group's dead messages, which frees their keys, and returns how many.
func (b *Box) DiscardAll(ctx context.Context, topic, group string) (int, error) {
	return onGroup(ctx, b, topic, group, "discarding", func(queue int64) (int, error) { return b.engine.DiscardAll(ctx, queue, "") })
}
