package history

import "slices"

// Amount is what each transfer moves.
const Amount = 10

func only(events []Event, kinds ...Kind) []Event {
	return slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return !slices.Contains(kinds, e.Kind) })
}

func counts(events []Event, kind Kind) map[string]int {
	n := map[string]int{}
	for _, e := range only(events, kind) {
		n[e.Value]++
	}
	return n
}

func onlyCommitted(key []Event) error {
	published := counts(key, Published)
	for _, e := range key {
		if published[e.Value] == 0 {
			return violation("a message was seen whose transaction did not commit", e)
		}
	}
	return nil
}

func consumedOnce(key []Event) error {
	consumed := counts(key, Consumed)
	for _, e := range key {
		if consumed[e.Value] > 1 {
			return violation("a completed delivery wrote twice", e)
		}
	}
	return nil
}

func noneLost(key []Event) error {
	consumed, relayed := counts(key, Consumed), counts(key, Relayed)
	for _, e := range only(key, Published) {
		if consumed[e.Value] == 0 || relayed[e.Value] == 0 {
			return violation("a committed message was lost", e)
		}
	}
	return nil
}

func oneHandler(key []Event) error {
	handles := only(key, Handle)
	for i := 1; i < len(handles); i++ {
		if a, b := handles[i-1], handles[i]; a.To > b.From && (a.Name != "" || a.Value == b.Value) {
			return violation("two handlers were live at once", a, b)
		}
	}
	return nil
}

// keyOrder lets a relay go back, since it repeats a whole batch, but lets neither leap ahead.
func keyOrder(key []Event) error {
	for _, kind := range []Kind{Handle, Relayed, RelayedLate} {
		var last Event
		for _, e := range only(key, kind) {
			if e.Name != "" && (e.Fence > last.Fence+1 || e.Fence < last.Fence && kind == Handle) {
				return violation("a key was out of order", last, e)
			}
			if e.Fence > last.Fence {
				last = e
			}
		}
	}
	return nil
}

func oneEnd(transfer []Event) error {
	if calls := counts(transfer, Call); calls["confirm"] > 0 && calls["undo"] > 0 {
		return violation("a saga was both confirmed and undone", transfer...)
	}
	events := only(transfer, Call, Ended)
	if i := slices.IndexFunc(events, func(e Event) bool { return e.Kind == Ended }); i >= 0 && i < len(events)-1 {
		return violation("a saga went on after its end", events...)
	}
	return nil
}

func conserved(transfer []Event) error {
	var net Event
	for _, e := range transfer {
		net.Paid, net.Credited, net.Frozen = net.Paid+e.Paid, net.Credited+e.Credited, net.Frozen+e.Frozen
	}
	if net.Paid+net.Credited != 0 || net.Frozen != 0 || net.Credited != 0 && net.Credited != Amount {
		return violation("money was not conserved, or stayed frozen", transfer...)
	}
	for _, end := range only(transfer, Ended) {
		if end.Refused != (net.Credited == 0) {
			return violation("a transfer's money is not as its end said", transfer...)
		}
	}
	return nil
}
