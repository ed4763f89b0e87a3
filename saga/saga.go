// Package saga has several services finish a piece of work, or undoes it, whoever crashes. It needs no coordinator.
//
// A saga is a list of steps and a state, which is stored after each. It ends in one of two ways: every Do and
// then every Confirm has succeeded, or every step that may have had an effect has been undone, last first.
// No saga has both a Confirm and an Undo called. With Confirm, this is Try-Confirm-Cancel.
//
// An error is an unknown outcome. The call is tried again, and when the retries run out, or the error is
// [dblock.Permanent], the saga rolls back, this step included. [Refuse] is a definite no.
//
// A call may come twice, late, or after its own Undo or refusal, so each participant needs package barrier,
// or something like it, and must make a refusal final.
//
// What must finish is never given up: an Undo, a Confirm, a pivot whose outcome is unknown, and the steps
// after a pivot. Past its retries such a call is reported as stuck, and goes on at the last delay. See [Inspect].
//
// Nothing is replayed. Steps are ordinary Go, found by name, so a deploy may change their code.
package saga

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas"
)

// A Step is one part of a saga whose state is an S.
type Step[S any] struct {
	Name string
	// Do is required. Undo is its compensation, and must cope with a Do that never happened.
	// Confirm is called once every Do has succeeded.
	Do, Undo, Confirm func(context.Context, *Call[S]) error
	// Local means that the step's functions write only through Call.Tx.
	// So each has its effect exactly once, and the step is undone only if its Do has committed.
	Local bool
	// Pivot means that the step cannot be undone. From its first call the saga goes only forward,
	// unless the step is refused. Its participant must make a refusal final.
	Pivot bool
	// Await has Do start only when a signal for this step has come.
	Await bool
	// AwaitTimeout bounds that wait, after which the saga rolls back. 0 is no bound.
	AwaitTimeout time.Duration
	// Timeout ends the context of one call. 0 is no bound, but a call that takes over 15 minutes then shows as stuck.
	Timeout time.Duration
	// Backoff lists the delays between attempts. If it is nil,
	// they double from a second to two minutes, and add up to about ten minutes.
	Backoff []time.Duration
}

// A Call is one attempt at a step's Do, Undo or Confirm.
type Call[S any] struct {
	// ID is the saga's.
	ID string
	// Key is for the participant's barrier. It is up to 64 ASCII bytes, is unique to
	// this step of this start of the saga, and is the same in Do, Undo and Confirm.
	Key string
	// Attempt counts from 1. A call that a stop of its process cuts short is made again with the same number.
	Attempt int
	// State is decoded afresh for each attempt. If the function returns nil it is stored, as up to 1 MiB of JSON.
	// Stored fields that S lacks are kept. A value that JSON loses, as in an unexported field, is logged as a warning.
	State *S
	// Tx is set under Local, and commits together with the saga's progress.
	// A function that commits it leaves the saga stuck, and is not called again.
	Tx *sql.Tx
	// Signal is the payload of the signal that an Await step has had.
	Signal []byte
}

// Refuse marks a Do's error as a definite no, such as a declined card. The saga rolls back at once, and this step
// is undone only if the outcome of an earlier attempt is unknown. Once the saga can only go forward,
// a refusal counts as any other error. The result matches err, and is a refusal even if that is nil.
func Refuse(err error) error {
	return sagas.Refuse(cmp.Or(err, errors.New("refused")))
}

// ErrAborted means that a saga has been rolled back, and every Undo has finished. The error has the text of the cause.
var ErrAborted = sagas.ErrAborted

// ErrSignalDiffers means that a step has had its signal already, with another payload.
// The first payload stands, and the saga goes on with it.
var ErrSignalDiffers = sagas.ErrSignalDiffers

// A Saga is the definition of one kind of saga, on one store. It is safe for concurrent use, and ends with the store.
type Saga[S any] struct {
	name   string
	runner *sagas.Runner
}

