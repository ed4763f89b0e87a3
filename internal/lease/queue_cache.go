package lease

import (
	"slices"

	"github.com/dblock/dblock/internal/storage"
)

// pollWindow is how many of the rows ahead of a waiter are read by key at most.
// So many claims take longer than maxPoll to hold and leave.
const pollWindow = 64

// A queueCache is a wait queue in order, with each row as it was last read.
//
// A stale cache can only make a waiter wait longer, and never lets one in too soon. No claim
// joins ahead of one that has its ticket, and a row is dropped from the cache only once it has gone.
type queueCache []*storage.Row

// window returns the key row, up to pollWindow rows just ahead of the row at index i, and last that row itself.
func (c queueCache) window(i int) []*storage.Row {
	start := max(i-pollWindow, 0)
	if start > 0 && c[0].IsKeyRow() {
		return slices.Concat(c[:1], c[start:i+1])
	}
	return slices.Clone(c[start : i+1])
}

// remove drops a claim that has been released.
func (c *queueCache) remove(ref storage.Ref) {
	i := slices.IndexFunc(*c, func(row *storage.Row) bool { return row.Ref == ref })
	if i >= 0 {
		*c = slices.Delete(*c, i, i+1)
	}
}

// refresh replaces each cached row that a read asked for with the row that the read found, or drops it if there
// was none. It reports whether any row that was not asked for stands ahead of the last row that was.
func (c *queueCache) refresh(asked []*storage.Row, found []storage.Row) (unreadAhead bool) {
	replacements := matchRows(asked, found)
	end := slices.Index(*c, asked[len(asked)-1]) + 1

	kept := (*c)[:0]
	for _, cached := range (*c)[:end] {
		replacement, wasAsked := replacements[cached]
		switch {
		case !wasAsked:
			kept = append(kept, cached)
			unreadAhead = true
		case replacement != nil:
			kept = append(kept, replacement)
		}
	}
	*c = slices.Delete(*c, len(kept), end)
	return unreadAhead
}

// matchRows maps each row that was asked for to the row that was found in its place, or to nil if it has gone.
func matchRows(asked []*storage.Row, found []storage.Row) map[*storage.Row]*storage.Row {
	bySlot := make(map[int64]*storage.Row, len(found))
	for i := range found {
		bySlot[found[i].Slot] = &found[i]
	}

	matches := make(map[*storage.Row]*storage.Row, len(asked))
	for _, cached := range asked {
		match := bySlot[cached.Slot]
		// A ticket row with another fence was removed, and a late copy of its draw has brought it back at the end.
		if match != nil && !cached.IsKeyRow() && match.Fence != cached.Fence {
			match = nil
		}
		matches[cached] = match
	}
	return matches
}
