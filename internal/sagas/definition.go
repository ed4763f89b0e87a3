package sagas

import (
	"context"
	"database/sql"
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
	Name string
	// Steps has each group followed by its children.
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
	Origin Origin
	// Functions has nil for a function that the step lacks.
	Functions map[progress.Action]Function
	// Decide asks those of the step's If, NotBefore and ForEach that the saga has started with.
	Decide  func(stored progress.Step, stateJSON []byte) (progress.Decision, error)
	Width   int
	Timeout time.Duration
	Retry   retry.Policy
}

// DefaultWidth is the most branches of a step that run at once, unless the user says otherwise.
const DefaultWidth = 10

// A Function is a Do, an Undo or a Confirm. Its Change is nil if it leaves the state alone.
type Function func(context.Context, Call) (Change, error)

// A Change is what a call does to the latest state. It returns the state that is to be stored, and the first value that storing it loses.
// It may be applied more than once.
type Change func(latestJSON []byte) (stateJSON []byte, loss *roundtrip.Loss, err error)

// A Call is one attempt at a Function. Package saga explains the fields.
type Call struct {
	ID         string
	Saga       string
	Key        string
	Item       string
	Attempt    int
	MustFinish bool
	// SharesState is set if other calls may run meanwhile, so that this one may change the state only through Update.
	SharesState bool
	StateJSON   []byte
	Tx          *sql.Tx
	Signal      []byte
	// SpareStates is where the branches of one saga may leave decoded states for each other.
	SpareStates *sync.Pool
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