// Open defines a saga of up to 100 steps. It creates or upgrades the tables if they need it, and under [dblock.WithoutMigrations]
// gives [dblock.ErrSchema] instead. A definition that makes no sense is [dblock.ErrInvalid], and the error names the step.
//
// A saga keeps the names and flags of the steps that it started with.
// A process that lacks one of them leaves it to others, and shows it as stuck.
func Open[S any](ctx context.Context, store *dblock.Store, name string, steps []Step[S], opts ...Option) (*Saga[S], error) {
	def, err := define(name, steps, opts)
	if err != nil {
		return nil, err
	}
	client, err := sagas.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	return &Saga[S]{name: name, runner: client.NewRunner(def)}, nil
}

func (s *Saga[S]) newRequest(id string, state S) (*sagas.StartRequest, error) {
	if err := s.runner.Check(s.name, id); err != nil {
		return nil, err
	}
	first, err := encodeFirst(state)
	if err != nil {
		return nil, err
	}
	return s.runner.NewRequest(id, first), nil
}

// Run starts a saga, drives it in this process, and waits for its end. It returns the last state that was stored, and nil or [ErrAborted].
//
// An id starts once, until [KeepFor] after its end. A repeat joins the first, and gives [dblock.ErrConflict] if its first
// state is different. A field that a deploy has added makes no difference while it is zero. An id is 1 to 512 bytes of UTF-8 without NUL.
//
// A state that JSON would change gives [dblock.ErrInvalid], which names the field. Tag a field json:"-" if it need not be stored.
//
// ctx bounds only the wait: if it ends, this process still finishes the saga, unless the store is closed first.
// After any other error the saga may have started, and stays for any [Saga.Work], or for a repeat.
func (s *Saga[S]) Run(ctx context.Context, id string, state S) (S, error) {
	request, err := s.newRequest(id, state)
	if err != nil {
		var none S
		return none, err
	}
	return finalState[S](s.runner.Run(ctx, request))
}

// Start adds a saga to tx, which is on the store's database. If that commits, any [Saga.Work] drives it.
// A repeat is as for [Saga.Run]. On any error it rolls tx back.
func (s *Saga[S]) Start(ctx context.Context, tx dblock.Tx, id string, state S) error {
	return optin.RollbackOnError(tx, func() error {
		request, err := s.newRequest(id, state)
		if err == nil {
			err = s.runner.StartIn(ctx, tx, request)
		}
		return errs.Wrap(err, "starting the saga")
	})
}

// Work drives whatever is due among the sagas of this name, whoever started it. Any number of processes may call it.
// A step's context ends with ctx, and before any other process can be given the saga.
// [dblock.Store.Shutdown] lets a call finish, and starts no other.
//
// Work blocks, and sits out outages. Once every call has returned, it returns the context's
// error, [dblock.ErrClosed] at shutdown, or the error for a missing table or grant.
func (s *Saga[S]) Work(ctx context.Context) error {
	return s.runner.Work(ctx)
}

// Wait is [Saga.Run] for a saga that has been started, and drives nothing. It gives [dblock.ErrNotFound] if there is none.
func (s *Saga[S]) Wait(ctx context.Context, id string) (S, error) {
	if err := s.runner.Check(s.name, id); err != nil {
		var none S
		return none, err
	}
	return finalState[S](s.runner.Wait(ctx, id))
}

// Signal lets an Await step start, with a payload of up to 1 MiB. One that comes early is kept, and an exact repeat is ignored. It gives
// [ErrSignalDiffers] if the step has had another payload, [dblock.ErrNotFound] for an unknown saga, [dblock.ErrInvalid] for a step that awaits
// nothing, and [dblock.ErrConflict] if the saga has begun to roll back without it.
func (s *Saga[S]) Signal(ctx context.Context, id, step string, payload []byte) error {
	return s.runner.Signal(ctx, s.name, id, step, payload)
}

// Abort has a saga roll back. It ends the context of a Do that is under way, in whichever process, within about a second.
// The rollback starts once that call has returned, and Abort does not wait for that. On SQLite, Abort itself waits for a Local step.
//
// It gives [dblock.ErrConflict] once a pivot or a Confirm may have been called, or the saga is done,
// [dblock.ErrHeld] if the saga is stuck in an Undo that has not returned, and [dblock.ErrNotFound] for an unknown one.
func (s *Saga[S]) Abort(ctx context.Context, id string) error {
	return s.runner.Abort(ctx, s.name, id)
}
