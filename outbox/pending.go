package outbox

import (
	"context"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/queue/store"
)

// A Pending message is neither done nor dead.
type Pending struct {
	Message
	// Due is when the message fell due, or will.
	Due time.Time
	// Taken is set while a consumer has the message.
	Taken bool
	// Attempts includes one that is under way. Error is from the last that has failed.
	Attempts int
	Error    string
}

// Pending returns up to limit of a group's messages that are due. Those that consumers have taken come first, and then
// those that are ready, oldest first. Those that are set aside behind another of their key, or that have been published
// since the topic last had a consumer, come last. It gives [dblock.ErrNotFound] if there is no such subscription.
func (b *Box) Pending(ctx context.Context, topic, group string, limit int, opts ...dblock.ListOption) ([]Pending, error) {
	sections := []store.Section{store.RunningRows, store.DueRows, store.ParkedRows, store.DueInflow}
	return b.listPending(ctx, topic, group, store.PendingQuery{Sections: sections, Limit: limit}, opts)
}

// Delayed is [Box.Pending] for the messages that are not due yet, because of a Delay, an At, a [Snooze] or a failure.
// They come soonest first, followed by those that have been published since the topic last had a consumer.
func (b *Box) Delayed(ctx context.Context, topic, group string, limit int, opts ...dblock.ListOption) ([]Pending, error) {
	sections := []store.Section{store.DelayedRows, store.DelayedInflow}
	return b.listPending(ctx, topic, group, store.PendingQuery{Sections: sections, Limit: limit}, opts)
}

func (b *Box) listPending(ctx context.Context, topic, group string, query store.PendingQuery, opts []dblock.ListOption) ([]Pending, error) {
	page, err := paging.Open[store.Place]("messages", query.Limit, opts)
	if err != nil {
		return nil, err
	}
	rows, err := onGroup(ctx, b, topic, group, "listing messages", func(id int64) ([]store.Pending, error) {
		query.Queue = id
		query.Inflow = topicID(topic)
		query.After = page.After
		return b.queues.Store.Pending(ctx, query)
	})
	if err != nil {
		return nil, err
	}
	page.Close(len(rows), query.Limit, func(i int) store.Place { return rows[i].Place })

	var messages []Pending
	for _, row := range rows {
		message, _ := decodeMessage(topic, row.Key, row.Body) // a message whose headers are damaged is listed without them
		messages = append(messages, Pending{
			Message:  message,
			Due:      row.Due.UTC(),
			Taken:    row.Section == store.RunningRows,
			Attempts: row.Attempts,
			Error:    row.Failure,
		})
	}
	return messages, nil
}
