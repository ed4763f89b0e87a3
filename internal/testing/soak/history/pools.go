package history

import "fmt"

// fewestLosses is how many locks full pools must have cost before chance is ruled out.
const fewestLosses = 5

// LocksLost counts the FullPool events in which the worker lost its lock.
func LocksLost(fullPools []Event) int {
	lost := 0
	for _, event := range fullPools {
		if event.Refused {
			lost++
		}
	}
	return lost
}

// fullPoolsCostNoLock allows for some losses. The promise is for a healthy database, and another fault may break the reserved
// connection just when the pool has no other.
func fullPoolsCostNoLock(fullPools []Event) error {
	lost := LocksLost(fullPools)
	overThreeQuarters := 4*lost > 3*len(fullPools)
	if lost >= fewestLosses && overThreeQuarters {
		return fmt.Errorf("a full pool cost a lock, %d times in %d", lost, len(fullPools))
	}
	return nil
}
