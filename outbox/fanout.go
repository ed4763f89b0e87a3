package outbox

import (
	"context"
	"slices"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// pageBytes is about the most that one transaction copies, for all groups together.
	pageBytes = 8 << 20
	// wideBytes is the most that the copies of one message may add up to, for them all to be made in one transaction.
	wideBytes = 4 * pageBytes
)

// A page is what one transaction has dispatched.
type page struct {
	// audience is as the transaction has left it.
	audience
	messages int
	// toWake has the groups that have got something to deliver.
	toWake []int64
	// more is set if another transaction may have something to do.
	more bool
}

// dispatchAll copies all of a topic's committed messages to its groups, and finishes its joins. It returns how many messages there were.
// afterPage, if it is not nil, is called at the end of each transaction.
func (b *Box) dispatchAll(ctx context.Context, topic string, afterPage func(topicTx, page) error) (int, error) {
	dispatchPage := func(locked store.Tx) (page, error) {
		tx := b.storage.inTopic(locked, topic)
		done, err := fanOut(tx)
		if err != nil || afterPage == nil {
			return done, err
		}
		return done, afterPage(tx, done)
	}

	total := 0
	for {
		done, err := store.RetryWithQueueLock(ctx, b.queues.Store, topicID(topic), dispatchPage)
		if err != nil {
			return total, err
		}
		total += done.messages
		for _, group := range done.toWake {
			b.queues.Wake(group)
		}
		b.queues.Store.AdvanceHorizon(ctx)
		if !done.more {
			return total, nil
		}
	}
}

// fanOut moves a page of the topic's first messages into the queues of its groups. The copies and the deletion commit together, so
// a crash neither loses nor doubles a message. These transactions go one at a time, and each reads in the order of
// publishing, so a group's rows are numbered in an order that is safe to deliver in.
func fanOut(tx topicTx) (page, error) {
	to, err := tx.readAudience()
	if err != nil || len(to.groups) == 0 {
		return page{}, err
	}
	first, err := tx.FirstInflow(pageLimit(len(to.groups)))
	if err != nil {
		return page{}, err
	}
	messages, more := cutPage(first, len(to.groups))
	if err := moveMessages(tx, messages, to); err != nil {
		return page{}, err
	}
	to, err = advanceJoins(tx, to)
	if err != nil {
		return page{}, err
	}
	toWake, moreToFill, err := tx.Fill(to.groups, pageBytes)
	if err != nil {
		return page{}, err
	}
	if slices.ContainsFunc(messages, func(message store.InflowRow) bool { return !isWide(message, to) }) {
		toWake = to.groups
	}
	return page{audience: to, messages: len(messages), toWake: toWake, more: more || moreToFill || len(to.joins) > 0}, nil
}

// isWide reports whether a message's body is to be copied by later transactions. Such a message is always the last of its page.
func isWide(message store.InflowRow, to audience) bool {
	return message.Size*int64(len(to.groups)) > wideBytes
}

func moveMessages(tx topicTx, messages []store.InflowRow, to audience) error {
	if len(messages) == 0 {
		return nil
	}
	if to.historyEnd != 0 {
		if err := tx.copyMessagesToHistory(store.InflowSeqs(messages), to.historyEnd); err != nil {
			return err
		}
	}

	last := len(messages) - 1
	if !isWide(messages[last], to) {
		return moveWholeMessages(tx, messages, to.groups)
	}
	if err := moveWholeMessages(tx, messages[:last], to.groups); err != nil {
		return err
	}
	return tx.EnqueueWithoutBody(to.groups, messages[last].Seq)
}

func moveWholeMessages(tx topicTx, messages []store.InflowRow, groups []int64) error {
	if len(messages) == 0 {
		return nil
	}
	for _, group := range groups {
		if err := tx.copyMessagesToGroup(messages, group); err != nil {
			return err
		}
	}
	return tx.deleteMessages(store.InflowSeqs(messages))
}

// pageLimit returns the most messages that one transaction copies to so many groups.
func pageLimit(groups int) int {
	return max(sqldb.MaxIDs/(1+groups/4), 10)
}

// cutPage keeps the messages up to the first one that takes the page past pageBytes. It reports whether there may be more.
func cutPage(messages []store.InflowRow, groups int) (kept []store.InflowRow, more bool) {
	var bytes int64
	for i, message := range messages {
		if bytes > pageBytes/int64(groups) {
			return messages[:i], true
		}
		bytes += message.Size
	}
	return messages, len(messages) == pageLimit(groups)
}
