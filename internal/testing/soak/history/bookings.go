package history

import (
	"hash/crc32"
	"slices"
	"strings"
)

// PriceOf returns what a branch of a booking adds to the booking's sum.
func PriceOf(branch string) int64 { return int64(crc32.ChecksumIEEE([]byte(branch))) }

// branchEffects counts the calls of one branch that have had their effects, by action.
type branchEffects map[string]int

func (e branchEffects) kept() bool {
	return e[ActionDo] == 1 && e[ActionConfirm] == 1 && e[ActionUndo] == 0
}

func (e branchEffects) undone() bool {
	return e[ActionDo] <= 1 && e[ActionUndo] == e[ActionDo] && e[ActionConfirm] == 0
}

func effectsByBranch(booking []Event) map[string]branchEffects {
	effects := map[string]branchEffects{}
	for _, event := range Only(booking, Booked) {
		if effects[event.Expect] == nil {
			effects[event.Expect] = branchEffects{}
		}
		effects[event.Expect][event.Value]++
	}
	return effects
}

// branchesAreKeptOrUndone requires that every branch which had an effect is kept or undone, as the booking's end says.
func branchesAreKeptOrUndone(booking []Event) error {
	ends := Only(booking, BookingEnded)
	if len(ends) == 0 {
		return violation("a booking has had effects, but has no end", booking...)
	}
	end := ends[0]

	effects := effectsByBranch(booking)
	for branch, effect := range effects {
		if !effect.undone() && (end.Refused || !effect.kept()) {
			return violation("a branch was neither kept nor undone: "+branch, booking...)
		}
	}
	if end.Refused {
		return nil
	}
	for branch := range strings.FieldsSeq(end.Expect) {
		if !effects[branch].kept() {
			return violation("a booking is done without a branch that it needs: "+branch, booking...)
		}
	}
	if effects["bus"].kept() != effects["guide"].kept() {
		return violation("only a part of an optional group was kept", booking...)
	}
	return nil
}

// updatesAreExact requires that a booking's state has exactly the branches whose effects were kept, and their sum.
func updatesAreExact(booking []Event) error {
	var kept []string
	var sum int64
	for branch, effect := range effectsByBranch(booking) {
		if effect.kept() {
			kept = append(kept, branch)
			sum += PriceOf(branch)
		}
	}
	slices.Sort(kept)

	for _, end := range Only(booking, BookingEnded) {
		if end.Paid != sum || end.Value != strings.Join(kept, " ") {
			return violation("an update was lost or repeated", booking...)
		}
	}
	return nil
}
