//go:build !release

package main

import (
	"context"

	"github.com/dblock/dblock/saga"
)

// tourSteps have the names and the flags that the release knows them by, and fields that it does not know.
func (n *node) tourSteps() []saga.Step[order] {
	note := func(name string) stepFunc {
		return func(_ context.Context, call *saga.Call[order]) error {
			call.Update(func(state *order) { state.Steps = append(state.Steps, name+call.Item) })
			return nil
		}
	}
	return []saga.Step[order]{
		{Name: "rooms", ForEach: func(*order) []string { return []string{"1", "2"} }, Width: 1, Do: note("book"), Undo: note("free")},
		{Name: "pay", Await: true, Do: note("pay")},
	}
}
