package progress

import (
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// An Action is a part of a step. The texts are stored, and package saga shows them to users.
type Action string

// The actions.
const (
	Await   Action = "await"
	Do      Action = "do"
	Undo    Action = "undo"
	Confirm Action = "confirm"
)

// An Outcome is what an [Entry] says has happened. The texts are stored, and package saga shows and explains them to users.
type Outcome string

// The outcomes.
const (
	Succeeded   Outcome = "succeeded"
	Failed      Outcome = "failed"
	Refused     Outcome = "refused"
	Interrupted Outcome = "interrupted"
	MarkedDone  Outcome = "marked done"
	Retried     Outcome = "retried"
	RollingBack Outcome = "rolling back"
	RolledBack  Outcome = "rolled back"
)

// An Entry is one line of a saga's history.
type Entry struct {
	// Step counts from 1, and is 0 for the whole saga.
	Step     int        `json:"s,omitempty"`
	Action   Action     `json:"a,omitempty"`
	Outcome  Outcome    `json:"o"`
	Attempts int        `json:"n"`
	Time     sqldb.Time `json:"t"`
	Detail   string     `json:"d,omitempty"`
}

// entriesPerCall keeps the history of a call that fails for ever from growing.
const entriesPerCall = 5

func (e Entry) unsuccessful() bool {
	return e.Outcome == Failed || e.Outcome == Refused || e.Outcome == Interrupted
}

// note adds to the history of the current step. Attempts that end alike share an entry, as do all failures of a call that has many entries.
func (p Progress) note(action Action, outcome Outcome, detail string, now sqldb.Time) Progress {
	entry := Entry{Step: p.At + 1, Action: action, Outcome: outcome, Attempts: 1, Time: now, Detail: detail}
	kept := p.History

	earlier := p.trailingEntries(entry.Step, action)
	if earlier > 0 {
		last := kept[len(kept)-1]
		alike := last.Outcome == outcome && last.Detail == detail
		tooMany := earlier >= entriesPerCall && last.unsuccessful() && entry.unsuccessful()
		if alike || tooMany {
			entry.Attempts = last.Attempts + 1
			kept = kept[:len(kept)-1]
		}
	}
	// Clip makes append copy the slice, which earlier values of the progress still share.
	p.History = append(slices.Clip(kept), entry)
	return p
}

// trailingEntries counts the entries at the end of the history that are about one call.
func (p Progress) trailingEntries(step int, action Action) int {
	count := 0
	for _, entry := range slices.Backward(p.History) {
		if entry.Step != step || entry.Action != action {
			break
		}
		count++
	}
	return count
}

// noteSaga adds an entry about the whole saga.
func (p Progress) noteSaga(outcome Outcome, detail string, now sqldb.Time) Progress {
	p.History = append(slices.Clip(p.History), Entry{Outcome: outcome, Time: now, Detail: detail})
	return p
}
