package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
)

// purgeSpan is how long Unsubscribe counts a group as purged. On a busy topic a group has new messages as soon as Purge has returned,
// so without this it could never leave. The time is short, so that a Purge for some other purpose does not give away a later backlog.
const purgeSpan = time.Minute

// Subscribe has a group get a topic's messages from now on, whether or not it has a consumer running. That
// lasts until [Box.Unsubscribe]. A topic's first group also gets the messages that were waiting for one.
// So does each group whose name is new to the topic in the ten minutes after that, along with all that was published meanwhile.
func (b *Box) Subscribe(ctx context.Context, topic, group string) error {
	if err := b.checkGroup(topic, group); err != nil {
		return err
	}
	return errs.Wrap(b.subscribe(ctx, topic, group), "subscribing")
}

// subscribe first gives the other groups what was published before, unless there are none.
// If that pass only begins the group's join, the next one finishes it.
func (b *Box) subscribe(ctx context.Context, topic, group string) error {
	for {
		subscribed, err := b.storage.isSubscribed(ctx, topic, group)
		if subscribed || err != nil {
			return err
		}
		if err := b.storage.addTopic(ctx, topic); err != nil {
			return err
		}
		_, err = b.dispatchAll(ctx, topic, func(tx topicTx, done page) error {
			return admit(tx, group, done)
		})
		// ErrNoQueue means that the topic's last group has just left, and has taken the topic's row along.
		if err != nil && !errors.Is(err, store.ErrNoQueue) {
			return err
		}
	}
}

// Unsubscribe ends a subscription, if there is one. It gives [dblock.ErrConflict]
// while the group has messages that are pending or dead, unless [Box.Purge] was called for the group
// within the last minute. It then deletes whatever the group still has, such as the messages that have come since.
func (b *Box) Unsubscribe(ctx context.Context, topic, group string) error {
	if err := b.checkGroup(topic, group); err != nil {
		return err
	}
	return errs.Wrap(b.unsubscribe(ctx, topic, group), "unsubscribing")
}

// unsubscribe first dispatches what has been published, since those messages are the group's too.
func (b *Box) unsubscribe(ctx context.Context, topic, group string) error {
	var refused atomic.Bool // a transaction that has timed out may still be running
	_, err := b.dispatchAll(ctx, topic, func(tx topicTx, done page) error {
		if done.more {
			return nil
		}
		left, err := leave(tx, group, done.audience)
		if err == nil {
			refused.Store(!left)
		}
		return err
	})
	switch {
	case errors.Is(err, store.ErrNoQueue):
		return nil
	case err == nil && refused.Load():
		return fmt.Errorf("%w: group %q of %q has messages that are pending or dead: Purge it first", errs.ErrConflict, group, topic)
	}
	return err
}

// leave deletes a group with all of its rows. It reports false if the group has a backlog, and has not just been purged.
func leave(tx topicTx, group string, from audience) (left bool, err error) {
	id := groupID(tx.topic, group)
	groupQueue, err := tx.AlsoLock(id)
	if err != nil {
		return false, err
	}
	purged, err := tx.wasJustPurged(id)
	if err != nil {
		return false, err
	}
	if !purged {
		hasBacklog, err := groupQueue.AnyPending()
		if hasBacklog || err != nil {
			return false, err
		}
	}

	if err := tx.storage.forgetPurge(tx.Tx, id); err != nil {
		return false, err
	}
	if from.historyEnd != 0 {
		if err := tx.rememberGroup(group, from.historyEnd); err != nil {
			return false, err
		}
	}
	if err := groupQueue.DeleteAll(); err != nil {
		return false, err
	}
	if len(from.groups) == 1 {
		return true, tx.deleteGroups(id, topicID(tx.topic))
	}
	return true, tx.deleteGroups(id)
}

// Purge deletes a group's messages, pending and dead, and returns how many. It leaves those that a live consumer has claimed.
// Like Dead, Redrive and Discard, it gives [dblock.ErrNotFound] if there is no such subscription.
func (b *Box) Purge(ctx context.Context, topic, group string) (int, error) {
	return onGroup(ctx, b, topic, group, "purging", func(id int64) (int, error) {
		if _, err := b.dispatchAll(ctx, topic, nil); err != nil {
			return 0, err
		}
		purged, err := b.queues.Purge(ctx, id)
		if err != nil {
			return purged, err
		}
		return purged, b.storage.markPurged(ctx, id, purgeSpan)
	})
}

// onGroup calls do with the id of a group's queue, if the group has subscribed. doing names the operation in errors.
func onGroup[T any](ctx context.Context, b *Box, topic, group, doing string, do func(id int64) (T, error)) (T, error) {
	var none T
	if err := b.checkGroup(topic, group); err != nil {
		return none, err
	}
	subscribed, err := b.storage.isSubscribed(ctx, topic, group)
	if err != nil {
		return none, errs.Wrap(err, doing)
	}
	if !subscribed {
		return none, errs.Wrap(b.errUnknownGroup(ctx, topic, group), doing)
	}

	value, err := do(groupID(topic, group))
	if errors.Is(err, store.ErrNoQueue) { // the group has left meanwhile
		err = b.errUnknownGroup(ctx, topic, group)
	}
	return value, errs.Wrap(err, doing)
}

// errUnknownGroup returns the error for a subscription that does not exist. It says whether the topic or the group is the unknown name.
func (b *Box) errUnknownGroup(ctx context.Context, topic, group string) error {
	others, err := b.storage.someGroups(ctx, topic)
	if err != nil {
		return err
	}
	if len(others) == 0 {
		return fmt.Errorf("%w: no group has subscribed to a topic %q", errs.ErrNotFound, topic)
	}
	return fmt.Errorf("%w: the topic %q has no group %q: its groups include %q", errs.ErrNotFound, topic, group, others)
}
