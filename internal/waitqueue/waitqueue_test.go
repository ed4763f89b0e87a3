package waitqueue_test

import (
	"errors"
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

func TestMain(m *testing.M) {
	// The command line can override these.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "5000")); err != nil {
		panic(err)
	}
	m.Run()
}

const now = 100

func terms(t *rapid.T) storage.Terms {
	limit := rapid.SampledFrom([]int{1, 2, 3, 5, 1_000_000_000, storage.Unlimited}).Draw(t, "limit")
	if limit == storage.Unlimited {
		return storage.Terms{Weight: 1, Limit: limit}
	}
	return storage.Terms{Weight: rapid.IntRange(1, limit).Draw(t, "weight"), Limit: limit}
}

// rows draws a wait queue in order, with every kind of dead row in it.
func rows(t *rapid.T) []storage.Row {
	out := make([]storage.Row, rapid.IntRange(0, 9).Draw(t, "length"))
	for i := range out {
		r := &out[i]
		r.Slot, r.Fence, r.Now, r.Terms = int64(i), int64(10+i), now, terms(t)
		r.State = storage.State(rapid.IntRange(0, 3).Draw(t, "state"))
		r.Expires = rapid.SampledFrom([]sqldb.Time{now + 1, now + 1, now + 1, now}).Draw(t, "expires")
		if i > 0 && rapid.IntRange(0, 9).Draw(t, "undrawn") == 9 {
			r.Fence = 0
		}
	}
	return out
}

func holders(rows []storage.Row) (slots []int64) {
	for _, p := range waitqueue.Judge(rows) {
		if p.Verdict == waitqueue.Holds {
			slots = append(slots, p.Row.Slot)
		}
	}
	return slots
}

func TestHoldersFitEveryLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rows(t)
		// An expired claim's renewal may be about to commit.
		revived := slices.Clone(all)
		for i := range revived {
			if revived[i].State != storage.Released && rapid.Bool().Draw(t, "renewed") {
				revived[i].Expires = now + 1
			}
		}
		inside := slices.Compact(slices.Sorted(slices.Values(append(holders(all), holders(revived)...))))
		var total int64
		for _, slot := range inside {
			total += int64(all[slot].Weight)
		}
		for _, slot := range inside {
			require.LessOrEqual(t, total, int64(all[slot].Limit))
		}
	})
}

func TestAHolderStaysOneWhoeverComesOrGoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rows(t)
		before, gone := holders(all), rapid.Int64Range(0, 9).Draw(t, "gone")
		newcomer := storage.Row{Terms: terms(t), State: storage.Waiting, Fence: 99, Expires: now + 1, Now: now}
		newcomer.Slot = 99
		after := holders(append(slices.DeleteFunc(all, func(r storage.Row) bool { return r.Slot == gone }), newcomer))
		require.Subset(t, append(after, gone), before)
	})
}

func TestNobodyPassesAWaiterAndTheOrderOfRowsIsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rows(t)
		places := waitqueue.Judge(rapid.Permutation(all).Draw(t, "order"))
		require.Equal(t, waitqueue.Judge(all), places)
		for i := 1; i < len(places); i++ {
			require.Less(t, places[i-1].Row.Slot, places[i].Row.Slot)
			require.True(t, places[i].Verdict != waitqueue.Holds || places[i-1].Verdict == waitqueue.Holds)
		}
	})
}

func TestEachVerdictSaysWhatWouldLetTheClaimIn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rows(t)
		for i, p := range waitqueue.Judge(all) {
			me := p.Row.Slot
			evicted := slices.DeleteFunc(slices.Clone(all), func(r storage.Row) bool { return !r.Live() })
			decided := slices.DeleteFunc(slices.Clone(evicted), func(r storage.Row) bool { return r.State == storage.Trying && r.Slot != me })
			require.Equal(t, p.Verdict <= waitqueue.Obstructed, slices.Contains(holders(evicted), me))
			require.Equal(t, p.Verdict <= waitqueue.Undecided, slices.Contains(holders(decided), me))
			require.Equal(t, p.Verdict <= waitqueue.Obstructed, p.Behind == 0)
			require.True(t, i > 0 || p.Behind == 0, "the first live claim waits for no live one")
		}
	})
}
