package progress

import (
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// An Action is a part of a step. The texts are stored, and package saga shows them to users.
type Action string

// The actions.
const (
	Sleep   Action = "sleep"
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
	Skipped     Outcome = "skipped"
	GivenUp     Outcome = "given up"
	MarkedDone  Outcome = "marked done"
	Retried     Outcome = "retried"
	RollingBack Outcome = "rolling back"
	RolledBack  Outcome = "rolled back"
)

// An Entry is one line of a saga's history.
type Entry struct {
	// Step counts from 1, and is 0 for the whole saga and in an item's own history.
	Step     int        `json:"s,omitempty"`
	Action   Action     `json:"a,omitempty"`
	Outcome  Outcome    `json:"o"`
	Attempts int        `json:"n"`
	Time     sqldb.Time `json:"t"`
	Detail   string     `json:"d,omitempty"`
}

// entriesPerCall keeps the history of a call that fails for ever from growing.
const entriesPerCall = 5

// IsAttempt reports whether the entry counts attempts, rather than tell of a decision.
func (e Entry) IsAttempt() bool { return e.Outcome == Succeeded || e.unsuccessful() }

func (e Entry) unsuccessful() bool {
	return e.Outcome == Failed || e.Outcome == Refused || e.Outcome == Interrupted
}

// appendEntry returns a history with one more attempt. Attempts that end alike share an entry, as do all failures of a call that has many entries.
func appendEntry(history []Entry, entry Entry) []Entry {
	entry.Attempts = 1
	last, earlier := -1, 0
	for i, other := range history {
		if other.Step == entry.Step && other.Action == entry.Action {
			last = i
			earlier++
		}
	}
	if last >= 0 {
		alike := history[last].Outcome == entry.Outcome && history[last].Detail == entry.Detail
		tooMany := earlier >= entriesPerCall && history[last].unsuccessful() && entry.unsuccessful()
		if alike || tooMany {
			entry.Attempts = history[last].Attempts + 1
			return slices.Concat(history[:last], history[last+1:], []Entry{entry})
		}
	}
	// Clip makes append copy the slice, which earlier values of the progress still share.
	return append(slices.Clip(history), entry)
}

func (p *Progress) noteBranch(id BranchID, action Action, outcome Outcome, detail string, now sqldb.Time) {
	if !p.Steps[id.Step].ForEach {
		p.noteStep(id.Step, action, outcome, detail, now)
		return
	}
	branch := p.Branch(id)
	branch.History = appendEntry(branch.History, Entry{Action: action, Outcome: outcome, Time: now, Detail: detail})
	p.setBranch(id, branch)
}

func (p *Progress) noteStep(step int, action Action, outcome Outcome, detail string, now sqldb.Time) {
	p.History = appendEntry(p.History, Entry{Step: step + 1, Action: action, Outcome: outcome, Time: now, Detail: detail})
}

func (p *Progress) noteSaga(outcome Outcome, detail string, now sqldb.Time) {
	p.History = append(slices.Clip(p.History), Entry{Outcome: outcome, Time: now, Detail: detail})
}

// HistoryOf returns the entries about a step, without those of its items.
func (p Progress) HistoryOf(step int) []Entry {
	var entries []Entry
	for _, entry := range p.History {
		if entry.Step == step+1 {
			entries = append(entries, entry)
		}
	}
	return entries
}

// LastFailure returns the detail of the last attempt in a history that has not succeeded, or "" if there is none.
func LastFailure(history []Entry) string {
	for _, entry := range slices.Backward(history) {
		if entry.unsuccessful() {
			return entry.Detail
		}
	}
	return ""
}
