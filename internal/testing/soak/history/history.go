// Package history has the events that the soak's workers report, and the checks that those events must pass.
package history

import "slices"

// A Kind says what an event is, and so what its fields mean.
type Kind string

// The events of locks and jobs.
const (
	// Hold says that the context of the lock Name was live from From to To. It has the lock's Fence, Weight and Limit.
	// A grant is reported as it begins and again as it ends, so that a worker that is killed leaves a trace.
	Hold Kind = "hold"
	// Write is a guarded write under the lock Name, read from the database. It has the lock's Fence, and From is its place
	// in commit order.
	Write Kind = "write"
	// Ran says that Once returned nil for the run Name.
	Ran Kind = "ran"
	// Effect is a row that the run Name wrote, read from the database.
	Effect Kind = "effect"
	// CutShort is a call of a job that a graceful stop has ended. Refused is set if the run has failed for good.
	CutShort Kind = "cut short"
	// FullPool says that a worker has kept its pool full for over a TTL, under a lock. Refused is set if that has cost it the lock.
	FullPool Kind = "full pool"
	// LateMessage is a message that was committed long after it was published. Refused is set if many later ones have passed it.
	LateMessage Kind = "late message"
)

// The events of records. Name is the record's key, and the call lasted from From to To.
const (
	// Get is a read that found Value.
	Get Kind = "get"
	// Swap tries to replace Expect with Value, and Refused is set if it met a conflict. A swap is reported as it begins,
	// with no To, and again if it gets an outcome.
	Swap Kind = "swap"
	// Retracted strikes out the earlier report with the same ID, whose call is known to have written nothing.
	Retracted Kind = ""
)

// The events of messages. Value is the message's ID, Name is its key, and Fence is its place in that key's commit order.
const (
	// Published is a message whose transaction committed, read from the database.
	Published Kind = "published"
	// Handle says that a handler's context was live from From to To.
	Handle Kind = "handle"
	// Consumed is a row that a message's handler wrote, read from the database.
	Consumed Kind = "consumed"
	// Relayed says that a broker has got a message.
	Relayed Kind = "relayed"
	// RelayedLate is Relayed for a consumer group that joined after the first messages had been delivered.
	RelayedLate Kind = "relayed late"
)

// Downgraded is the Value of the shared Hold that follows an exclusive one, under the same fence.
const Downgraded = "downgraded"

// The events of messages that are cancelled. Name is the message's ID.
const (
	// Cancel says that Cancel had returned by From. Refused is set if it reported false.
	Cancel Kind = "cancel"
	// Reminded says that a handler of the group Value had the message, and a live context, at From.
	Reminded Kind = "reminded"
)

// ReminderGroups are the consumer groups of those messages.
var ReminderGroups = []string{"mail", "sms"}

// Allowed says that a rate limiter has allowed one event for the key Name, in a call that lasted from From to To.
// Limit is the least time between two events, in nanoseconds.
const Allowed Kind = "allowed"

// The events of transfers of money, by saga or by xa. Name is the transfer's id.
const (
	// Call is a saga's call to a participant. Value is one of the actions.
	Call Kind = "call"
	// Move is a row of a ledger, read from the database. It has Paid, Credited and Frozen.
	Move Kind = "move"
	// Ended says that a transfer is done, or if Refused is set, that it has no effect.
	Ended Kind = "ended"
	// Imbalance is read from a bank that has automatic undo. Paid is what its wallets have beyond its receipts and its tips.
	Imbalance Kind = "imbalance"
	// Leftover is a row that such a bank must not have once every saga has ended. Name says what it is.
	Leftover Kind = "leftover"
)

// The events of bookings, which are sagas with branches. Name is the saga's id. Each branch also has Call events, under a name of its own.
const (
	// Booked is the effect of a call, read from the database. Expect is the branch, and Value is the action.
	Booked Kind = "booked"
	// BookingEnded is a booking's last state. Refused is set if it was rolled back. Expect lists
	// the branches that it needs in order to be done, Value those that its state has as kept, and Paid is their sum.
	BookingEnded Kind = "booking ended"
)

// Fault says that the fault Name has happened. It is counted, and not checked.
const Fault Kind = "fault"

// An Event is one thing that a worker saw, or one row that it committed. Its Kind says what the other fields mean.
type Event struct {
	Kind Kind
	Name string
	// ID joins the reports of one grant, swap or handler. Only the last of them counts.
	ID string `json:",omitzero"`
	// From and To are nanoseconds on the machine's monotonic clock, which all of the workers share.
	From, To int64 `json:",omitzero"`

	Fence, Weight, Limit int64 `json:",omitzero"`

	// Every swap has a Value of its own, so values stand for versions. An absent record has the value "".
	Expect, Value string `json:",omitzero"`
	Version       int64  `json:",omitzero"`
	Refused       bool   `json:",omitzero"`

	// A move adds Paid to the payer's balance, Credited to a payee's, and Frozen to what the payer cannot spend.
	Paid, Credited, Frozen int64 `json:",omitzero"`
}

// Only returns a copy of the events that are of these kinds.
func Only(events []Event, kinds ...Kind) []Event {
	var found []Event
	for _, event := range events {
		if slices.Contains(kinds, event.Kind) {
			found = append(found, event)
		}
	}
	return found
}

// countByValue counts the events of one kind.
func countByValue(events []Event, kind Kind) map[string]int {
	counts := map[string]int{}
	for _, event := range Only(events, kind) {
		counts[event.Value]++
	}
	return counts
}
