// Package waitqueue has the one rule that says which claims in a wait queue hold the lock. It does no I/O.
//
// Each claim has a weight and a limit. An exclusive lock is (1, 1), a shared lock is (1, unlimited), and one
// permit of a semaphore of n is (1, n). Take the claims in ticket order, with the key row first. A claim holds
// if the weights up to and including its own fit the smallest limit among those claims.
//
// Claims join only at the end of the wait queue, so a claim that holds goes on holding until it leaves.
package waitqueue

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/dblock/dblock/internal/storage"
)

// Verdict says whether a claim holds, and if not, what is in its way.
type Verdict int

// The verdicts, from the best to the worst.
const (
	// Holds means that nothing is in the way, so the claim may be promoted to a holder.
	Holds Verdict = iota
	// Obstructed means that only expired claims are in the way. Those must be evicted
	// rather than passed, because a renewal that was sent in time may still commit.
	Obstructed
	// Undecided means that only claims in the state Trying are in the way. Each of those is about to hold or to leave.
	Undecided
	// Blocked means that a holder or a waiter is in the way.
	Blocked
)

// A Place is how one claim stands in its wait queue.
type Place struct {
	Row     *storage.Row
	Verdict Verdict
	// Behind counts the claims that must wait for a live claim, up to and including
	// this one. It is 1 for the next waiter, and 0 if no live claim is in the way.
	Behind int
}

// Judge returns the places of the live claims among one name's rows, in queue order.
func Judge(rows []storage.Row) []Place { return slices.Collect(Places(Order(rows))) }

// Order returns pointers to the rows in queue order: the key row, and then the ticket rows by ticket.
func Order(rows []storage.Row) []*storage.Row {
	ordered := make([]*storage.Row, len(rows))
	for i := range rows {
		ordered[i] = &rows[i]
	}
	slices.SortFunc(ordered, func(a, b *storage.Row) int { return cmp.Compare(rank(a), rank(b)) })
	return ordered
}

func rank(row *storage.Row) int64 {
	if row.IsKeyRow() {
		return 0
	}
	return row.Fence
}

// Places is Judge for rows that are already in order. It judges only as many rows as the caller asks for.
func Places(ordered []*storage.Row) iter.Seq[Place] {
	return func(yield func(Place) bool) {
		// The rule is applied to three sets of the claims ahead. The largest set beside which a claim fits gives its verdict.
		all := noLoad()     // the live claims, and the expired ones whose renewal may still commit
		live := noLoad()    // the live claims
		staying := noLoad() // the live claims, other than those that are only trying
		behind := 0

		for _, row := range ordered {
			if !row.Live() {
				if row.Fence != 0 && row.State != storage.Released {
					all.add(row)
				}
				continue
			}

			var verdict Verdict
			switch {
			case !live.fits(row) && !staying.fits(row):
				verdict = Blocked
				behind++
			case !live.fits(row):
				verdict = Undecided
				behind++
			case !all.fits(row):
				verdict = Obstructed
			default:
				verdict = Holds
			}

			all.add(row)
			live.add(row)
			if row.State != storage.Trying {
				staying.add(row)
			}
			if !yield(Place{Row: row, Verdict: verdict, Behind: behind}) {
				return
			}
		}
	}
}

// A load is the sum of the weights, and the smallest of the limits, of a set of claims.
type load struct{ weight, limit int64 }

func noLoad() load { return load{limit: storage.Unlimited} }

func (l *load) add(row *storage.Row) {
	l.weight += int64(row.Weight)
	l.limit = min(l.limit, int64(row.Limit))
}

// fits reports whether the claim could hold beside those that have been added.
func (l *load) fits(row *storage.Row) bool {
	return l.weight+int64(row.Weight) <= min(l.limit, int64(row.Limit))
}

// Evictable reports whether a row has expired and has yet to be evicted. Eviction
// deletes a ticket row, but only marks a key row as released.
func Evictable(row *storage.Row) bool {
	evicted := row.IsKeyRow() && row.State == storage.Released
	return row.Expires <= row.Now && !evicted
}

// Newcomer returns the verdict that a claim with these terms would get by joining the wait queue now.
func Newcomer(rows []storage.Row, terms storage.Terms) Verdict {
	newcomer := storage.Row{
		Ref:     storage.Ref{Key: storage.Key{Slot: 1}}, // any ticket row
		Terms:   terms,
		State:   storage.Trying,
		Fence:   math.MaxInt64, // behind every other claim
		Expires: 1,             // live, since Now is 0
	}
	places := Judge(append(slices.Clip(rows), newcomer))
	return places[len(places)-1].Verdict
}
