package saga

import (
	"cmp"
	"slices"
	"time"
)

// noAwaitTimeout is stored for a wait that has no bound.
const noAwaitTimeout time.Duration = -1

// storedAwaitTimeout returns the step's timeout as spec.AwaitTimeout has it.
func (s step) storedAwaitTimeout() time.Duration {
	if !s.await {
		return 0
	}
	return cmp.Or(s.awaitTimeout, noAwaitTimeout)
}

// awaitTimeout returns the timeout of this process's step, or the saga's own if a deploy has removed the step's Await.
func (k *kind) awaitTimeout(s spec) time.Duration {
	return cmp.Or(k.steps[s.Name].storedAwaitTimeout(), s.AwaitTimeout)
}

// withAwaitTimeouts returns a saga's steps with the timeouts that now apply to them, as far as those can be found out.
func (k *kind) withAwaitTimeouts(r record) []spec {
	steps := r.progress.Steps
	for i, s := range r.progress.Steps {
		if !s.Await {
			continue
		}
		timeout := k.awaitTimeout(s)
		if timeout == 0 && i == r.progress.At {
			timeout = r.impliedAwaitTimeout()
		}
		if timeout != s.AwaitTimeout {
			steps = slices.Clone(steps) // other sagas may share them
			steps[i].AwaitTimeout = timeout
		}
	}
	return steps
}

// impliedAwaitTimeout works out the timeout of a wait that an earlier release began, from the time at which the row fell due.
// It returns 0 if anything may have moved that time since: a crash, an obstacle, or mail other than the signals of earlier steps.
func (r record) impliedAwaitTimeout() time.Duration {
	p := r.progress
	if !p.awaiting() || p.Since == 0 || r.due <= p.Since {
		return 0
	}
	var earlierSignals int64
	for _, s := range p.Steps[:p.At] {
		if s.Await {
			earlierSignals++
		}
	}
	if r.crashes > 0 || r.blocked != 0 || r.mail > earlierSignals {
		return 0
	}
	return r.due.Sub(p.Since)
}
