package outbox

import (
	"context"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// pageBytes is about the most that one transaction copies, for all groups together.
const pageBytes = 8 << 20

// A page is what one transaction has dispatched.
type page struct {
	// audience is as the transaction has left it.
	audience
	messages int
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
		if done.messages > 0 {
			for _, group := range done.groups {
				b.queues.Wake(group)
			}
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
	return page{audience: to, messages: len(messages), more: more || len(to.joins) > 0}, nil
}

func moveMessages(tx topicTx, messages []store.InflowRow, to audience) error {
	if len(messages) == 0 {
		return nil
	}
	seqs := store.InflowSeqs(messages)
	for _, group := range to.groups {
		if err := tx.copyMessagesToGroup(messages, group); err != nil {
			return err
		}
	}
	if to.historyEnd != 0 {
		if err := tx.copyMessagesToHistory(seqs, to.historyEnd); err != nil {
			return err
		}
	}
	return tx.deleteMessages(seqs)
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
