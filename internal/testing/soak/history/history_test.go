package history_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
)

type events = []history.Event

func hold(from, to, fence, limit int64) history.Event {
	return history.Event{Kind: history.Hold, From: from, To: to, Fence: fence, Weight: 1, Limit: limit}
}

func swap(from, to int64, expect, value string, version int64) history.Event {
	return history.Event{Kind: history.Swap, From: from, To: to, Expect: expect, Value: value, Version: version}
}

// message returns an event of the message that has this place in its key's order.
func message(kind history.Kind, place, from, to int64) history.Event {
	return history.Event{Kind: kind, Name: "key", Value: fmt.Sprint(place), Fence: place, From: from, To: to}
}

func TestEachCheckCanFail(t *testing.T) {
	lateGet := history.Event{Kind: history.Get, From: 8, To: 9, Value: "a"}
	ran := history.Event{Kind: history.Ran}
	effect := history.Event{Kind: history.Effect}
	published := message(history.Published, 1, 0, 0)
	consumed := message(history.Consumed, 1, 0, 0)
	ended := history.Event{Kind: history.Ended, From: 5}

	sound := events{hold(1, 5, 2, 2), hold(2, 6, 1, 2), hold(7, 8, 3, 1), ran, ran, effect}
	require.NoError(t, history.CheckDrained(sound))
	unknownSwaps := events{swap(1, 0, "", "a", 0), swap(2, 0, "", "b", 0), lateGet}
	require.NoError(t, history.CheckDrained(unknownSwaps), "either unknown swap may have applied")

	byViolation := map[string]events{
		"overlap":          {hold(1, 5, 1, 2), hold(2, 6, 2, 2), hold(3, 4, 3, 2)},
		"did not rise":     {hold(1, 2, 5, 9), hold(3, 4, 5, 1)},
		"higher fence":     {{Kind: history.Write, From: 1, Fence: 2}, {Kind: history.Write, From: 2, Fence: 1}},
		"wrote 0 times":    {ran},
		"wrote 2 times":    {effect, effect},
		"not linearizable": {swap(1, 2, "", "a", 1), swap(3, 4, "a", "b", 2), lateGet},
		"used twice":       {swap(1, 2, "", "a", 1), swap(3, 4, "a", "b", 1)},
		"did not commit":   {message(history.Relayed, 1, 1, 0)},
		"was lost":         {published, consumed},
		"wrote twice":      {published, consumed, consumed},
		"two handlers":     {published, message(history.Handle, 1, 1, 3), message(history.Handle, 1, 2, 4)},
		"out of order":     {message(history.Relayed, 2, 1, 0)},
		"both confirmed":   {{Kind: history.Call, Value: history.ActionUndo}, {Kind: history.Call, Value: history.ActionConfirm}},
		"after its end":    {ended, {Kind: history.Call, From: 6}},
		"stayed frozen":    {{Kind: history.Move, Frozen: 1}},
		"not as its end":   {ended},
		"joined late":      {published, consumed, message(history.Relayed, 1, 0, 0)},
		"graceful stop":    {{Kind: history.CutShort, Refused: true}},
		"full pool":        slices.Repeat(events{{Kind: history.FullPool, Refused: true}}, 5),
	}
	for violation, unsound := range byViolation {
		require.ErrorContains(t, history.CheckDrained(unsound), violation)
	}

	both := history.CheckDrained(events{hold(1, 5, 2, 1), hold(2, 6, 1, 1)})
	require.ErrorContains(t, both, "overlap")
	require.ErrorContains(t, both, "did not rise", "one violation must not hide another")
}
