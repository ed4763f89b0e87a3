package history

// Each check here is given the events of one key. The messages that have no key come together, under the name "".

func onlyCommittedMessagesAreSeen(events []Event) error {
	published := countByValue(events, Published)
	for _, event := range events {
		if published[event.Value] == 0 {
			return violation("a message was seen whose transaction did not commit", event)
		}
	}
	return nil
}

func completedDeliveryWroteOnce(events []Event) error {
	consumed := countByValue(events, Consumed)
	for _, event := range events {
		if consumed[event.Value] > 1 {
			return violation("a completed delivery wrote twice", event)
		}
	}
	return nil
}

func noMessageIsLost(events []Event) error {
	consumed := countByValue(events, Consumed)
	relayed := countByValue(events, Relayed)
	for _, message := range Only(events, Published) {
		if consumed[message.Value] == 0 || relayed[message.Value] == 0 {
			return violation("a committed message was lost", message)
		}
	}
	return nil
}

func lateGroupMissesNothing(events []Event) error {
	relayed := countByValue(events, RelayedLate)
	for _, message := range Only(events, Published) {
		if relayed[message.Value] == 0 {
			return violation("a group that joined late missed a message", message)
		}
	}
	return nil
}

// handlersNeverOverlap requires that a key has one live handler at a time, and so does each message that has no key.
func handlersNeverOverlap(events []Event) error {
	handlers := Only(events, Handle)
	for i := 1; i < len(handlers); i++ {
		earlier := handlers[i-1]
		later := handlers[i]
		mustNotOverlap := earlier.Name != "" || earlier.Value == later.Value
		if mustNotOverlap && earlier.To > later.From {
			return violation("two handlers were live at once", earlier, later)
		}
	}
	return nil
}

// keyIsInOrder lets no consumer group skip a message of a key. A relay may go back, since it repeats a whole batch, but a
// handler may not.
func keyIsInOrder(events []Event) error {
	for _, kind := range []Kind{Handle, Relayed, RelayedLate} {
		mayGoBack := kind != Handle
		var furthest Event
		for _, event := range Only(events, kind) {
			skipped := event.Fence > furthest.Fence+1
			wentBack := event.Fence < furthest.Fence
			outOfOrder := skipped || (wentBack && !mayGoBack)
			if event.Name != "" && outOfOrder {
				return violation("a key was out of order", furthest, event)
			}
			if event.Fence > furthest.Fence {
				furthest = event
			}
		}
	}
	return nil
}

// The two checks below are given the events of one message.

func cancelledMessageStaysAway(events []Event) error {
	for i, event := range events {
		if event.Kind == Cancel && !event.Refused && i < len(events)-1 {
			return violation("a handler had a message after it had been cancelled", events...)
		}
	}
	return nil
}

func refusedCancelRemovesNothing(events []Event) error {
	reminded := countByValue(events, Reminded)
	for _, cancel := range Only(events, Cancel) {
		for _, group := range ReminderGroups {
			if cancel.Refused && reminded[group] == 0 {
				return violation("a group missed a message that was not cancelled", events...)
			}
		}
	}
	return nil
}
