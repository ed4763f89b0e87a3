package dblock

import "time"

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
	// EventStep is a call of a saga's step that has ended, or of one of its branches. Name is the saga's name, and Run its id.
	// It has Step, Item, Action, Attempt, State, Duration and Err, and Group if the step is in a parallel group.
	// [RunFailed] means that the saga now rolls back, or goes on without an optional step.
	EventStep EventKind = "step"
	// EventSaga is a saga that is done ([RunSucceeded]), has been rolled back ([RunFailed]) or has become stuck
	// ([RunRetrying]). It has Name, Run and Err, and if it has ended, the Duration since its start.
	EventSaga EventKind = "saga"
)

// An Event is something that a store did or saw. See [WithObserver].
type Event struct {
	Kind EventKind
	// Name is the lock, job, record, topic, endpoint or saga. It is empty for an idempotency key.
	Name     string
	Fence    int64
	Duration time.Duration
	Err      error
	// Count is the number of rows reaped.
	Count int
	// Run is a run's name, or the id of a message, a notice or a saga. State is how the attempt left that work.
	Run   string
	State RunState
	// Group is the outbox's group, or a step's. Attempt counts from 1. Lag is how long the work had been due when it was taken.
	Group   string
	Attempt int
	Lag     time.Duration
	// Step is a saga's step, Item is the branch's item under ForEach, and Action is "do", "undo" or "confirm".
	Step, Item, Action string
	// Held is the number of locks that the store holds after this event.
	Held int
}
