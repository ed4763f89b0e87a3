package dblock

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// An eventSender hands events to the observers, and warnings to the logger. Those are the user's
// code and may be slow, so each has a mailbox, and never runs on a goroutine that keeps a lease.
type eventSender struct {
	logger    *slog.Logger
	warnings  mailbox[func()]
	observers []*mailbox[Event]
	// delivering counts the goroutines of all the mailboxes.
	delivering async.Tasks

	// mu guards locksHeld, and gives every observer the events in the same order.
	mu        sync.Mutex
	locksHeld int
}

func (e *eventSender) start(logger *slog.Logger, observers []func(Event)) {
	e.logger = logger
	e.warnings.tasks = &e.delivering
	e.warnings.deliver = func(write func()) { write() }
	e.warnings.overflowed = func(count int) {
		logger.Warn("dblock: the logger is too slow, and has missed lines", "count", count)
	}
	for _, observe := range observers {
		e.observers = append(e.observers, e.newObserverMailbox(observe))
	}
}

func (e *eventSender) newObserverMailbox(observe func(Event)) *mailbox[Event] {
	return &mailbox[Event]{
		tasks: &e.delivering,
		deliver: func(event Event) {
			defer func() {
				value := recover()
				if value != nil {
					e.warn("dblock: the observer panicked", "panic", fmt.Sprint(value))
				}
			}()
			observe(event)
		},
		overflowed: func(count int) {
			e.warn("dblock: an observer is too slow, and has missed events", "count", count)
		},
	}
}

// warn logs a warning, and does not wait for the logger.
func (e *eventSender) warn(message string, args ...any) {
	e.warnings.post(func() { e.logger.Warn(message, args...) })
}

// emit fills in the event's Held, and sends the event to every observer without waiting.
func (e *eventSender) emit(event Event) {
	if e.observers == nil {
		return
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	switch event.Kind {
	case EventGranted:
		e.locksHeld++
	case EventReleased, EventLost:
		e.locksHeld--
	}
	event.Held = e.locksHeld
	for _, observer := range e.observers {
		observer.post(event)
	}
}

// flush waits up to a second for what has been posted to be delivered.
func (e *eventSender) flush() {
	select {
	case <-e.delivering.Idle():
	case <-time.After(time.Second):
	}
}
