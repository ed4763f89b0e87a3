package history

import "slices"

// Amount is what each transfer moves.
const Amount = 10

// The actions of a saga's step, which are the Value of a Call.
const (
	ActionDo      = "do"
	ActionConfirm = "confirm"
	ActionUndo    = "undo"
)

func sagaEndsOnce(transfer []Event) error {
	calls := countByValue(transfer, Call)
	if calls[ActionConfirm] > 0 && calls[ActionUndo] > 0 {
		return violation("a saga was both confirmed and undone", transfer...)
	}

	timeline := Only(transfer, Call, Ended)
	firstEnd := slices.IndexFunc(timeline, func(e Event) bool { return e.Kind == Ended })
	if firstEnd >= 0 && firstEnd < len(timeline)-1 {
		return violation("a saga went on after its end", timeline...)
	}
	return nil
}

// moneyIsConserved requires that a transfer moved the whole amount or nothing, and that its reported end says which.
func moneyIsConserved(transfer []Event) error {
	var paid, credited, frozen int64
	for _, event := range transfer {
		paid += event.Paid
		credited += event.Credited
		frozen += event.Frozen
	}

	balanced := paid+credited == 0
	allOrNothing := credited == Amount || credited == 0
	if !balanced || !allOrNothing || frozen != 0 {
		return violation("money was not conserved, or stayed frozen", transfer...)
	}

	hadNoEffect := credited == 0
	for _, end := range Only(transfer, Ended) {
		if end.Refused != hadNoEffect {
			return violation("a transfer's money is not as its end said", transfer...)
		}
	}
	return nil
}

// walletsAddUp requires that no undo has destroyed another write to a counter, or has left its own behind.
func walletsAddUp(banks []Event) error {
	for _, bank := range banks {
		if bank.Paid != 0 {
			return violation("a bank's wallets do not add up", bank)
		}
	}
	return nil
}

func nothingIsLeft(leftovers []Event) error {
	return violation("every saga has ended, but a bank still has "+leftovers[0].Name, leftovers...)
}
