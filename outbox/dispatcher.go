package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// idleDispatchDelay is how soon a store with no consumer of a topic dispatches what it has published. Nothing waits
// for that, but it keeps a consumer that starts later from having a long way to go to the newest message.
const idleDispatchDelay = 250 * time.Millisecond

// A dispatcher decides when this process copies one topic's committed messages to its groups. It makes
// each pass on a goroutine. No message depends on it: any consumer's process dispatches what another has left.
//
// The box's mutex guards every field.
type dispatcher struct {
	// consumers counts this process's calls of Consume and Relay. watch is nil while there is none.
	consumers int
	watch     *queue.Watch
	// healthy is ended by fail, with an error that will not pass. The consumers then return that error.
	healthy context.Context
	fail    context.CancelCauseFunc

	// timerSet is set while a timer is to start a pass.
	timerSet bool
	state    passState
}

type passState int

const (
	noPass passState = iota
	passRunning
	// passToRepeat means that the running pass may have read before the latest commit, so that another must follow it.
	passToRepeat
)

// An expectation says how likely a pass is to find anything.
type expectation int

const (
	// messagesLikely goes straight to the topic's lock.
	messagesLikely expectation = iota
	// messagesDoubtful first reads whether there are both messages and groups, which takes no lock and no commit.
	messagesDoubtful
)

// dispatcherOf returns a topic's dispatcher, which it makes if need be. The caller holds the mutex.
func (b *Box) dispatcherOf(topic string) *dispatcher {
	if b.dispatchers[topic] == nil {
		b.dispatchers[topic] = &dispatcher{}
	}
	return b.dispatchers[topic]
}

// dropIfIdle keeps topics that are no longer used from filling the memory. The caller holds the mutex.
func (b *Box) dropIfIdle(topic string, d *dispatcher) {
	if d.consumers == 0 && !d.timerSet && d.state == noPass {
		delete(b.dispatchers, topic)
	}
}

// addConsumer has a topic's messages dispatched as soon as they are committed, until leave is called.
// The context ends if that cannot be done.
func (b *Box) addConsumer(topic string) (dispatching context.Context, leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.dispatcherOf(topic)
	if d.healthy == nil || d.healthy.Err() != nil {
		d.healthy, d.fail = context.WithCancelCause(context.Background())
	}
	d.consumers++
	if d.consumers == 1 {
		d.watch = b.queues.WatchInflow(topicID(topic), func() { b.dispatchNow(topic) })
	}
	return d.healthy, func() { b.removeConsumer(topic, d) }
}

func (b *Box) removeConsumer(topic string, d *dispatcher) {
	var unused *queue.Watch
	b.mu.Lock()
	d.consumers--
	if d.consumers == 0 {
		unused = d.watch
		d.watch = nil
	}
	b.dropIfIdle(topic, d)
	b.mu.Unlock()

	// Close may wait for the poller, which may be waiting for the mutex in dispatchNow.
	if unused != nil {
		unused.Close()
	}
}

// expectCommit is called when a caller's transaction has published to a topic, and has yet to commit.
func (b *Box) expectCommit(topic string) {
	watch := b.watchOrSetTimer(topic)
	if watch != nil {
		watch.Expect(queue.CommitPoll)
	}
}

// noteCommit is called when messages of a topic have been committed.
func (b *Box) noteCommit(topic string) {
	if b.watchOrSetTimer(topic) != nil {
		b.dispatchNow(topic)
	}
}

// watchOrSetTimer returns the topic's watch. If the topic has no consumer here, it arranges a later pass instead, and returns nil.
func (b *Box) watchOrSetTimer(topic string) *queue.Watch {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.dispatcherOf(topic)
	if d.watch == nil && !d.timerSet {
		d.timerSet = true
		time.AfterFunc(idleDispatchDelay, func() { b.dispatchOnTimer(topic) })
	}
	return d.watch
}

func (b *Box) dispatchNow(topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startPass(topic, b.dispatcherOf(topic), messagesLikely)
}

func (b *Box) dispatchOnTimer(topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.dispatcherOf(topic)
	d.timerSet = false
	b.startPass(topic, d, messagesDoubtful)
}

// startPass makes sure that a pass begins after this moment, unless the store is stopping. The caller holds the mutex.
func (b *Box) startPass(topic string, d *dispatcher, expect expectation) {
	if d.state != noPass {
		d.state = passToRepeat
		return
	}
	leave, err := b.host.BeginUserWork()
	if err != nil {
		b.dropIfIdle(topic, d)
		return
	}

	d.state = passRunning
	b.host.Pacer().Underway.Go(func() {
		defer leave()
		for {
			dispatched, fatal := b.pass(topic, expect)
			if !b.endPass(topic, d, dispatched, fatal) {
				return
			}
			expect = messagesDoubtful
		}
	})
}

// pass dispatches what there is, and returns how many messages that was. It returns only an error that will not pass.
// After any other, the messages stay where they are, and the next poll finds them again.
func (b *Box) pass(topic string, expect expectation) (dispatched int, fatal error) {
	ctx := b.host.Stopping()
	worthLocking := true
	var err error
	if expect == messagesDoubtful {
		worthLocking, err = b.storage.hasMessagesAndGroups(ctx, topic)
	}
	if worthLocking && err == nil {
		dispatched, err = b.dispatchAll(ctx, topic, nil)
	}

	switch {
	case err == nil, ctx.Err() != nil:
	case errors.Is(err, store.ErrNoQueue): // the topic has no groups, so its messages wait for the first
	case sqldb.IsBadSetup(err):
		fatal = errs.Wrap(err, "giving out messages")
	default:
		b.host.Warn("dblock: the database failed, and will be tried again", "name", topic, "error", err)
		async.Sleep(ctx, time.Second)
	}
	return dispatched, fatal
}

// endPass takes in the result of a pass, and reports whether another must follow.
func (b *Box) endPass(topic string, d *dispatcher, dispatched int, fatal error) (repeat bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if fatal != nil && d.fail != nil {
		d.fail(fatal)
	}
	if dispatched > 0 && d.watch != nil {
		d.watch.Expect(queue.BusyPoll)
	}

	if d.state == passToRepeat && b.host.Stopping().Err() == nil {
		d.state = passRunning
		return true
	}
	d.state = noPass
	b.dropIfIdle(topic, d)
	return false
}
