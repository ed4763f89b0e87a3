package queue

import (
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A row whose key is busy is parked, so that scans need not read it again and again. No scan finds a parked
// row, so the transaction that frees its key must. This file has the two ways in which that is done.

// withNewHeads is for keys that have an order, of which only the first row may run. The finished rows have just been
// deleted, so the parked rows that now come first are added to those that are due. It also returns the first row of each key.
func withNewHeads(tx store.Reader, floors queueFloors, due, finished []store.Row) ([]store.Row, map[string]store.Head, error) {
	finished = slices.DeleteFunc(slices.Clone(finished), func(row store.Row) bool { return row.Key == "" })
	// Where keys are many it is usual for nothing to be parked, and one read then spares a lookup of each key. That read can have no floor.
	if len(finished) > 0 && !floors.inUse() {
		anyParked, err := tx.AnyParked()
		if err != nil {
			return nil, nil, err
		}
		if !anyParked {
			finished = nil
		}
	}

	heads, err := tx.Heads(exactFloors(floors, slices.Concat(due, finished)))
	if err != nil {
		return nil, nil, err
	}

	// These rows need no lock. Until this transaction commits, every other sees an earlier row of their key.
	var parkedHeads sqldb.IDs
	for _, row := range finished {
		if heads[row.Key].Parked {
			parkedHeads = append(parkedHeads, heads[row.Key].Seq)
		}
	}
	slices.Sort(parkedHeads)
	newHeads, err := tx.Read(slices.Compact(parkedHeads))
	if err != nil {
		return nil, nil, err
	}

	due = append(due, newHeads...)
	slices.SortFunc(due, func(a, b store.Row) int { return a.Position().Compare(b.Position()) })
	return due, heads, nil
}

// exactFloors returns the floor of each row's key. A row that lies below its key's floor
// shows that the database has gone back in time, as after a restore, so that key has none.
func exactFloors(floors queueFloors, rows []store.Row) map[string]int64 {
	ofKey := map[string]int64{}
	for _, row := range rows {
		if row.Key == "" {
			continue
		}
		if _, known := ofKey[row.Key]; !known {
			ofKey[row.Key] = floors.ofKey(row.Key)
		}
		if row.Seq < ofKey[row.Key] {
			ofKey[row.Key] = 0
		}
	}
	return ofKey
}

// safeToPark is for keys that have an order. It returns those of the rows that can be parked with no risk of being forgotten.
//
// Another transaction may be deleting a row's last predecessor, and it would not see that the row has been parked. So a row is
// parked only while this transaction has an earlier row of its key locked. Whoever deletes that one must wait, and then sees it.
// The rows in due are locked already. If a key's head cannot be locked, the first of its rows stays ready, and serves in its place.
func safeToPark(tx store.Reader, rows, due []store.Row, heads map[string]store.Head) ([]store.Row, error) {
	firstLocked := map[string]int64{}
	for _, row := range due {
		if first, ok := firstLocked[row.Key]; !ok || row.Seq < first {
			firstLocked[row.Key] = row.Seq
		}
	}

	var headsToLock sqldb.IDs
	for _, row := range rows {
		noEarlierRowIsLocked := row.Seq == firstLocked[row.Key]
		if noEarlierRowIsLocked {
			headsToLock = append(headsToLock, heads[row.Key].Seq)
		}
	}
	lockedHeads, _, err := tx.TryLock(headsToLock)
	if err != nil {
		return nil, err
	}
	for _, head := range lockedHeads {
		firstLocked[head.Key] = head.Seq
	}
	return slices.DeleteFunc(rows, func(row store.Row) bool { return row.Seq <= firstLocked[row.Key] }), nil
}

// parkedBehind is for keys that have no order. It returns the parked rows that may run once these results are recorded.
//
// A key that has parked rows must always have a running or a ready row too, whose end brings a transaction here.
// So if all of a key's parked rows are locked, the key's results are put off, and only the others are returned.
func (e *exchange) parkedBehind(results []result) (toRecord []result, unblocked []store.Row, err error) {
	heads, err := e.firstParked(results)
	if err != nil {
		return nil, nil, err
	}
	e.reply.heads = heads

	allLocked := map[string]bool{}
	for key, head := range heads {
		room := max(e.limits.perKey-e.limits.heldPerKey[key], 1)
		rows, err := e.tx.Backlog(key, head.Seq-1, room)
		if err != nil {
			return nil, nil, err
		}
		unblocked = append(unblocked, rows...)
		allLocked[key] = len(rows) == 0
	}

	for _, r := range results {
		if allLocked[r.job.Key] {
			e.putOff(r)
		} else {
			toRecord = append(toRecord, r)
		}
	}
	return toRecord, unblocked, nil
}

// firstParked returns a parked row for each of the results' keys that has one. Rows are not parked in the order
// of their seq, so one may lie below its key's floor. That can wait, but only while another row will bring a transaction to the key.
func (e *exchange) firstParked(results []result) (map[string]store.Head, error) {
	floors := map[string]int64{}
	for _, r := range results {
		if r.job.Key != "" {
			floors[r.job.Key] = e.floors.ofKey(r.job.Key)
		}
	}
	heads, err := e.tx.Heads(floors)
	if err != nil {
		return nil, err
	}

	fromTheStart := map[string]int64{}
	for key, floor := range floors {
		_, found := heads[key]
		keptGoing := found || e.limits.heldPerKey[key] > 0
		if !keptGoing && floor > 0 {
			fromTheStart[key] = 0
		}
	}
	lower, err := e.tx.Heads(fromTheStart)
	maps.Copy(heads, lower)
	return heads, err
}
