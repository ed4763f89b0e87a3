package saga

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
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

// onJSON returns fn as a function of a state in JSON.
func onJSON[S any](fn func(context.Context, *Call[S]) error) sagas.Function {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, stored sagas.Call) ([]byte, *roundtrip.Loss, error) {
		state, document, err := roundtrip.Decode[S](stored.StateJSON)
		if err != nil {
			return nil, nil, errUnreadable(err)
		}
		call := &Call[S]{
			ID:      stored.ID,
			Key:     stored.Key,
			Attempt: stored.Attempt,
			State:   state,
			Tx:      stored.Tx,
			Signal:  bytes.Clone(stored.Signal),
		}
		if err := fn(ctx, call); err != nil {
			return nil, nil, err
		}

		// The step may have replaced the pointer, even with nil.
		encoded, loss, err := document.Update(cmp.Or(call.State, state), check.MaxValue)
		if err != nil {
			return nil, nil, errs.Permanent(errUnstorable(err))
		}
		return encoded, loss, nil
	}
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
