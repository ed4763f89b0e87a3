package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/roundtrip"
)

const maxSteps = 100

// A kind is a saga's definition with its state as JSON, and what this process needs to drive it.
type kind struct {
	*books
	name  string
	queue int64
	specs []spec
	steps map[string]step
	// decodes says why a stored state cannot be given to a step, if it cannot.
	decodes func([]byte) error

	deadline, keepFor, ttl time.Duration
	workers                int

	// Calls of Run share a lock, and driving has the refs of their sagas.
	shared  optin.SharedLeases
	driving sync.Map
	// working counts the calls of Work.
	working   atomic.Int64
	abandoned abandoned
	levels    stepLevels
}

// A function returns the state that is to be stored, and the first value that storing it loses.
type function func(context.Context, Call[[]byte]) ([]byte, *roundtrip.Loss, error)

// A step is the code for a spec.
type step struct {
	local, await          bool
	functions             map[Action]function
	awaitTimeout, timeout time.Duration
	pauses                []time.Duration
}

func define[S any](k *kind, steps []Step[S]) error {
	if len(steps) == 0 || len(steps) > maxSteps {
		return errs.Invalid("the saga %q has %d steps: it must have from 1 to %d", k.name, len(steps), maxSteps)
	}
	k.steps = map[string]step{}
	for i, s := range steps {
		_, repeated := k.steps[s.Name]
		err := cmp.Or(check.Name("name", s.Name), work.CheckPauses(s.Backoff))
		switch {
		case repeated:
			err = errs.Invalid("an earlier step has that name")
		case s.Do == nil:
			err = errs.Invalid("it has no Do")
		case s.Pivot && s.Undo != nil:
			err = errs.Invalid("a Pivot cannot be undone, but it has an Undo")
		case s.AwaitTimeout != 0 && !s.Await:
			err = errs.Invalid("it has an AwaitTimeout, but no Await")
		case s.Timeout < 0 || s.AwaitTimeout < 0 || s.AwaitTimeout > work.LongestDelay:
			err = errs.Invalid("its Timeout and its AwaitTimeout must be from 0 to 100 years")
		}
		if err != nil {
			return fmt.Errorf("%w (step %d, %.60q, of the saga %q)", err, i+1, s.Name, k.name)
		}
		pauses := slices.Clone(s.Backoff)
		if pauses == nil {
			pauses = work.Doubling(time.Second, 2*time.Minute, 11)
		}
		code := step{
			local:        s.Local,
			await:        s.Await,
			functions:    map[Action]function{Do: erase(s.Do), Undo: erase(s.Undo), Confirm: erase(s.Confirm)},
			awaitTimeout: s.AwaitTimeout,
			timeout:      s.Timeout,
			pauses:       pauses,
		}
		k.steps[s.Name] = code
		k.specs = append(k.specs, spec{
			Name: s.Name, Local: s.Local, Pivot: s.Pivot, Await: s.Await, Undo: s.Undo != nil, Confirm: s.Confirm != nil,
			AwaitTimeout: code.storedAwaitTimeout(),
		})
	}
	return nil
}

// lacks says why this process cannot drive a saga, if it cannot.
func (k *kind) lacks(r record) (err error) {
	for _, s := range r.progress.Steps {
		switch code, known := k.steps[s.Name]; {
		case !known:
			return fmt.Errorf("a process does not have the step %q", s.Name)
		case s.Undo && code.functions[Undo] == nil, s.Confirm && code.functions[Confirm] == nil:
			return fmt.Errorf("a process does not have the Undo or the Confirm of the step %q", s.Name)
		case s.Local != code.local:
			return fmt.Errorf("a process has changed whether the step %q is Local", s.Name)
		}
	}
	defer func() {
		if recover() != nil {
			err = errors.New("decoding the saga's stored state panicked")
		}
	}()
	return k.decodes(r.state)
}

// An Option shapes [Open].
type Option interface{ apply(*kind) error }

type option func(*kind) error

func (o option) apply(k *kind) error { return o(k) }

// Deadline rolls back a saga that is not done d after its start, if it still can, and
// ends the context of a Do that is under way then. A saga keeps the deadline that it started with. By default there is none.
func Deadline(d time.Duration) Option {
	return option(func(k *kind) error {
		k.deadline = min(d, work.LongestDelay)
		return check.Positive("Deadline", d)
	})
}

// KeepFor sets how long a saga is remembered after it ends. The default is 30 days.
func KeepFor(d time.Duration) Option {
	return option(func(k *kind) error {
		k.keepFor = min(d, work.LongestDelay)
		return check.Positive("KeepFor", d)
	})
}

// Workers sets the most sagas that one call of [Saga.Work] drives at once, up to 10,000. The default is 10. It does not limit [Saga.Run].
func Workers(n int) Option {
	return option(func(k *kind) error {
		k.workers = n
		return work.CheckCount("Workers", n)
	})
}

// TTL sets how long the sagas of a process that has died stay held, as [dblock.TTL]
// does for a lock. It does not limit how long a step may take,
// except that on SQLite a Local step keeps the lock from being renewed. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(k *kind) error {
		k.ttl = d
		return check.TTL(d)
	})
}
