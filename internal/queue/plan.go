package queue

import (
	"slices"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// fetchLimits say how much one queue transaction may claim.
type fetchLimits struct {
	rows  int
	bytes int64
	// idle is set while the worker holds nothing. It may then claim one row of any size, or begin a last trial.
	idle bool

	// perKey is the most rows of one key that the worker may hold, where keys have no order. heldPerKey counts those that it holds.
	perKey     int
	heldPerKey map[string]int

	hanging  hangingShare
	suspects suspectRule
}

// A plan is what a queue transaction does with the rows that are due.
type plan struct {
	claim    []store.Row
	park     []store.Row
	unpark   []store.Row
	postpone []store.Row

	trial plannedTrial
	wait  suspectWait

	// room is what the claimed rows have left of the limits.
	room fetchLimits
}

// makePlan goes through the rows that are due, in the order in which they are to be served.
// heads has the first row of each key, and is nil where keys have no order.
func makePlan(due []store.Row, heads map[string]store.Head, limits fetchLimits) plan {
	p := plan{room: limits}
	claimedPerKey := map[string]int{}
	postponedKeys := map[string]bool{}

	for _, row := range due {
		heldOfKey := limits.heldPerKey[row.Key] + claimedPerKey[row.Key]
		keyHangs := p.room.hanging.excludes(row)
		var keyBusy bool
		switch {
		case row.Key == "":
		case heads != nil:
			keyBusy = heads[row.Key].Seq != row.Seq
		default:
			keyBusy = heldOfKey >= limits.perKey
		}

		switch {
		case keyHangs && heldOfKey == 0 && !postponedKeys[row.Key]:
			// Parked rows need another row of their key to bring a transaction to them, so this one stays ready.
			postponedKeys[row.Key] = true
			p.postpone = append(p.postpone, row)
		case keyHangs, keyBusy:
			if row.State != store.Parked {
				p.park = append(p.park, row)
			}
		case p.tryClaim(row):
			claimedPerKey[row.Key]++
			p.room.hanging.charge(row)
		case row.State == store.Parked:
			// The row's key is free, but this worker has no room. Any worker must now be able to find the row.
			p.unpark = append(p.unpark, row)
		}
	}
	return p
}

// tryClaim claims a row if it fits. Once one row does not fit, no later one does, so that a large row is not passed over for ever.
// A suspect that has to wait for its trial is passed over.
func (p *plan) tryClaim(row store.Row) bool {
	tooLarge := row.Size > p.room.bytes && !p.room.idle
	if p.room.rows <= 0 || tooLarge {
		p.room.rows = 0
		return false
	}

	if p.room.suspects.covers(row) {
		solo, admitted := p.admitSuspect(row)
		if !admitted {
			return false
		}
		row.Solo = solo
	}

	p.room.rows--
	p.room.bytes -= row.Size
	p.room.idle = false
	p.claim = append(p.claim, row)
	if row.Solo == store.Alone {
		p.room.rows = 0
	}
	return true
}

// claimFollowers claims the rows that follow head in its key, as far as they are due and fit into one call with head.
func (p *plan) claimFollowers(head store.Row, followers []store.Row) {
	size := head.Size
	for _, row := range followers {
		size += row.Size
		pending := row.State == store.Ready || row.State == store.Parked
		fitsCall := mayShareCall(row) && size <= callBytes
		if head.Solo == store.OnTrial {
			fitsCall = row.Crashes > 0 // the trial keeps its own count of rows and bytes
		}
		if !pending || row.Due > row.ReadAt || !fitsCall {
			return
		}
		if !p.tryClaim(row) {
			return
		}
		p.park = slices.DeleteFunc(p.park, func(parked store.Row) bool { return parked.Seq == row.Seq })
	}
}

// claimedAs returns the rows that are to be claimed, and to run in this way.
func (p *plan) claimedAs(solo store.Solo) sqldb.IDs {
	var seqs sqldb.IDs
	for _, row := range p.claim {
		if row.Solo == solo {
			seqs = append(seqs, row.Seq)
		}
	}
	return seqs
}

// mostBacklogs is how many keys one transaction claims several rows of, since each of those takes a statement.
const mostBacklogs = 16

// headsWithBacklog returns the claimed rows whose keys seem to have more rows that could go into the same call.
// retrySize is the size of a call for rows that keep failing.
func (p *plan) headsWithBacklog(retrySize int) []store.Row {
	parkedKeys := map[string]bool{}
	for _, row := range p.park {
		parkedKeys[row.Key] = true
	}
	var heads []store.Row
	for _, row := range p.claim {
		goesSingly := !mayShareCall(row) || (keepsFailing(row) && retrySize == 1)
		if row.Solo == store.OnTrial {
			goesSingly = p.trial.rows == 0
		}
		hasBacklog := parkedKeys[row.Key] || row.State == store.Parked
		if hasBacklog && !goesSingly && len(heads) < mostBacklogs {
			heads = append(heads, row)
		}
	}
	return heads
}
