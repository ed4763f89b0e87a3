package outbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/tracing"
)

// A Delivery is one attempt at a message.
type Delivery struct {
	Message
	// Attempt counts from 1, and starts again after [Box.Redrive].
	Attempt int
	// Published is when the message was written, by the database's clock.
	Published time.Time

	job *queue.Job
}

// Complete records the delivery as done in tx, which is on the store's database. So the writes in
// tx happen exactly once, however often the message comes. Once tx has committed the delivery is done,
// whatever the handler then returns. From this call on, only a commit is success: without one the message comes again.
//
// Of all the transactions that call it for one message and group, at most one commits. The
// others get [dblock.ErrConflict] or [dblock.ErrLost]. On any error it rolls tx back.
func (d *Delivery) Complete(ctx context.Context, tx dblock.Tx) error {
	return optin.RollbackOnError(tx, func() error {
		if d.job == nil {
			return errs.Invalid("the Delivery did not come from Consume")
		}
		return errs.Wrap(d.job.Complete(ctx, tx), "completing the delivery")
	})
}

var errPutOff = errors.New("the handler asked for a later attempt")

// RetryAfter marks a handler's error so that the next attempt comes after d, in place of the delay that
// [Backoff] has. It uses an attempt like any error. The result matches err, and is an error even if that is nil.
// [dblock.Permanent] allows no further attempt.
func RetryAfter(d time.Duration, err error) error {
	return retry.After(d, cmp.Or(err, errPutOff))
}

// Snooze returns an error by which a handler has its message delivered again after d. It uses no attempt, and is not logged.
// The message holds up its key meanwhile, as a delayed one does. From [Box.Relay] it puts off the whole batch.
func Snooze(d time.Duration) error { return queue.Snooze(d) }

// Consume subscribes a group to a topic, and calls fn for each of its messages. An error, a panic,
// a [Timeout] or a crash uses an attempt, and after the last the message is dead: see [Box.Dead].
// A message that keeps crashing its process ends up dead too. A crash can make a message
// dead only if this call of Consume was handling no other message at the time.
//
// fn's context ends with ctx, and before any other process can be given the message. If fn fails
// after ctx has ended or the store was closed, no attempt is used, even if the error is permanent.
// [dblock.Store.Shutdown] lets it finish.
//
// Consume blocks, and logs fn's errors and outages. Once every call of fn has returned, it returns the context's
// error, [dblock.ErrClosed] at shutdown, [dblock.ErrNotFound] if the group is unsubscribed, or the error for a missing table or grant.
func (b *Box) Consume(ctx context.Context, topic, group string, fn func(context.Context, *Delivery) error, opts ...Option) error {
	set, err := newSettings(consumeDelays, opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}

	config := set.config
	config.CallSize = 1
	if !set.hasRate { // a message that was fetched ahead would start later than its turn, and crowd the next ones
		config.Prefetch = set.batchSize
	}
	config.Handle = func(ctx context.Context, jobs []*queue.Job) queue.Outcome {
		job := jobs[0]
		message, err := decodeMessage(topic, job.Key, job.Body)
		if err != nil {
			return queue.Outcome{Err: err}
		}
		delivery := &Delivery{Message: message, Attempt: int(job.Attempts), Published: job.Created.UTC(), job: job}
		span := tracing.Span{Kind: tracing.Consume, Name: topic, Group: group, ID: job.ID, Attempt: delivery.Attempt, Parent: message.Headers}
		return queue.Outcome{Err: b.host.Tracer().Run(ctx, span, func(ctx context.Context) error { return fn(ctx, delivery) })}
	}
	return b.serve(ctx, topic, group, config)
}

// Relay is [Box.Consume] for a broker: it calls fn with batches of messages, and takes nil to mean that the broker has
// all of them. A batch may have several messages of one key, in order, and fn must pass them on in that order.
//
// A broker's outage is no fault of a message, so Relay never gives up on an error, and goes on at the last retry delay. By
// default the delays rise from a second to 30 seconds. A batch that has failed twice is split, so a message that the broker
// keeps rejecting holds up only its own key. After an error that is [dblock.Permanent] Relay tries each
// message of the batch singly, and one that then fails in that way is dead. A panic also has them tried singly, and uses an attempt.
func (b *Box) Relay(ctx context.Context, topic, group string, fn func(context.Context, []Message) error, opts ...Option) error {
	set, err := newSettings(relayDelays, opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}

	config := set.config
	config.CallSize = set.batchSize
	config.Endless = true
	config.Handle = func(ctx context.Context, jobs []*queue.Job) queue.Outcome {
		messages := make([]Message, len(jobs))
		span := tracing.Span{Kind: tracing.Relay, Name: topic, Group: group, Count: len(jobs)}
		for i, job := range jobs {
			message, err := decodeMessage(topic, job.Key, job.Body)
			if err != nil {
				return queue.Outcome{Err: err}
			}
			messages[i] = message
			if message.Headers != nil {
				span.Links = append(span.Links, message.Headers)
			}
		}
		return queue.Outcome{Err: b.host.Tracer().Run(ctx, span, func(ctx context.Context) error { return fn(ctx, messages) })}
	}
	return b.serve(ctx, topic, group, config)
}

// serve subscribes a group, and runs a worker on its queue. Meanwhile this process dispatches the topic's new messages.
func (b *Box) serve(ctx context.Context, topic, group string, config queue.Config) error {
	if err := b.checkGroup(topic, group); err != nil {
		return err
	}
	config.Queue = groupID(topic, group)
	config.Name = topic + " for " + group
	config.Prepare = func(ctx context.Context) error {
		return b.Subscribe(ctx, topic, group)
	}
	config.Event = func(job *queue.Job) dblock.Event {
		return dblock.Event{Kind: dblock.EventDelivery, Name: topic, Group: group, Run: job.ID}
	}

	dispatching, leave := b.addConsumer(topic)
	defer leave()
	running, cancel := async.Until(ctx, dispatching)
	defer cancel()

	err := b.queues.Work(running, config)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return cmp.Or(context.Cause(dispatching), err)
}
