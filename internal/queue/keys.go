package queue

import (
	"cmp"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A row whose key is busy is parked, so that scans need not read it again and again. No scan finds a parked
// row, so the transaction that frees its key must. This file has the two ways in which that is done.

// withNewHeads is for keys that have an order, of which only the first row may run. freedKeys have just lost their
// first rows, so the parked rows that now come first are added to those that are due. It also returns the first row of each key.
func withNewHeads(tx store.Reader, due []store.Row, freedKeys map[string]bool) ([]store.Row, map[string]store.Head, error) {
	if len(freedKeys) > 0 {
		// Where keys are many it is usual for nothing to be parked, and one read then spares a lookup of each key.
		anyParked, err := tx.AnyParked()
		if err != nil {
			return nil, nil, err
		}
		if !anyParked {
			freedKeys = nil
		}
	}

	keys := map[string]bool{}
	maps.Copy(keys, freedKeys)
	for _, row := range due {
		if row.Key != "" {
			keys[row.Key] = true
		}
	}
	heads, err := tx.Heads(slices.Collect(maps.Keys(keys)))
	if err != nil {
		return nil, nil, err
	}

	// These rows need no lock. Until this transaction commits, every other sees an earlier row of their key.
	var parkedHeads sqldb.IDs
	for key := range freedKeys {
		if heads[key].Parked {
			parkedHeads = append(parkedHeads, heads[key].Seq)
		}
	}
	newHeads, err := tx.Read(parkedHeads)
	if err != nil {
		return nil, nil, err
	}
	for _, row := range newHeads {
		if row.State == store.Parked {
			due = append(due, row)
		}
	}

	slices.SortFunc(due, func(a, b store.Row) int {
		return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq))
	})
	return due, heads, nil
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
		if row.Seq == firstLocked[row.Key] {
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
	keys := map[string]bool{}
	for _, r := range results {
		if r.job.Key != "" {
			keys[r.job.Key] = true
		}
	}
	heads, err := e.tx.Heads(slices.Collect(maps.Keys(keys)))
	if err != nil {
		return nil, nil, err
	}

	allLocked := map[string]bool{}
	for key := range heads {
		room := max(e.limits.perKey-e.limits.heldPerKey[key], 1)
		rows, err := e.tx.Backlog(key, 0, room)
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
