package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
)

// A Delivery is one attempt at a message.
type Delivery struct {
	Message
	// Attempt counts from 1, and starts again after [Box.Redrive].
	Attempt int
	// Published is when the message was written, by the database's clock.
	Published time.Time

	engine *work.Engine
	job    *work.Job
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
		return errs.Wrap(d.engine.Complete(ctx, tx, d.job), "completing the delivery")
	})
}

var errPutOff = errors.New("the handler asked for a later attempt")

// RetryAfter marks a handler's error so that the next attempt comes after d, in place of the pause that
// [Backoff] has. It uses an attempt like any error. The result matches err, and is an error even if that is nil.
// [dblock.Permanent] allows no further attempt.
func RetryAfter(d time.Duration, err error) error { return work.After(d, cmp.Or(err, errPutOff)) }

// Consume subscribes a group to a topic, and calls fn for each of its messages. An error, a panic,
// a [Timeout] or a crash uses an attempt, and after the last the message is dead: see [Box.Dead].
// After a crash each message that the process had runs alone: beside no other of its
// group, and no other such message of the store's. Only a crash while alone can make one dead.
//
// fn's context ends with ctx, and before any other process can be given the message. If fn fails
// after ctx has ended or the store was closed, no attempt is used, even if the error is permanent.
// [dblock.Store.Shutdown] lets it finish.
//
// Consume blocks, and logs fn's errors and outages. Once every call of fn has returned, it returns the context's
// error, [dblock.ErrClosed] at shutdown, [dblock.ErrNotFound] if the group is unsubscribed, or the error for a missing table or grant.
func (b *Box) Consume(ctx context.Context, topic, group string, fn func(context.Context, *Delivery) error, opts ...Option) error {
	set, err := gather(opts, work.Doubling(time.Second, 4*time.Hour, 19))
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	set.CallSize, set.Ahead = 1, set.batch
	return b.serve(ctx, topic, group, &set.Worker, func(ctx context.Context, jobs []*work.Job) error {
		j := jobs[0]
		m, err := message(topic, j.Key, j.Body)
		if err != nil {
			return err
		}
		return fn(ctx, &Delivery{Message: m, Attempt: int(j.Attempts), Published: j.Created.UTC(), engine: b.engine, job: j})
	})
}

// Relay is [Box.Consume] for a broker: it calls fn with batches of messages, and takes nil to mean that the broker has
// all of them. A batch may have several messages of one key, in order, and fn must pass them on in that order.
//
// A broker's outage is no fault of a message, so Relay never gives up on an error, and goes on at the last pause. By
// default the pauses rise from a second to 30 seconds. A batch that has failed twice is split, so a message that the broker
// keeps rejecting holds up only its own key. After an error that is [dblock.Permanent] Relay tries each
// message of the batch singly, and one that then fails in that way is dead. A panic also has them tried singly, and uses an attempt.
func (b *Box) Relay(ctx context.Context, topic, group string, fn func(context.Context, []Message) error, opts ...Option) error {
	set, err := gather(opts, work.Doubling(time.Second, 30*time.Second, 19))
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	set.CallSize, set.Endless = set.batch, true
	return b.serve(ctx, topic, group, &set.Worker, func(ctx context.Context, jobs []*work.Job) (err error) {
		messages := make([]Message, len(jobs))
		for i, j := range jobs {
			if messages[i], err = message(topic, j.Key, j.Body); err != nil {
				return err
			}
		}
		return fn(ctx, messages)
	})
}

func (b *Box) serve(ctx context.Context, topic, group string, w *work.Worker, handle func(context.Context, []*work.Job) error) error {
	if err := b.open(topic, group); err != nil {
		return err
	}
	w.Engine, w.Queue, w.Name = b.engine, work.QueueID(topic, group), topic+" for "+group
	w.Prepare = func(ctx context.Context) error { return b.Subscribe(ctx, topic, group) }
	w.Handle = func(ctx context.Context, jobs []*work.Job) work.Outcome { return work.Outcome{Err: handle(ctx, jobs)} }
	w.Event = func(j *work.Job) dblock.Event {
		return dblock.Event{Kind: dblock.EventDelivery, Name: topic, Group: group, Run: j.ID}
	}
	broken, leave := b.follow(topic)
	defer leave()
	running, cancel := async.Until(ctx, broken)
	defer cancel()
	err := w.Run(running)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return cmp.Or(context.Cause(broken), err)
}

// An Option shapes [Box.Consume] or [Box.Relay].
type Option interface{ apply(*settings) error }

type settings struct {
	work.Worker
	batch int
}

type option func(*settings) error

func (o option) apply(s *settings) error { return o(s) }

func gather(opts []Option, pauses []time.Duration) (*settings, error) {
	set := &settings{batch: 100}
	set.Workers, set.Policy = work.DefaultWorkers, work.Policy{Pauses: pauses, Jitter: 0.1, Isolate: true}
	return set, check.Options(opts, set, Option.apply)
}

// Workers sets the most calls of the function at once, in this process, up to 10,000. The default is 10.
func Workers(n int) Option {
	return option(func(s *settings) error {
		s.Workers = n
		return work.CheckCount("Workers", n)
	})
}

// Backoff lists the pauses between attempts, so there is one attempt more than there are pauses. Each is
// shortened by up to a tenth, at random. By default they double from a second to four hours, and add up to about a day.
func Backoff(pauses ...time.Duration) Option {
	pauses = slices.Clone(pauses)
	return option(func(s *settings) error {
		s.Pauses = pauses
		return work.CheckPauses(pauses)
	})
}

// Timeout ends the function's context after d. The message and its key stay held until the function returns. By default there is none.
func Timeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.Timeout = d
		return check.Positive("Timeout", d)
	})
}

// TTL sets how long the messages of a process that has died stay held, as [dblock.TTL]
// does for a lock. It does not limit how long the function may take. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(s *settings) error {
		s.TTL = d
		return check.TTL(d)
	})
}

// BatchSize sets the most messages in one of Relay's batches, which also has at most 4 MiB. For Consume it is the most
// that are taken ahead of the workers, while those are quick. The default is 100, and the limit 10,000.
func BatchSize(n int) Option {
	return option(func(s *settings) error {
		s.batch = n
		return work.CheckCount("BatchSize", n)
	})
}
