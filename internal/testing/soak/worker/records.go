//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// useRecord reads a record, or else deletes or replaces it on the condition that it is as the agent last saw it.
func (a *agent) useRecord(ctx context.Context) error {
	// The key changes every second, which keeps each history short enough to check.
	key := fmt.Sprint("key", epoch(time.Second))
	var expected dblock.Record
	if a.lastKey == key {
		expected = a.lastRecord
	}
	a.lastKey = ""

	call := history.Event{
		Kind:   history.Swap,
		Name:   key,
		ID:     a.newID(),
		Expect: string(expected.Value),
		From:   now(),
	}

	// A write is reported before it is sent, since it may apply even if the worker is then killed.
	var result dblock.Record
	var err error
	decile := a.random.IntN(10)
	switch {
	case decile < 4:
		result, err = a.store.Get(ctx, key)
		if errors.Is(err, dblock.ErrNotFound) {
			err = nil
		}
		call.Kind = history.Get
		call.Value = string(result.Value)
	case decile < 5 && expected.Version != 0:
		a.report(call)
		err = a.store.CompareAndDelete(ctx, key, expected.Version)
	default:
		call.Value = call.ID
		a.report(call)
		result, err = a.store.CompareAndSwap(ctx, key, expected.Version, []byte(call.Value))
	}

	a.reportOutcome(call, result, err)
	return err
}

// reportOutcome reports how a call on a record has ended.
func (a *agent) reportOutcome(call history.Event, result dblock.Record, err error) {
	call.To = now()
	call.Version = result.Version
	call.Refused = errors.Is(err, dblock.ErrConflict)

	switch {
	case err == nil || call.Refused:
		a.lastKey = call.Name
		a.lastRecord = result
		a.report(call)
	case errors.Is(err, dblock.ErrUnknownOutcome):
		// The first report stands, which has no outcome.
	default:
		// Any other error promises that nothing was written.
		a.report(history.Event{Kind: history.Retracted, ID: call.ID})
	}
}
