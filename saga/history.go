package saga

import (
	"time"

	"github.com/dblock/dblock/internal/sagas/progress"
)

// An Action is a part of a step.
type Action string

// The actions.
const (
	Await   Action = "await"
	Do      Action = "do"
	Undo    Action = "undo"
	Confirm Action = "confirm"
)

// An Outcome is what an [Entry] says happened. More may be added.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed"
	Refused   Outcome = "refused"
	// Interrupted is a call that was cut short, or whose process died before or after it was made.
	Interrupted Outcome = "interrupted"
	// MarkedDone and Retried record what an operator has done.
	MarkedDone Outcome = "marked done"
	Retried    Outcome = "retried"
	// RollingBack and RolledBack are the beginning and the end of the whole saga's undoing.
	RollingBack Outcome = "rolling back"
	RolledBack  Outcome = "rolled back"
)

// An Entry is one line of a saga's history.
type Entry struct {
	// Step and Action are empty if the entry is about the whole saga.
	Step    string
	Action  Action
	Outcome Outcome
	// Attempts in a row that ended alike share an entry, as do all of a call's failures from its fifth entry on.
	// The entry then has the last one's Time and Detail.
	Attempts int
	Time     time.Time
	// Detail is an error, a cause, or an operator's name.
	Detail string
}

func historyOf(p progress.Progress) []Entry {
	entries := make([]Entry, len(p.History))
	for i, stored := range p.History {
		entries[i] = Entry{
			Action:   Action(stored.Action),
			Outcome:  Outcome(stored.Outcome),
			Attempts: stored.Attempts,
			Time:     stored.Time.UTC(),
			Detail:   stored.Detail,
		}
		if stored.Step > 0 {
			entries[i].Step = p.Steps[stored.Step-1].Name
		}
	}
	return entries
}
