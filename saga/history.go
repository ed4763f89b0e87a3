package saga

import (
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sagas/progress"
)

// An Action is a part of a step.
type Action string

// The actions.
const (
	Sleep   Action = "sleep"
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
	// Skipped is a step whose If was false, or that had no items. GivenUp is an optional step or branch that the saga goes on without.
	Skipped Outcome = "skipped"
	GivenUp Outcome = "given up"
	// MarkedDone and Retried record what an operator has done.
	MarkedDone Outcome = "marked done"
	Retried    Outcome = "retried"
	// RollingBack and RolledBack are the beginning and the end of the whole saga's undoing.
	RollingBack Outcome = "rolling back"
	RolledBack  Outcome = "rolled back"
)

// An Entry is one line of a saga's history.
type Entry struct {
	// Step and Action are empty if the entry is about the whole saga. Item is set if it is about an item's branch.
	Step    string
	Item    string
	Action  Action
	Outcome Outcome
	// Attempts in a row that ended alike share an entry, as do all of a call's failures from its fifth entry on.
	// The entry then has the last one's Time and Detail.
	Attempts int
	Time     time.Time
	// Detail is an error, a cause, or an operator's name.
	Detail string
}

// historyOf merges the saga's own history with those of its items, by time.
func historyOf(p progress.Progress) []Entry {
	var ofItems []Entry
	for index, step := range p.Steps {
		for _, branch := range p.Stage(index).Branches {
			for _, stored := range branch.History {
				ofItems = append(ofItems, entryOf(stored, step.Name, branch.Item))
			}
		}
	}
	slices.SortStableFunc(ofItems, func(a, b Entry) int { return a.Time.Compare(b.Time) })

	entries := make([]Entry, 0, len(p.History)+len(ofItems))
	for _, stored := range p.History {
		var step string
		if stored.Step > 0 {
			step = p.Steps[stored.Step-1].Name
		}
		entry := entryOf(stored, step, "")
		// An item's entry goes first if the times are equal, since the saga's next entry follows from it.
		for len(ofItems) > 0 && !ofItems[0].Time.After(entry.Time) {
			entries = append(entries, ofItems[0])
			ofItems = ofItems[1:]
		}
		entries = append(entries, entry)
	}
	return append(entries, ofItems...)
}

func entryOf(stored progress.Entry, step, item string) Entry {
	return Entry{
		Step:     step,
		Item:     item,
		Action:   Action(stored.Action),
		Outcome:  Outcome(stored.Outcome),
		Attempts: stored.Attempts,
		Time:     stored.Time.UTC(),
		Detail:   stored.Detail,
	}
}
