package dblock

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// An EventKind says what an [Event] reports. More kinds may be added.
type EventKind string

// The kinds of event. Each grant is followed by one release or one loss.
const (
	// EventGranted is a lock acquired or resumed. Duration is the wait.
	EventGranted EventKind = "granted"
	// EventRefused is an acquire that failed. Duration is the wait, and Err says why.
	EventRefused EventKind = "refused"
	// EventReleased is a lock given up. Duration is how long it was held.
	EventReleased EventKind = "released"
	// EventLost is a lock lost. Duration is how long it was held, and Err says why.
	EventLost EventKind = "lost"
	// EventRenewalFailed is a renewal that will be tried again. Err says why.
	EventRenewalFailed EventKind = "renewal_failed"
	// EventConflict is a swap that met a stale version. Name is the record's key.
	EventConflict EventKind = "conflict"
	// EventReaped is a pass of the reaper. It has Count and Duration, and Err if it failed.
	EventReaped EventKind = "reaped"
	// EventRun is an attempt at a job that has ended. It has Run, State, Duration and Err.
	// If Name is empty it is no job, but a call under [Store.Idempotent].
	EventRun EventKind = "run"
	// EventDelivery is an attempt at an outbox's message that has ended. Name is the topic, and Run the
	// message's ID. It has Group, Attempt, Lag, State, Duration and Err. [RunFailed] means that the message is dead.
	EventDelivery EventKind = "delivery"
	// EventNotice is the same for a webhook's notice. Name is the endpoint.
	EventNotice EventKind = "notice"
	// EventStep is a call of a saga's step that has ended. Name is the saga's name, and Run its id. It
	// has Step, Action, Attempt, State, Duration and Err. [RunFailed] means that the saga now rolls back.
	EventStep EventKind = "step"
	// EventSaga is a saga that is done ([RunSucceeded]), has been rolled back ([RunFailed]) or has become stuck
	// ([RunRetrying]). It has Name, Run and Err, and if it has ended, the Duration since its start.
	EventSaga EventKind = "saga"
)

// An Event is something that a store did or saw. See [WithObserver].
type Event struct {
	Kind EventKind
	// Name is the lock, job or record. It is empty for an idempotency key.
	Name     string
	Fence    int64
	Duration time.Duration
	Err      error
	// Count is the number of rows reaped.
	Count int
	// Run and State are the run, and how the attempt left it.
	Run   string
	State RunState
	// Group is the outbox's group. Attempt counts from 1. Lag is how long the work had been due when it was taken.
	Group   string
	Attempt int
	Lag     time.Duration
	// Step is a saga's step, and Action is "do", "undo" or "confirm".
	Step, Action string
	// Held is the number of locks that the store holds after this event.
	Held int
}

// events hands events and log lines over to users' code, which may be slow, on
// other goroutines than those that keep leases.
type events struct {
	logger    *slog.Logger
	log       mailbox[func()]
	observers []*mailbox[Event]
	tasks     async.Tasks

	mu   sync.Mutex
	held int
}

func (e *events) start(logger *slog.Logger, observers []func(Event)) {
	e.logger = logger
	e.log.tasks, e.log.deliver = &e.tasks, func(write func()) { write() }
	e.log.overflowed = func(count int) { logger.Warn("dblock: the logger is too slow, and has missed lines", "count", count) }
	missedEvents := func(count int) { e.warn("dblock: an observer is too slow, and has missed events", "count", count) }
	for _, observe := range observers {
		e.observers = append(e.observers, &mailbox[Event]{tasks: &e.tasks, overflowed: missedEvents, deliver: func(event Event) {
			defer func() {
				if r := recover(); r != nil {
					e.warn("dblock: the observer panicked", "panic", fmt.Sprint(r))
				}
			}()
			observe(event)
		}})
	}
}

func (e *events) warn(message string, args ...any) {
	e.log.post(func() { e.logger.Warn(message, args...) })
}

func (e *events) emit(event Event) {
	if e.observers == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch event.Kind {
	case EventGranted:
		e.held++
	case EventReleased, EventLost:
		e.held--
	}
	event.Held = e.held
	for _, o := range e.observers {
		o.post(event)
	}
}

// flush gives what has been posted a moment to arrive.
func (e *events) flush() {
	select {
	case <-e.tasks.Idle():
	case <-time.After(time.Second):
	}
}

const mailboxSize = 4096

// A mailbox delivers in order, on a goroutine that runs while there is anything to deliver.
type mailbox[T any] struct {
	deliver func(T)
	// overflowed is told, on the same goroutine, how many items were dropped because the queue was full.
	overflowed func(count int)
	tasks      *async.Tasks

	mu      sync.Mutex
	queue   []T
	running bool
	dropped int
	// lastTold is when overflowed was last called.
	lastTold time.Time
}

func (o *mailbox[T]) post(item T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queue = append(o.queue, item); len(o.queue) > mailboxSize {
		o.queue = o.queue[1:]
		o.dropped++
	}
	if !o.running {
		o.running = true
		o.tasks.Go(func() {
			for item, ok := o.next(); ok; item, ok = o.next() {
				o.deliver(item)
				if count := o.takeDropped(); count > 0 {
					o.overflowed(count)
				}
			}
		})
	}
}

// takeDropped returns the number of dropped items that are now to be reported. While the
// queue stays busy that is once a minute, so that the reports do not add to the flood.
func (o *mailbox[T]) takeDropped() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dropped == 0 || len(o.queue) > 0 && time.Since(o.lastTold) < time.Minute {
		return 0
	}
	count := o.dropped
	o.dropped = 0
	o.lastTold = time.Now()
	return count
}

func (o *mailbox[T]) next() (item T, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running = len(o.queue) > 0; !o.running {
		o.queue = nil
		return item, false
	}
	item, o.queue = o.queue[0], o.queue[1:]
	return item, true
}
