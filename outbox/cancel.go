package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// Cancel removes a message that has a key, from every group that has not finished with it. If it reports true, no handler will start
// on the message afterwards, although a group may have handled it before. A copy that is delayed, waits for a retry or is dead is removed too.
//
// It reports false, and removes nothing, while a consumer of any group has taken the message. It also
// reports false if every subscribed group has finished with the message, or if no such message has been committed.
//
// After [dblock.ErrUnknownOutcome] the message may have been cancelled, and a repeat that reports false says nothing about that.
func (b *Box) Cancel(ctx context.Context, topic, key, id string) (bool, error) {
	if key == "" {
		return false, errs.Invalid("Cancel finds a message by its key, so it cannot cancel one that has none")
	}
	err := cmp.Or(check.Name("topic", topic), check.Name("message's key", key), check.Name("message's ID", id), b.host.Err())
	if err != nil {
		return false, err
	}
	if err := b.host.DB().CheckMayWrite(ctx); err != nil {
		return false, err
	}

	// A transaction that gets no answer may have committed, and a repeat would not find what it has removed.
	var mayHaveRemoved atomic.Bool
	done, err := b.cancel(ctx, topic, messageRef{key: key, id: id}, &mayHaveRemoved)
	if mayHaveRemoved.Load() && !done.removed && !done.taken {
		return false, errs.Join(fmt.Errorf("%w: an attempt to cancel the message got no answer", errs.ErrUnknownOutcome), err)
	}
	return done.removed, errs.Wrap(err, "cancelling")
}

// A messageRef names a message within its topic.
type messageRef struct{ key, id string }

// A cancellation is what one transaction of Cancel has found.
type cancellation struct {
	// removed is set if the transaction has deleted a copy, and taken if a consumer was in its way.
	removed, taken bool
	// more is set if the transaction has only dispatched, and another must follow.
	more   bool
	toWake []int64
}

func (b *Box) cancel(ctx context.Context, topic string, message messageRef, mayHaveRemoved *atomic.Bool) (cancellation, error) {
	for {
		if err := b.storage.addTopic(ctx, topic); err != nil {
			return cancellation{}, err
		}
		done, err := store.RetryWithQueueLock(ctx, b.queues.Store, topicID(topic), func(locked store.Tx) (cancellation, error) {
			done, err := dispatchAndCancel(b.storage.inTopic(locked, topic), message)
			if err == nil && done.removed {
				mayHaveRemoved.Store(true)
			}
			return done, err
		})
		topicRowGone := errors.Is(err, store.ErrNoQueue) // its last group has left, or another Cancel has tidied up
		if err != nil && !topicRowGone {
			return cancellation{}, err
		}
		for _, group := range done.toWake {
			b.queues.Wake(group)
		}
		if !topicRowGone && !done.more {
			return done, nil
		}
	}
}

// dispatchAndCancel first dispatches the topic's messages, so that every copy is in a group's queue, or in the history.
func dispatchAndCancel(tx topicTx, message messageRef) (cancellation, error) {
	dispatched, err := fanOut(tx)
	if err != nil || dispatched.more {
		return cancellation{more: true, toWake: dispatched.toWake}, err
	}
	if len(dispatched.groups) == 0 {
		return cancelUndispatched(tx, message)
	}

	done, err := cancelCopies(tx, dispatched.groups, message)
	done.toWake = append(done.toWake, dispatched.toWake...)
	if err != nil || !done.removed || dispatched.historyEnd == 0 {
		return done, err
	}
	return done, tx.deleteFromHistory(message, dispatched.historyEnd)
}

// cancelUndispatched is for a topic that has no group. Such a topic has its row only so that this transaction can keep a first group out.
func cancelUndispatched(tx topicTx, message messageRef) (cancellation, error) {
	seqs, err := tx.findUndispatched(message)
	if err != nil {
		return cancellation{}, err
	}
	if err := tx.deleteMessages(seqs); err != nil {
		return cancellation{}, err
	}
	return cancellation{removed: len(seqs) > 0}, tx.deleteGroups(tx.id)
}

// cancelCopies locks every group that has a copy, so that no consumer can take one meanwhile. Only then does it delete any.
func cancelCopies(tx topicTx, groups []int64, message messageRef) (cancellation, error) {
	copies, err := tx.findCopies(groups, message)
	if err != nil {
		return cancellation{}, err
	}

	type removal struct {
		group store.Tx
		seqs  sqldb.IDs
	}
	var removals []removal
	var done cancellation
	for group, seqs := range copies { // the topic's lock keeps two of these transactions from taking the groups in different orders
		groupTx, err := tx.AlsoLock(group)
		if err != nil {
			return cancellation{}, err
		}
		rows, busy, err := groupTx.TryLock(seqs)
		if err != nil {
			return cancellation{}, err
		}
		if len(busy) > 0 { // a handler is completing the message
			return cancellation{taken: true}, nil
		}

		seqs = slices.DeleteFunc(seqs, func(seq int64) bool {
			row, exists := rows[seq]
			return !exists || row.Completed
		})
		if slices.ContainsFunc(seqs, func(seq int64) bool { return rows[seq].State == store.Running }) {
			return cancellation{taken: true}, nil
		}
		if len(seqs) > 0 {
			removals = append(removals, removal{group: groupTx, seqs: seqs})
			done.toWake = append(done.toWake, group)
		}
	}

	for _, r := range removals {
		if err := r.group.DeleteFromKey(message.key, r.seqs); err != nil {
			return cancellation{}, err
		}
		done.removed = true
	}
	return done, nil
}
