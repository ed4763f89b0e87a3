package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// A promise is one thing that dblock guarantees.
type promise struct {
	// kinds are those of the events that bear on the promise.
	kinds []Kind
	// check is given the events of one name at a time, in the order of From.
	check func([]Event) error
}

var (
	holdKinds     = []Kind{Hold}
	recordKinds   = []Kind{Get, Swap}
	messageKinds  = []Kind{Published, Handle, Consumed, Relayed, RelayedLate}
	bookingKinds  = []Kind{Booked, BookingEnded}
	transferKinds = []Kind{Call, Move, Ended}
)

// constantPromises hold at every moment.
var constantPromises = []promise{
	{holdKinds, holdersNeverConflict},
	{holdKinds, fencesRise},
	{[]Kind{Write}, guardedWritesAreInFenceOrder},
	{[]Kind{Ran, Effect}, completedRunWroteOnce},
	{recordKinds, swapsAreLinearizable},
	{recordKinds, versionsAreNotReused},
	{messageKinds, onlyCommittedMessagesAreSeen},
	{messageKinds, completedDeliveryWroteOnce},
	{messageKinds, handlersNeverOverlap},
	{messageKinds, keyIsInOrder},
	{[]Kind{Cancel, Reminded}, cancelledMessageStaysAway},
	{[]Kind{Allowed}, rateIsBounded},
	{transferKinds, sagaEndsOnce},
	{[]Kind{CutShort}, stopsFailNoRun},
	{[]Kind{LateMessage}, lateMessagesAreFound},
	{[]Kind{FullPool}, fullPoolsCostNoLock},
}

// finalPromises are about what must happen in the end.
var finalPromises = []promise{
	{messageKinds, noMessageIsLost},
	{messageKinds, lateGroupMissesNothing},
	{[]Kind{Cancel, Reminded}, refusedCancelRemovesNothing},
	{transferKinds, moneyIsConserved},
	{[]Kind{Imbalance}, walletsAddUp},
	{[]Kind{Leftover}, nothingIsLeft},
	{bookingKinds, branchesAreKeptOrUndone},
	{bookingKinds, updatesAreExact},
}

// CheckSoFar checks a history whose work may be unfinished. It returns one violation of each promise that was broken, with the
// events that show it.
func CheckSoFar(events []Event) error {
	return checkPromises(events, constantPromises)
}

// CheckDrained is CheckSoFar for a history whose work is finished. It also checks what must happen in the end.
func CheckDrained(events []Event) error {
	return checkPromises(events, slices.Concat(constantPromises, finalPromises))
}

func checkPromises(events []Event, promises []promise) error {
	events = lastReports(events)
	var violations []error
	for _, p := range promises {
		if err := p.firstViolation(events); err != nil {
			violations = append(violations, err)
		}
	}
	return errors.Join(violations...)
}

// lastReports drops each event that a later one with the same ID replaces. It returns the rest, newest first.
func lastReports(events []Event) []Event {
	var kept []Event
	seen := map[string]bool{}
	for _, event := range slices.Backward(events) {
		if event.ID != "" && seen[event.ID] {
			continue
		}
		seen[event.ID] = true
		kept = append(kept, event)
	}
	return kept
}

func (p promise) firstViolation(events []Event) error {
	byName := map[string][]Event{}
	for _, event := range Only(events, p.kinds...) {
		byName[event.Name] = append(byName[event.Name], event)
	}

	for _, named := range byName {
		slices.SortFunc(named, func(a, b Event) int { return cmp.Compare(a.From, b.From) })
		if err := p.check(named); err != nil {
			return err
		}
	}
	return nil
}

// violation returns an error that says what went wrong, followed by a line for each event that shows it.
func violation(text string, evidence ...Event) error {
	for _, event := range evidence {
		text += fmt.Sprintf("\n\t%+v", event)
	}
	return errors.New(text)
}
