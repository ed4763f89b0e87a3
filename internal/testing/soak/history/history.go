// Package history is what the soak's workers saw, and the checks that it must pass.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A Kind says what an event is.
type Kind string

// The kinds of event.
const (
	// Hold says that a lock was live from From to To. A grant is reported as it
	// begins and again as it ends, so that a worker that is killed leaves a trace.
	Hold Kind = "hold"
	// Write is a guarded write, read from the database. From is its place in commit order.
	Write Kind = "write"
	// Ran says that Once returned nil, and Effect is a row that a job wrote.
	Ran    Kind = "ran"
	Effect Kind = "effect"
	// Get and Swap are calls on a record. A swap is reported as it begins, with no outcome, and again if it gets one.
	Get  Kind = "get"
	Swap Kind = "swap"
	// Published is a message whose transaction committed, and Consumed a row that its handler wrote. Both are read from the database.
	Published Kind = "published"
	Consumed  Kind = "consumed"
	// Handle says that a handler's context was live from From to To, and Relayed that a broker has a message. In
	// all four, Value is the message's ID. Name is its key, and Fence its place in that key's commit order.
	Handle  Kind = "handle"
	Relayed Kind = "relayed"
	// RelayedLate is Relayed for a group that joined after the first messages had been delivered.
	RelayedLate Kind = "relayed late"
	// Call is a saga's call, whose action is Value. Move is a row of a ledger, read from the database. Ended says that a transfer
	// is done, or if Refused is set, that it has no effect. In all three, Name is the transfer.
	Call  Kind = "call"
	Move  Kind = "move"
	Ended Kind = "ended"
	// CutShort is a call of a job that a graceful stop has ended. Refused is set if the run has failed for good.
	CutShort Kind = "cut short"
	// FullPool says that a worker has kept its pool full for over a TTL, under a lock. Refused is set if that has cost it the lock.
	FullPool Kind = "full pool"
	// Fault says that a fault has happened in a worker.
	Fault Kind = "fault"
)

// An Event is one thing that a worker saw. Times are on the machine's monotonic clock.
type Event struct {
	Kind Kind
	Name string
	// ID joins the reports of one grant or swap.
	ID       string `json:",omitzero"`
	From, To int64  `json:",omitzero"`

	Fence, Weight, Limit int64 `json:",omitzero"`

	// Every swap has a Value of its own, so values stand for versions. "" is absent.
	Expect, Value string `json:",omitzero"`
	Version       int64  `json:",omitzero"`
	Refused       bool   `json:",omitzero"`

	// A move adds Paid to the payer's balance, Credited to a payee's, and Frozen to what the payer cannot spend.
	Paid, Credited, Frozen int64 `json:",omitzero"`
}

// checkedWith names the kind whose checks are also given another's events.
var checkedWith = map[Kind]Kind{Get: Swap, Ran: Effect, Published: Handle, Consumed: Handle, Relayed: Handle, RelayedLate: Handle, Call: Move, Ended: Move}

// Check returns one violation of each promise that was broken, with the events that show it. Unless
// the work has been drained, it leaves out the promises about what must happen in the end.
func Check(events []Event, drained bool) error {
	byKind := map[Kind]map[string][]Event{}
	newest := map[string]bool{}
	for _, e := range slices.Backward(events) {
		if e.ID != "" && newest[e.ID] {
			continue
		}
		newest[e.ID] = true
		kind := e.Kind
		if shared, ok := checkedWith[kind]; ok {
			kind = shared
		}
		if byKind[kind] == nil {
			byKind[kind] = map[string][]Event{}
		}
		byKind[kind][e.Name] = append(byKind[kind][e.Name], e)
	}
	var violations []error
	type promise struct {
		kind  Kind
		check func([]Event) error
	}
	promises := []promise{
		{Hold, exclusion}, {Hold, fences}, {Write, guardOrder}, {Effect, exactlyOnce}, {Swap, linearizable}, {Swap, versions},
		{Handle, onlyCommitted}, {Handle, consumedOnce}, {Handle, oneHandler}, {Handle, keyOrder}, {Move, oneEnd},
		{CutShort, stopsFailNothing}, {FullPool, fullPoolsCostNoLock},
	}
	if drained {
		promises = append(promises, promise{Handle, noneLost}, promise{Handle, lateGroupMissesNothing}, promise{Move, conserved})
	}
	for _, c := range promises {
		for _, events := range byKind[c.kind] {
			slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.From, b.From) })
			if err := c.check(events); err != nil {
				violations = append(violations, err)
				break
			}
		}
	}
	return errors.Join(violations...)
}

