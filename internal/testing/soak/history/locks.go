package history

import (
	"fmt"
	"math"
	"slices"
)

// mayHoldTogether reports whether the holds' weights fit the smallest of their limits.
func mayHoldTogether(holds ...Event) bool {
	var weight int64
	var limit int64 = math.MaxInt64
	for _, hold := range holds {
		weight += hold.Weight
		limit = min(limit, hold.Limit)
	}
	return weight <= limit
}

func holdersNeverConflict(holds []Event) error {
	var live []Event
	for _, hold := range holds {
		live = slices.DeleteFunc(live, func(earlier Event) bool { return earlier.To < hold.From })
		live = append(live, hold)
		if !mayHoldTogether(live...) {
			return violation("conflicting holders overlap", live...)
		}
	}
	return nil
}

// fencesRise requires each grant's fence to be above that of every earlier grant with which it conflicts.
func fencesRise(holds []Event) error {
	// Holds of one weight and limit conflict with the same others, so only the highest of their fences matters.
	type class struct{ weight, limit int64 }
	highest := map[class]Event{}

	for _, hold := range holds {
		for _, earlier := range highest {
			isOwn := hold.Value == Downgraded && earlier.Fence == hold.Fence
			if !mayHoldTogether(earlier, hold) && earlier.Fence >= hold.Fence && !isOwn {
				return violation("a fence did not rise", earlier, hold)
			}
		}

		own := class{hold.Weight, hold.Limit}
		if hold.Fence > highest[own].Fence {
			highest[own] = hold
		}
	}
	return nil
}

func guardedWritesAreInFenceOrder(writes []Event) error {
	for i := 1; i < len(writes); i++ {
		if writes[i].Fence < writes[i-1].Fence {
			return violation("a guarded write committed after a higher fence", writes[i-1], writes[i])
		}
	}
	return nil
}

// completedRunWroteOnce is given only the runs that have returned nil or have written a row, and so have completed.
func completedRunWroteOnce(run []Event) error {
	effects := Only(run, Effect)
	if len(effects) != 1 {
		return violation(fmt.Sprintf("a completed job wrote %d times", len(effects)), run...)
	}
	return nil
}
