package sagas

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A saga may have been started before a deploy, or after one. This file fits the steps that it started with to this process's code.

// sagaCode is the [progress.Code] for one saga.
type sagaCode struct {
	*Runner
	// stored are the steps that the saga started with.
	stored    []progress.Step
	stateJSON []byte
}

func (c sagaCode) Decide(step progress.Step) progress.Decision {
	var decision progress.Decision
	err := c.catchPanic(step.Name, func() (err error) {
		decision, err = c.steps[step.Name].Decide(step, c.stateJSON)
		return err
	})
	if err != nil {
		return progress.Decision{Failure: optin.ErrorText(err)}
	}
	return decision
}

func (c sagaCode) AwaitTimeout(step progress.Step) time.Duration { return c.awaitTimeout(step) }

func (c sagaCode) Retry(step progress.Step) retry.Policy { return c.steps[step.Name].Retry }

// Width is 1 for a group if a deploy has taken a child out of it, since that child's code may now change the state directly.
func (c sagaCode) Width(step progress.Step) int {
	if step.IsGroup() {
		first := slices.Index(c.stored, step) + 1
		for _, child := range c.stored[first : first+step.Children] {
			if code, known := c.steps[child.Name]; known && !code.SharesState() {
				return 1
			}
		}
	}
	return cmp.Or(c.steps[step.Name].Width, DefaultWidth)
}

// obstacleTo says why this process cannot drive a saga, if it cannot.
func (r *Runner) obstacleTo(saga sagastore.Record) (err error) {
	if saga.Damage != nil {
		return saga.Damage
	}
	for index, stored := range saga.Progress.Steps {
		if err := r.checkStep(stored, saga.Progress.Stage(index).State); err != nil {
			return err
		}
	}

	defer func() {
		if recover() != nil { // the state's type may have an UnmarshalJSON of its own
			err = errors.New("decoding the saga's stored state panicked")
		}
	}()
	return r.def.CheckState(saga.StateJSON)
}

// checkStep says what this process lacks of the code that a step still needs.
func (r *Runner) checkStep(stored progress.Step, state progress.StageState) error {
	code, known := r.steps[stored.Name]
	lacksDecision := (stored.If && !code.If) || (stored.NotBefore && !code.NotBefore)
	switch {
	case state == progress.PassedOver:
		return nil
	case state == progress.Undecided && lacksDecision:
		return fmt.Errorf("a process does not have the If or the NotBefore of the step %q", stored.Name)
	case stored.IsGroup():
		return nil
	case !known || code.IsGroup():
		return fmt.Errorf("a process does not have the step %q", stored.Name)
	case stored.Undo && !code.Undo, stored.Confirm && !code.Confirm:
		return fmt.Errorf("a process does not have the Undo or the Confirm of the step %q", stored.Name)
	case code.Origin.generated && code.Confirm && !stored.Confirm:
		// The saga would never delete the new Do's record, and the new Undo would find no record of the old Do.
		return fmt.Errorf("a process has replaced the step %q with one of package undo or sagahttp", stored.Name)
	case stored.Local != code.Local:
		return fmt.Errorf("a process has changed whether the step %q is Local", stored.Name)
	case stored.ForEach != code.ForEach:
		return fmt.Errorf("a process has changed whether the step %q has ForEach", stored.Name)
	default:
		return nil
	}
}