func violation(what string, events ...Event) error {
	for _, e := range events {
		what += fmt.Sprintf("\n\t%+v", e)
	}
	return fmt.Errorf("%s", what)
}

func fit(holds ...Event) bool {
	weight, limit := int64(0), int64(math.MaxInt64)
	for _, h := range holds {
		weight, limit = weight+h.Weight, min(limit, h.Limit)
	}
	return weight <= limit
}

func exclusion(holds []Event) error {
	var inside []Event
	for _, h := range holds {
		inside = append(slices.DeleteFunc(inside, func(earlier Event) bool { return earlier.To < h.From }), h)
		if !fit(inside...) {
			return violation("conflicting holders overlap", inside...)
		}
	}
	return nil
}

func fences(holds []Event) error {
	highest := map[[2]int64]Event{} // for each weight and limit
	for _, h := range holds {
		for _, earlier := range highest {
			if !fit(earlier, h) && earlier.Fence >= h.Fence {
				return violation("a fence did not rise", earlier, h)
			}
		}
		if class := [2]int64{h.Weight, h.Limit}; h.Fence > highest[class].Fence {
			highest[class] = h
		}
	}
	return nil
}

func guardOrder(writes []Event) error {
	for i := 1; i < len(writes); i++ {
		if writes[i].Fence < writes[i-1].Fence {
			return violation("a guarded write committed after a higher fence", writes[i-1], writes[i])
		}
	}
	return nil
}

func exactlyOnce(events []Event) error {
	if effects := slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Kind != Effect }); len(effects) != 1 {
		return violation(fmt.Sprintf("a completed job wrote %d times", len(effects)), events...)
	}
	return nil
}

func versions(calls []Event) error {
	made := map[int64]Event{}
	for _, c := range calls {
		if earlier, seen := made[c.Version]; c.Version != 0 && seen && earlier.Value != c.Value {
			return violation("a version was used twice", earlier, c)
		}
		made[c.Version] = c
	}
	return nil
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		c := input.(Event)
		switch matches := c.Expect == state; {
		case c.Kind == Get:
			return c.Value == state, state
		case c.Refused:
			return !matches, state
		case matches:
			return true, c.Value
		}
		return c.To == 0, state
	},
}

func linearizable(calls []Event) error {
	check := func(calls []Event) porcupine.CheckResult {
		operations := make([]porcupine.Operation, len(calls))
		for i, c := range calls {
			// A swap of unknown outcome may apply at any later time. Last of all, it is as if it never did.
			operations[i] = porcupine.Operation{Input: c, Call: c.From, Return: cmp.Or(c.To, math.MaxInt64)}
		}
		return porcupine.CheckOperationsTimeout(register, operations, time.Minute)
	}
	switch check(calls) {
	case porcupine.Ok:
		return nil
	case porcupine.Unknown:
		return fmt.Errorf("the %d calls on %s were too many to check", len(calls), calls[0].Name)
	}
	// Show the calls around the point from which every longer history fails.
	end := len(calls)
	for end > 1 && check(calls[:end-1]) == porcupine.Illegal {
		end--
	}
	return violation("swaps are not linearizable", calls[max(end-6, 0):end]...)
}
