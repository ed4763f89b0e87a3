package sagas

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A Definition is this process's code and settings for the sagas of one name. It treats their state as JSON.
type Definition struct {
	Name  string
	Steps []Step
	// CheckState says why a stored state cannot be given to a step, if it cannot.
	CheckState func(stateJSON []byte) error

	Deadline time.Duration
	KeepFor  time.Duration
	TTL      time.Duration
	Workers  int
}

// A Step is the code of one step.
type Step struct {
	// Step is what a saga that starts now keeps of the step.
	progress.Step
	// Functions has nil for a function that the step lacks.
	Functions map[progress.Action]Function
	Timeout   time.Duration
	Retry     retry.Policy
}

// A Function is a Do, an Undo or a Confirm. It returns the state that is to be stored, and the first value that storing it loses.
type Function func(context.Context, Call) (stateJSON []byte, loss *roundtrip.Loss, err error)

// A Call is one attempt at a Function. Package saga explains the fields.
type Call struct {
	ID        string
	Key       string
	Attempt   int
	StateJSON []byte
	Tx        *sql.Tx
	Signal    []byte
}

// A Runner starts and drives the sagas of one definition. It is safe for concurrent use.
type Runner struct {
	*Client
	def     Definition
	queueID int64
	// steps are by name, and newSteps are what a new saga stores of them.
	steps    map[string]Step
	newSteps []progress.Step
	levels   stepLevels

	// leases are those under which Run claims sagas. claimed is the set of the keys of the sagas that have such a driver.
	leases  optin.SharedLeases
	claimed sync.Map
	// workers counts the calls of Work.
	workers    atomic.Int64
	background backgroundSagas
}

// NewRunner returns a runner for a definition that has been checked.
func (c *Client) NewRunner(def Definition) *Runner {
	r := &Runner{
		Client:  c,
		def:     def,
		queueID: sagastore.QueueID(def.Name),
		steps:   map[string]Step{},
		leases:  optin.SharedLeases{Leases: c.queues.Leases, TTL: def.TTL},
	}
	for _, step := range def.Steps {
		r.steps[step.Name] = step
		r.newSteps = append(r.newSteps, step.Step)
	}
	return r
}

func (r *Runner) refOf(id string) sagastore.Ref {
	return sagastore.RefOf(r.def.Name, id)
}

// codeOf returns this process's code for the current step.
func (r *Runner) codeOf(p progress.Progress) Step {
	return r.steps[p.Current().Name]
}

// obstacleTo says why this process cannot drive a saga, if it cannot. The saga may have been started before a deploy, or after one.
func (r *Runner) obstacleTo(saga sagastore.Record) (err error) {
	if saga.Damage != nil {
		return saga.Damage
	}
	for _, stored := range saga.Progress.Steps {
		code, known := r.steps[stored.Name]
		switch {
		case !known:
			return fmt.Errorf("a process does not have the step %q", stored.Name)
		case stored.Undo && !code.Undo, stored.Confirm && !code.Confirm:
			return fmt.Errorf("a process does not have the Undo or the Confirm of the step %q", stored.Name)
		case stored.Local != code.Local:
			return fmt.Errorf("a process has changed whether the step %q is Local", stored.Name)
		}
	}

	defer func() {
		if recover() != nil { // the state's type may have an UnmarshalJSON of its own
			err = errors.New("decoding the saga's stored state panicked")
		}
	}()
	return r.def.CheckState(saga.StateJSON)
}
