package saga

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/roundtrip"
)

// lossWarning is logged for a saga that is in flight. One that has yet to start is refused instead.
const lossWarning = "dblock: a saga's state has lost a value"

// errUnstorable refuses a state that could not be read back, since no step could then be called, not even to undo it.
func errUnstorable(err error) error {
	return errs.Invalid("the saga's state does not encode: %v", err)
}

func errUnreadable(err error) error {
	return fmt.Errorf("dblock: the saga's stored state does not decode: %w", err)
}

func decode[S any](encoded []byte) (*S, error) {
	state, err := roundtrip.Unmarshal[S](encoded)
	if err != nil {
		return state, errUnreadable(err)
	}
	return state, nil
}

// erase returns fn as a function of a state in JSON.
func erase[S any](fn func(context.Context, *Call[S]) error) function {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, c Call[[]byte]) ([]byte, *roundtrip.Loss, error) {
		state, document, err := roundtrip.Decode[S](*c.State)
		if err != nil {
			return nil, nil, errUnreadable(err)
		}
		call := &Call[S]{ID: c.ID, Key: c.Key, Attempt: c.Attempt, State: state, Tx: c.Tx, Signal: bytes.Clone(c.Signal)}
		if err := fn(ctx, call); err != nil {
			return nil, nil, err
		}
		encoded, loss, err := document.Update(cmp.Or(call.State, state), check.MaxValue)
		if err != nil {
			return nil, nil, errs.Permanent(errUnstorable(err))
		}
		return encoded, loss, nil
	}
}

// outcome returns what Run and Wait do for a saga that has ended.
func outcome[S any](r record, err error) (S, error) {
	// Without its progress, nothing says in which way the saga has ended.
	if err := cmp.Or(err, r.damage); err != nil {
		return *new(S), errs.Wrap(err, "waiting for the saga")
	}
	state, err := decode[S](r.state)
	if r.progress.Phase == undone {
		err = errs.Join(fmt.Errorf("%w: %s", ErrAborted, r.progress.Cause), err)
	}
	return *state, err
}
