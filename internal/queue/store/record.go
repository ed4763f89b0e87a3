package store

import (
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// An Action is one of the ways in which an attempt can leave its row.
type Action int

// The actions.
const (
	// Finish deletes the row, or keeps it as done.
	Finish Action = iota
	// Retry makes the row ready after a delay.
	Retry
	// Release makes the row ready at once. The row keeps its place in the queue, and its last failure unless there is a new one.
	Release
	// GiveUp makes the row a dead letter.
	GiveUp
	// Snooze makes the row ready after a delay. The row keeps its last failure.
	Snooze
)

// A Change ends an attempt. Changes can be compared, so that rows with equal ones share a statement.
type Change struct {
	Action Action
	// Delay is for Retry and Snooze.
	Delay time.Duration
	// KeepPayload is for Finish.
	KeepPayload bool
	// The other fields are the new values of the row's columns. Code is stored only under [Tables.KeepFor].
	Attempts int64
	Crashes  int64
	Solo     Solo
	Failure  string
	Code     int64
}

// noteDelays records when delayed rows first fell due. It is for rows whose first attempt is about to end.
const noteDelays = `{insert_new} INTO {delays} (seq, due)
	SELECT seq, due FROM {work_by_seq} WHERE seq {among} AND attempts = 1 AND due > created {if_absent}`

// Record implements [Writer].
func (t Tx) Record(seqs sqldb.IDs, change Change) error {
	if change.Action == Finish && t.store.KeepFor == 0 {
		return t.Delete(seqs)
	}
	staysPending := change.Action == Retry || change.Action == Release
	if staysPending && change.Attempts == 1 && t.store.Delays != "" {
		if _, err := t.Session.Exec(t.store.SQL(noteDelays), seqs); err != nil {
			return err
		}
	}
	set := t.store.assignmentsOf(change)
	return t.execBySeq(`{update_work} SET `+set.sql+` WHERE seq {among}`, seqs, set.args...)
}

// assignments are the SET clause of an update.
type assignments struct {
	sql  string
	args []any
}

func (a *assignments) add(sql string, args ...any) {
	a.sql += ", " + sql
	a.args = append(a.args, args...)
}

func (s *Store) assignmentsOf(change Change) assignments {
	set := assignments{
		sql:  `holder = 0, attempts = ?, crashes = ?, solo = ?`,
		args: []any{change.Attempts, change.Crashes, int64(change.Solo)},
	}
	hasVerdict := change.Action != Release && change.Action != Snooze
	if hasVerdict || change.Failure != "" {
		set.add(`failure = ?`, []byte(change.Failure))
	}
	if hasVerdict && s.KeepFor > 0 {
		set.add(`code = ?`, change.Code)
	}

	switch change.Action {
	case Finish:
		set.add(`state = {done}, due = 0, expires = {time} + ?`, s.KeepFor.Microseconds())
		if !change.KeepPayload {
			set.add(`payload = ?`, []byte{})
		}
	case Retry, Snooze:
		set.add(`state = {ready}, due = {time} + ?`, change.Delay.Microseconds())
	case Release:
		set.add(`state = {ready}`)
	case GiveUp:
		// With one due time for all of them, the index by_due has the dead letters in the order of seq.
		set.add(`state = {dead}, due = 0`)
	}
	return set
}
