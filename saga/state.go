package saga

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file turns a user's state into the JSON that is stored, and back.

// errUnstorable refuses a state that could not be read back, since no step could then be called, not even to undo it.
func errUnstorable(err error) error {
	return errs.Invalid("the saga's state does not encode: %v", err)
}

func errUnreadable(err error) error {
	return fmt.Errorf("dblock: the saga's stored state does not decode: %w", err)
}

func encodeFirst[S any](state S) (sagas.FirstState, error) {
	encoded, loss, err := roundtrip.Encode(&state, check.MaxValue)
	if err != nil {
		return sagas.FirstState{}, errUnstorable(err)
	}
	fingerprint := roundtrip.Fingerprint(&state, encoded)
	return sagas.FirstState{
		JSON:        encoded,
		Fingerprint: fingerprint[:],
		Earlier:     roundtrip.EarlierEncodings(&state, encoded),
		Loss:        loss,
	}, nil
}

// decode returns a state even with an error.
func decode[S any](stateJSON []byte) (*S, error) {
	state, err := roundtrip.Unmarshal[S](stateJSON)
	if err != nil {
		return state, errUnreadable(err)
	}
	return state, nil
}

var errChangedDirectly = errors.New("a branch has changed Call.State directly, which other branches share: change it through Call.Update")

// onJSON returns fn as a function of a state in JSON.
func onJSON[S any](fn func(context.Context, *Call[S]) error) sagas.Function {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, stored sagas.Call) (sagas.Change, error) {
		call := &Call[S]{
			ID:         stored.ID,
			Saga:       stored.Saga,
			Key:        stored.Key,
			Item:       stored.Item,
			Attempt:    stored.Attempt,
			MustFinish: stored.MustFinish,
			Tx:         stored.Tx,
			Signal:     bytes.Clone(stored.Signal),
		}
		if stored.SharesState {
			return callBranch(ctx, fn, call, stored)
		}
		return callAlone(ctx, fn, call, stored.StateJSON)
	}
}

// callAlone makes a call that has the state to itself, so its change replaces the whole state.
func callAlone[S any](ctx context.Context, fn func(context.Context, *Call[S]) error, call *Call[S], stateJSON []byte) (sagas.Change, error) {
	changed, loss, err := editState(stateJSON, func(state *S) (*S, error) {
		call.State = state
		err := fn(ctx, call)
		// The step may have replaced the pointer, even with nil.
		return cmp.Or(call.State, state), err
	})
	if err != nil {
		return nil, err
	}
	return func([]byte) ([]byte, *roundtrip.Loss, error) { return changed, loss, nil }, nil
}

// callBranch makes a call beside which others may run. Its change applies the call's updates to whatever the state is by then.
func callBranch[S any](ctx context.Context, fn func(context.Context, *Call[S]) error, call *Call[S], stored sagas.Call) (sagas.Change, error) {
	lent, err := borrowState[S](stored.SpareStates, stored.StateJSON)
	if err != nil {
		return nil, err
	}
	pending := new(updates[S])
	call.State = lent.state
	call.updates = pending
	if err := fn(ctx, call); err != nil {
		return nil, err
	}

	lent.state = cmp.Or(call.State, lent.state)
	functions := pending.list()
	if len(functions) == 0 && lent.handBack(stored.SpareStates) {
		return nil, nil
	}
	// The updates may refer to the state, so it is not handed back.
	if !lent.unchanged() {
		return nil, errs.Permanent(errChangedDirectly)
	}
	return func(latestJSON []byte) ([]byte, *roundtrip.Loss, error) {
		return editState(latestJSON, func(latest *S) (*S, error) {
			for _, update := range functions {
				update(latest)
			}
			return latest, nil
		})
	}, nil
}

// editState returns the JSON of the state that edit makes of a stored one, and the first value that this JSON loses.
func editState[S any](stateJSON []byte, edit func(*S) (*S, error)) ([]byte, *roundtrip.Loss, error) {
	state, document, err := roundtrip.Decode[S](stateJSON)
	if err != nil {
		return nil, nil, errUnreadable(err)
	}
	edited, err := edit(state)
	if err != nil {
		return nil, nil, err
	}
	encoded, loss, err := document.Update(edited, check.MaxValue)
	if err != nil {
		return nil, nil, errs.Permanent(errUnstorable(err))
	}
	return encoded, loss, nil
}

// decide asks those of a step's If, NotBefore and ForEach that a saga has started with.
func (s Step[S]) decide(stored progress.Step, stateJSON []byte) (progress.Decision, error) {
	state, err := decode[S](stateJSON)
	if err != nil {
		return progress.Decision{}, err
	}
	if stored.If && !s.If(state) {
		return progress.Decision{Skip: true}, nil
	}
	var decision progress.Decision
	if stored.NotBefore {
		decision.Wake = sqldb.TimeNotBefore(s.NotBefore(state))
	}
	if stored.ForEach {
		decision.Items = s.ForEach(state)
	}
	return decision, nil
}

// finalState turns the end of a wait into what Run and Wait return.
func finalState[S any](ended sagastore.Record, waitErr error) (S, error) {
	// Without its progress, nothing says in which way the saga has ended.
	if err := cmp.Or(waitErr, ended.Damage); err != nil {
		var none S
		return none, errs.Wrap(err, "waiting for the saga")
	}
	state, err := decode[S](ended.StateJSON)
	if ended.Progress.Phase == progress.Undone {
		err = errs.Join(sagas.ErrAbortedBy(ended.Progress.Cause), err)
	}
	return *state, err
}
