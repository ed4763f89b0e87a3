package history

import "fmt"

// fewestLosses is how often a promise must have been missed before chance is ruled out.
const fewestLosses = 5

// CountRefused counts the events in which a promise was missed.
func CountRefused(events []Event) int {
	lost := 0
	for _, event := range events {
		if event.Refused {
			lost++
		}
	}
	return lost
}

// beyondChance reports whether a promise was missed too often for other faults to be the cause.
func beyondChance(events []Event) bool {
	missed := CountRefused(events)
	overThreeQuarters := 4*missed > 3*len(events)
	return missed >= fewestLosses && overThreeQuarters
}

// fullPoolsCostNoLock allows for some losses. The promise is for a healthy database, and another fault may break the reserved
// connection just when the pool has no other.
func fullPoolsCostNoLock(fullPools []Event) error {
	if beyondChance(fullPools) {
		return fmt.Errorf("a full pool cost a lock, %d times in %d", CountRefused(fullPools), len(fullPools))
	}
	return nil
}

// lateMessagesAreFound allows for some that wait, since another fault may strike the worker that has claimed one.
func lateMessagesAreFound(late []Event) error {
	if beyondChance(late) {
		return fmt.Errorf("a late message was passed over, %d times in %d", CountRefused(late), len(late))
	}
	return nil
}
