// Package saga has several services finish a piece of work, or undoes it, whoever crashes. It needs no coordinator.
//
// A saga is a list of steps and a state, which is stored after each. It ends in one of two ways: every Do and
// then every Confirm has succeeded, or every step that may have had an effect has been undone, last first.
// No step has both a Confirm and an Undo called. With Confirm, this is Try-Confirm-Cancel.
//
// Steps can also run side by side, once for each item of a list, under a condition, or not before a given time.
// A step that is optional is undone by itself if it fails, and the saga goes on. See [Step].
//
// An error is an unknown outcome. The call is tried again, and when the retries run out, or the error is
// [dblock.Permanent], the saga rolls back, this step included. [Refuse] is a definite no.
//
// A call may come twice, late, or after its own Undo or refusal, so each participant must recognize such calls,
// and must make a refusal final. Package saga/sagahttp does both for a service that is called over HTTP, and
// package barrier helps with any other. A Local step needs neither, and package undo writes such a step's Undo.
//
// What must finish is never given up: an Undo, a Confirm, a pivot whose outcome is unknown, and
// the steps after a pivot, unless they are optional. (A pivot is a step that cannot be undone.)
// Past its retries such a call is reported as stuck, and goes on at the last delay. See [Inspect].
//
// Nothing is replayed. Steps are ordinary Go, found by name, so a deploy may change their code.
package saga

import (
	"context"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// ErrAborted means that a saga has been rolled back, and every Undo has finished. The error has the text of the cause.
var ErrAborted = sagas.ErrAborted

// ErrSignalDiffers means that a step has had its signal already, with another payload.
// The first payload stands, and the saga goes on with it.
var ErrSignalDiffers = sagas.ErrSignalDiffers

// ErrSkipped means that a signal has come for a step which the saga has gone on without. The step's
// If was false, or the step is optional and has been given up. The saga is not rolling back.
var ErrSkipped = sagas.ErrSkipped

// A Saga is the definition of one kind of saga, on one store. It is safe for concurrent use, and ends with the store.
type Saga[S any] struct {
	name   string
	runner *sagas.Runner
}

// Open defines a saga of up to 100 steps, counting the children of groups. It creates or upgrades the tables if they
// need it, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
// A definition that cannot work is [dblock.ErrInvalid], and the error names the step and the field.
//
// A saga keeps the names and flags of the steps that it started with. A process that
// lacks one of those steps leaves the saga to other processes, and shows it as stuck.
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
	var last S
	request, err := s.newRequest(id, state)
	if err != nil {
		return last, err
	}
	err = s.runner.Traced(ctx, request, func(ctx context.Context) (err error) {
		last, err = finalState[S](s.runner.Run(ctx, request))
		return err
	})
	return last, err
}

// Start adds a saga to tx, which is on the store's database. If that commits, any [Saga.Work] drives it.
// A repeat is as for [Saga.Run]. On any error it rolls tx back.
func (s *Saga[S]) Start(ctx context.Context, tx dblock.Tx, id string, state S) error {
	return optin.RollbackOnError(tx, func() error {
		request, err := s.newRequest(id, state)
		if err == nil {
			err = s.runner.Traced(ctx, request, func(ctx context.Context) error { return s.runner.StartIn(ctx, tx, request) })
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

// Get returns a saga's last stored state and where it stands, at any time and without waiting. It gives [dblock.ErrNotFound] if there is none.
func (s *Saga[S]) Get(ctx context.Context, id string) (S, Info, error) {
	status, err := s.runner.Summary(ctx, s.name, id)
	if err != nil {
		var none S
		return none, Info{}, err
	}
	state, err := decode[S](status.Row.StateJSON)
	return *state, infoOf(status), err
}

// Signal lets an Await step start, with a payload of up to 1 MiB. One that comes early is kept, and an exact repeat is ignored.
// If the saga's [Saga.Start] has yet to commit, Signal waits for that transaction.
//
// It gives [ErrSignalDiffers] if the step has had another payload, [dblock.ErrConflict] if the saga has begun to roll back
// without the signal, [ErrSkipped] if the saga has gone on without the step, and [dblock.ErrNotFound] for an unknown saga.
// It gives [dblock.ErrInvalid] for a step that awaits nothing, and when it is called from a Local step of the same saga.
func (s *Saga[S]) Signal(ctx context.Context, id, step string, payload []byte) error {
	return s.runner.Signal(ctx, sagastore.Signal{Name: s.name, ID: id, Step: step, Payload: payload})
}

// SignalTx is [Saga.Signal] in tx, which is on the store's database. The signal counts if tx commits,
// and the saga can store no progress until tx has ended. On any error it rolls tx back.
func (s *Saga[S]) SignalTx(ctx context.Context, tx dblock.Tx, id, step string, payload []byte) error {
	return optin.RollbackOnError(tx, func() error {
		return s.runner.SignalIn(ctx, tx, sagastore.Signal{Name: s.name, ID: id, Step: step, Payload: payload})
	})
}

// Abort has a saga roll back. It ends the context of each Do that is under way, in whichever process, within about a second.
// The rollback starts once those calls have returned, and Abort does not wait for that. On SQLite, Abort itself waits for a Local step.
//
// It gives [dblock.ErrConflict] once a pivot or a Confirm may have been called, or the saga is done,
// [dblock.ErrHeld] if the saga is stuck in an Undo that has not returned, and [dblock.ErrNotFound] for an unknown one.
func (s *Saga[S]) Abort(ctx context.Context, id string) error {
	return s.runner.Abort(ctx, s.name, id)
}
