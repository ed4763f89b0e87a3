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
	if len(steps) == 0 || len(steps) > maxSteps {
		return def, errs.Invalid("the saga %q has %d steps: it must have from 1 to %d", name, len(steps), maxSteps)
	}
	for i, step := range steps {
		if err := checkStep(step, steps[:i]); err != nil {
			return def, fmt.Errorf("%w (step %d, %.60q, of the saga %q)", err, i+1, step.Name, name)
		}
		def.Steps = append(def.Steps, defineStep(step))
	}
	return def, nil
}

func checkStep[S any](step Step[S], earlier []Step[S]) error {
	switch {
	case slices.ContainsFunc(earlier, func(other Step[S]) bool { return other.Name == step.Name }):
		return errs.Invalid("an earlier step has that name")
	case step.Do == nil:
		return errs.Invalid("it has no Do")
	case step.Pivot && step.Undo != nil:
		return errs.Invalid("a Pivot cannot be undone, but it has an Undo")
	case step.AwaitTimeout != 0 && !step.Await:
		return errs.Invalid("it has an AwaitTimeout, but no Await")
	case step.Timeout < 0 || step.AwaitTimeout < 0 || step.AwaitTimeout > retry.LongestDelay:
		return errs.Invalid("its Timeout and its AwaitTimeout must be from 0 to 100 years")
	}
	return cmp.Or(check.Name("name", step.Name), retry.CheckDelays(step.Backoff))
}

func defineStep[S any](step Step[S]) sagas.Step {
	stored := progress.Step{
		Name:    step.Name,
		Local:   step.Local,
		Pivot:   step.Pivot,
		Await:   step.Await,
		Undo:    step.Undo != nil,
		Confirm: step.Confirm != nil,
	}
	if step.Await {
		stored.AwaitTimeout = cmp.Or(step.AwaitTimeout, progress.NoAwaitTimeout)
	}
	delays := slices.Clone(step.Backoff)
	if delays == nil {
		delays = defaultDelays
	}
	return sagas.Step{
		Step: stored,
		Functions: map[progress.Action]sagas.Function{
			progress.Do:      onJSON(step.Do),
			progress.Undo:    onJSON(step.Undo),
			progress.Confirm: onJSON(step.Confirm),
		},
		Timeout: step.Timeout,
		Retry:   retry.Policy{Delays: delays},
	}
}
