package saga

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sagas/progress"
)

const maxSteps = 100

var defaultDelays = retry.Doubling(time.Second, 2*time.Minute, 11)

// define checks what the user has given, and returns it in a form that treats the state as JSON.
func define[S any](name string, steps []Step[S], opts []Option) (sagas.Definition, error) {
	def := sagas.Definition{
		Name:    name,
		KeepFor: optin.DefaultKeepFor,
		Workers: queue.DefaultWorkers,
		CheckState: func(stateJSON []byte) error {
			_, err := decode[S](stateJSON)
			return err
		},
	}
	if err := cmp.Or(check.Name("saga's name", name), check.Options(opts, &def, Option.apply)); err != nil {
		return def, err
	}
	count := len(steps)
	for _, step := range steps {
		count += len(step.Parallel)
	}
	if count == 0 || count > maxSteps {
		return def, errs.Invalid("the saga %q has %d steps: it must have from 1 to %d, counting the children of groups", name, count, maxSteps)
	}

	for i, step := range steps {
		if err := addStep(&def, step, nil); err != nil {
			return def, fmt.Errorf("%w (step %d, %.60q, of the saga %q)", err, i+1, step.Name, name)
		}
		for _, child := range step.Parallel {
			if err := addStep(&def, child, &step); err != nil {
				return def, fmt.Errorf("%w (the child %.60q of step %d, %.60q, of the saga %q)", err, child.Name, i+1, step.Name, name)
			}
		}
	}
	return def, nil
}

// addStep adds a step, without its children. group is nil unless the step is a child.
func addStep[S any](def *sagas.Definition, step Step[S], group *Step[S]) error {
	if err := cmp.Or(step.Err, check.Name("name", step.Name), checkRole(step, group), checkFields(step)); err != nil {
		return err
	}
	if slices.ContainsFunc(def.Steps, func(earlier sagas.Step) bool { return earlier.Name == step.Name }) {
		return errs.Invalid("an earlier step has that Name")
	}
	def.Steps = append(def.Steps, defineStep(step, group))
	return nil
}

// checkRole has the rules that depend on whether a step is a group, a group's child or neither.
func checkRole[S any](step Step[S], group *Step[S]) error {
	isGroup := len(step.Parallel) > 0
	switch {
	case group != nil && step.Parallel != nil:
		return errs.Invalid("a group's child cannot have Parallel")
	case group != nil && step.Pivot:
		return errs.Invalid("a group's child cannot be a Pivot")
	case step.Parallel != nil && !isGroup:
		return errs.Invalid("its Parallel has no children")
	case !isGroup && step.Do == nil:
		return errs.Invalid("it has no Do")
	case !isGroup:
		return nil
	case step.Pivot:
		return errs.Invalid("a Pivot cannot have Parallel")
	case step.Do != nil || step.Undo != nil || step.Confirm != nil:
		return errs.Invalid("a step with Parallel has no Do, Undo or Confirm: give those to its children")
	case step.Local:
		return errs.Invalid("a step with Parallel cannot be Local: set that on its children")
	case step.ForEach != nil:
		return errs.Invalid("a step with Parallel cannot have ForEach: give that to its children")
	default:
		return nil
	}
}

func checkFields[S any](step Step[S]) error {
	switch {
	case step.Pivot && step.Undo != nil:
		return errs.Invalid("a Pivot cannot be undone, but it has an Undo")
	case step.Pivot && step.Optional:
		return errs.Invalid("a Pivot cannot be Optional")
	case step.Pivot && step.ForEach != nil:
		return errs.Invalid("a Pivot cannot have ForEach")
	case step.Await && step.ForEach != nil:
		return errs.Invalid("a step with ForEach cannot have Await")
	case step.AwaitTimeout != 0 && !step.Await:
		return errs.Invalid("it has an AwaitTimeout, but no Await")
	case step.Timeout < 0 || step.AwaitTimeout < 0 || step.AwaitTimeout > retry.LongestDelay:
		return errs.Invalid("its Timeout and its AwaitTimeout must be from 0 to 100 years")
	case step.Width < 0:
		return errs.Invalid("its Width is %d: it must not be negative", step.Width)
	case step.Width != 0 && step.ForEach == nil && step.Parallel == nil:
		return errs.Invalid("it has a Width, but no ForEach or Parallel")
	}
	return retry.CheckDelays(step.Backoff)
}

func defineStep[S any](step Step[S], group *Step[S]) sagas.Step {
	if group != nil {
		step.Timeout = cmp.Or(step.Timeout, group.Timeout)
		if step.Backoff == nil {
			step.Backoff = group.Backoff
		}
	}
	stored := progress.Step{
		Name:    step.Name,
		Local:   step.Local,
		Pivot:   step.Pivot,
		Await:   step.Await,
		Undo:    step.Undo != nil,
		Confirm: step.Confirm != nil,

		If:        step.If != nil,
		NotBefore: step.NotBefore != nil,
		ForEach:   step.ForEach != nil,
		Optional:  step.Optional,
		Children:  len(step.Parallel),
		Child:     group != nil,
	}
	if step.Await {
		stored.AwaitTimeout = cmp.Or(step.AwaitTimeout, progress.NoAwaitTimeout)
	}
	delays := slices.Clone(step.Backoff)
	if delays == nil {
		delays = defaultDelays
	}
	return sagas.Step{
		Step:   stored,
		Origin: step.origin,
		Functions: map[progress.Action]sagas.Function{
			progress.Do:      onJSON(step.Do),
			progress.Undo:    onJSON(step.Undo),
			progress.Confirm: onJSON(step.Confirm),
		},
		Decide:  step.decide,
		Width:   step.Width,
		Timeout: step.Timeout,
		Retry:   retry.Policy{Delays: delays},
	}
}
