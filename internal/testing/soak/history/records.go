package history

import (
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

func versionsAreNotReused(calls []Event) error {
	byVersion := map[int64]Event{}
	for _, call := range calls {
		if call.Version == 0 {
			continue
		}
		earlier, seen := byVersion[call.Version]
		if seen && earlier.Value != call.Value {
			return violation("a version was used twice", earlier, call)
		}
		byVersion[call.Version] = call
	}
	return nil
}

// swapsAreLinearizable requires an order of the calls, each at one instant between its start and its end, that explains them all.
func swapsAreLinearizable(calls []Event) error {
	switch linearize(calls) {
	case porcupine.Ok:
		return nil
	case porcupine.Unknown:
		return fmt.Errorf("the %d calls on %s were too many to check", len(calls), calls[0].Name)
	}

	// The evidence is the last few calls before the point from which every longer history fails.
	const callsShown = 6
	end := len(calls)
	for end > 1 && linearize(calls[:end-1]) == porcupine.Illegal {
		end--
	}
	return violation("swaps are not linearizable", calls[max(end-callsShown, 0):end]...)
}

func linearize(calls []Event) porcupine.CheckResult {
	operations := make([]porcupine.Operation, len(calls))
	for i, call := range calls {
		// A swap of unknown outcome may apply at any later time. If it is put last of all, it is as if it never applied.
		returned := call.To
		if outcomeIsUnknown(call) {
			returned = math.MaxInt64
		}
		operations[i] = porcupine.Operation{Input: call, Call: call.From, Return: returned}
	}
	return porcupine.CheckOperationsTimeout(recordModel, operations, time.Minute)
}

func outcomeIsUnknown(call Event) bool { return call.To == 0 }

// recordModel is how one record behaves when calls come one at a time. Its state is the record's value.
var recordModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		return applyCall(state.(string), input.(Event))
	},
}

// applyCall reports whether a call's outcome is possible on a record with this value, and returns the value after the call.
func applyCall(value string, call Event) (possible bool, next string) {
	switch {
	case call.Kind == Get:
		return call.Value == value, value
	case call.Refused:
		return call.Expect != value, value
	case call.Expect == value:
		return true, call.Value
	default:
		// The swap would be refused here, which fits only if its caller never learnt the outcome.
		return outcomeIsUnknown(call), value
	}
}
