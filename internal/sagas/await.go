package sagas

import (
	"cmp"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// awaitTimeout returns the timeout of this process's step, or the saga's own if a deploy has removed the step's Await.
func (r *Runner) awaitTimeout(stored progress.Step) time.Duration {
	return cmp.Or(r.steps[stored.Name].AwaitTimeout, stored.AwaitTimeout)
}

// withAwaitTimeouts returns a saga's steps with the timeouts that now apply to them, as far as those can be found out.
func (r *Runner) withAwaitTimeouts(saga sagastore.Record) []progress.Step {
	steps := saga.Progress.Steps
	for i, stored := range saga.Progress.Steps {
		if !stored.Await {
			continue
		}
		timeout := r.awaitTimeout(stored)
		if timeout == 0 && i == saga.Progress.At {
			timeout = impliedAwaitTimeout(saga)
		}
		if timeout != stored.AwaitTimeout {
			steps = slices.Clone(steps) // other sagas may share them
			steps[i].AwaitTimeout = timeout
		}
	}
	return steps
}

// impliedAwaitTimeout works out the timeout of a wait that an earlier release began, from the time at which the row fell due. It
// returns 0 if anything may have moved that time since: a crash, an obstacle, or an amendment other than the signals of earlier steps.
func impliedAwaitTimeout(saga sagastore.Record) time.Duration {
	p := saga.Progress
	if !p.Awaiting() {
		return 0
	}
	since := p.Stage(p.At).WaitingSince
	if since == 0 || saga.Due <= since {
		return 0
	}
	var earlierSignals int64
	for _, step := range p.Steps[:p.At] {
		if step.Await {
			earlierSignals++
		}
	}
	if saga.Crashes > 0 || saga.Blocked != 0 || saga.Amendments > earlierSignals {
		return 0
	}
	return saga.Due.Sub(since)
}
