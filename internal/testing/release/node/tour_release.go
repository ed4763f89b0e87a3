//go:build release

package main

import (
	"context"

	"github.com/dblock/dblock/saga"
)

// tourSteps are what a tour was before it became a workflow. They leave a trace if they are ever called.
func (n *node) tourSteps() []saga.Step[order] {
	trace := func(_ context.Context, call *saga.Call[order]) error {
		call.State.Steps = append(call.State.Steps, "driven by the release")
		return nil
	}
	return []saga.Step[order]{{Name: "rooms", Do: trace, Undo: trace}, {Name: "pay", Await: true, Do: trace}}
}
