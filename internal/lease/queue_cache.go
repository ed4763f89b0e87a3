package lease

import (
	"slices"

	"github.com/dblock/dblock/internal/storage"
)

// window is how many of the rows ahead of a waiter one poll reads. They take longer than maxPoll to pass.
const window = 64

// A memory is a line in order, with each row as it was last read. It is stale only on the safe
// side: no claim joins ahead of one that has its ticket, and a row is dropped only once it has gone.
type memory []*storage.Row

// near returns the key row, the rows just ahead of the one at i, and last that one.
func (m memory) near(i int) []*storage.Row {
	start := max(i-window, 0)
	if start > 0 && m[0].Slot == 0 {
		return slices.Concat(m[:1], m[start:i+1])
	}
	return slices.Clone(m[start : i+1])
}

// strike drops a claim that has been released.
func (m *memory) strike(ref storage.Ref) {
	if i := slices.IndexFunc(*m, func(r *storage.Row) bool { return r.Ref == ref }); i >= 0 {
		*m = slices.Delete(*m, i, i+1)
	}
}

// refresh takes in what a poll found. It reports whether rows that it did not ask for stand ahead of the last that it did.
func (m *memory) refresh(polled []*storage.Row, found []storage.Row) (unseen bool) {
	bySlot := make(map[int64]*storage.Row, len(found))
	for i := range found {
		bySlot[found[i].Slot] = &found[i]
	}
	fresh := make(map[*storage.Row]*storage.Row, len(polled))
	for _, old := range polled {
		// A ticket row with another fence was removed, and brought back at the end by a late copy of its draw.
		if fresh[old] = bySlot[old.Slot]; fresh[old] != nil && old.Slot != 0 && fresh[old].Fence != old.Fence {
			fresh[old] = nil
		}
	}
	end := slices.Index(*m, polled[len(polled)-1]) + 1
	kept := (*m)[:0]
	for _, old := range (*m)[:end] {
		if now, asked := fresh[old]; !asked {
			kept, unseen = append(kept, old), true
		} else if now != nil {
			kept = append(kept, now)
		}
	}
	*m = slices.Delete(*m, len(kept), end)
	return unseen
}
