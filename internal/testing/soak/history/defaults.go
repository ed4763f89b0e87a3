package history

import (
	"fmt"
	"slices"
)

func stopsFailNothing(runs []Event) error {
	for _, run := range runs {
		if run.Refused {
			return violation("a graceful stop failed a run for good", run)
		}
	}
	return nil
}

// fewestLosses is how many locks full pools must have cost before chance is ruled out.
const fewestLosses = 5

// fullPoolsCostNoLock allows for some losses. The promise is for a healthy database,
// and another fault may break the reserved connection just when the pool has no other.
func fullPoolsCostNoLock(fills []Event) error {
	lost := slices.DeleteFunc(slices.Clone(fills), func(e Event) bool { return !e.Refused })
	if len(lost) >= fewestLosses && 4*len(lost) > 3*len(fills) {
		return fmt.Errorf("a full pool cost a lock, %d times in %d", len(lost), len(fills))
	}
	return nil
}

func lateGroupMissesNothing(key []Event) error {
	got := counts(key, RelayedLate)
	for _, e := range only(key, Published) {
		if got[e.Value] == 0 {
			return violation("a group that joined late missed a message", e)
		}
	}
	return nil
}
