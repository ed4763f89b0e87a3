package saga

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/sagas"
)

// A Step is one part of a saga whose state is an S.
//
// A step with ForEach or Parallel has branches, which run side by side. Each branch has its own [Call.Key], attempts
// and retry delays. When one fails for good, the others have their contexts ended, and all that may have had an effect are undone.
type Step[S any] struct {
	Name string
	// Do is required, except in a group. Undo is its compensation, and must cope with a Do that never happened.
	// Confirm is called once every Do has succeeded.
	Do, Undo, Confirm func(context.Context, *Call[S]) error
	// Local means that the step's functions write only through Call.Tx.
	// So each has its effect exactly once, and the step is undone only if its Do has committed. Local branches run one at a time.
	Local bool
	// Pivot means that the step cannot be undone. From its first call the saga goes only forward,
	// unless the step is refused. Its participant must make a refusal final.
	Pivot bool
	// Await has Do start only when a signal for this step has come.
	Await bool
	// AwaitTimeout bounds that wait, after which the step has failed. 0 is no bound.
	AwaitTimeout time.Duration
	// Timeout ends the context of one call. 0 is no bound, but a call that takes over 15 minutes then shows as stuck.
	Timeout time.Duration
	// Backoff lists the delays between attempts. If it is nil,
	// they double from a second to two minutes, and add up to about ten minutes.
	Backoff []time.Duration

	// If, NotBefore and ForEach are asked in that order when the saga reaches the step. Their answers are stored, and are then
	// final. They must be quick, and only read the state. A panic in one counts as an error of a Do that has had no effect.
	//
	// If skips the step when it returns false. A skipped step is never undone or confirmed.
	If func(*S) bool
	// NotBefore has the step sleep until that time, by the database's clock. The wait for a signal starts after the sleep.
	NotBefore func(*S) time.Time
	// ForEach gives the step a branch for each of up to 1,000 different items, of up to 512 bytes. An empty list skips the step.
	ForEach func(*S) []string

	// Parallel makes the step a group, whose branches are these children. A child may have any field but Parallel and Pivot.
	// A group has no functions of its own and no ForEach. Its Timeout and Backoff are the defaults for its children.
	Parallel []Step[S]
	// Width is the most items, or children, that have a call under way at once. The default is 10.
	Width int
	// Optional has the saga go on if the step is refused, runs out of attempts or gets no signal in time, even after a pivot.
	// The step alone is then undone, and is never confirmed. Under ForEach this applies to each item, and in a group to the whole group.
	Optional bool

	// Err is for a helper that could not build the step. [Open] returns it.
	Err error

	origin
}

// origin lets Step embed the type without exporting its name.
type origin = sagas.Origin

// A Call is one attempt at a step's Do, Undo or Confirm.
type Call[S any] struct {
	// ID is the saga's.
	ID string
	// Saga is opaque. It is up to 32 ASCII bytes, and is unique to this start of the saga.
	Saga string
	// Key is for the participant's barrier. It is up to 64 ASCII bytes, is unique to
	// this step or branch of this start of the saga, and is the same in Do, Undo and Confirm.
	Key string
	// Item is the branch's item, under ForEach.
	Item string
	// Attempt counts from 1. A call that a stop of its process cuts short is made again with the same number.
	Attempt int
	// MustFinish is set if a refusal of this call would only be retried: for an Undo, a Confirm, and a Do after a pivot unless it is optional.
	MustFinish bool
	// State is decoded afresh for each attempt. If the function returns nil it is stored, as up to 1 MiB of JSON.
	// Stored fields that S lacks are kept. A value that JSON loses, as in an unexported field, is logged as a warning.
	//
	// A branch only reads State, and changes it through [Call.Update]. One that changes State directly fails for good.
	State *S
	// Tx is set under Local, and commits together with the saga's progress.
	// A function that commits it leaves the saga stuck, and is not called again.
	Tx *sql.Tx
	// Signal is the payload of the signal that an Await step has had, or else that of the step's group.
	Signal []byte

	// updates is nil outside a branch.
	updates *updates[S]
}

// Update changes the saga's state. In a branch, fn is applied once the call has returned nil. It gets the latest state, has
// that to itself, and its changes are stored together with the call's success. So branches can append to one list, or add to one sum.
// fn may run more than once, each time on a state that it has not changed yet, so it must do nothing else.
//
// Outside a branch, Update applies fn to State at once.
func (c *Call[S]) Update(fn func(*S)) {
	if c.updates == nil {
		fn(c.State)
		return
	}
	c.updates.mu.Lock()
	defer c.updates.mu.Unlock()
	c.updates.functions = append(c.updates.functions, fn)
}

// updates are the functions that one call of a branch has passed to Update, perhaps from several goroutines.
type updates[S any] struct {
	mu        sync.Mutex
	functions []func(*S)
}

func (u *updates[S]) list() []func(*S) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.functions)
}

// Refuse marks a Do's error as a definite no, such as a declined card. The step fails at once, and is undone only if the
// outcome of an earlier attempt is unknown. Under [Call.MustFinish], a refusal counts as any other error.
// The result matches err, and is a refusal even if that is nil.
func Refuse(err error) error {
	return sagas.Refuse(cmp.Or(err, errors.New("refused")))
}
