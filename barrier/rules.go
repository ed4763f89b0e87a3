package barrier

import "context"

// A rule answers one kind of request: it reports whether to do the request's work.
// Every rule begins by inserting or locking the key's row, so the requests for one key are answered one at a time.
type rule func(ctx context.Context, r row) (doWork bool, err error)

// firstRule is the rule of First.
func firstRule(ctx context.Context, r row) (bool, error) {
	inserted, err := r.insertOrLock(ctx, stateSeen, expiring)
	if err != nil {
		return false, err
	}
	if inserted {
		return true, nil
	}
	return false, r.extendExpiry(ctx)
}

// tryRule returns the rule of Try and Do, for keys that have the given lifetime while they are tried.
func tryRule(whileTried lifetime) rule {
	return func(ctx context.Context, r row) (bool, error) {
		inserted, err := r.insertOrLock(ctx, stateTried, whileTried)
		if err != nil {
			return false, err
		}
		if inserted {
			return true, nil
		}

		// An earlier call may have given the row an expiry.
		if whileTried == permanent {
			if err := r.removeExpiryIfTried(ctx); err != nil {
				return false, err
			}
		}
		return false, answerRepeat(ctx, r, stateCancelled, ErrCancelled)
	}
}

// confirmRule is the rule of Confirm.
func confirmRule(ctx context.Context, r row) (bool, error) {
	inserted, err := r.insertOrLock(ctx, stateConfirmed, expiring)
	if err != nil {
		return false, err
	}
	if inserted {
		return false, ErrNotTried // The rollback takes the new row away again.
	}

	wasTried, err := r.endIfTried(ctx, stateConfirmed)
	if err != nil {
		return false, err
	}
	if wasTried {
		return true, nil
	}
	return false, answerRepeat(ctx, r, stateCancelled, ErrCancelled)
}

// cancelRule is the rule of Cancel.
func cancelRule(ctx context.Context, r row) (bool, error) {
	inserted, err := r.insertOrLock(ctx, stateCancelled, expiring)
	if err != nil {
		return false, err
	}
	if inserted {
		return false, nil // There is nothing to undo, and the new row refuses a late Try.
	}

	wasTried, err := r.endIfTried(ctx, stateCancelled)
	if err != nil {
		return false, err
	}
	if wasTried {
		return true, nil
	}
	return false, answerRepeat(ctx, r, stateConfirmed, ErrConfirmed)
}

// answerRepeat is for a request that has no work to do. It extends the row's
// expiry, and returns refusal if the row is in the state that contradicts the request.
func answerRepeat(ctx context.Context, r row, contradicting state, refusal error) error {
	if err := r.extendExpiry(ctx); err != nil {
		return err
	}

	contradicted, err := r.isInState(ctx, contradicting)
	if err != nil {
		return err
	}
	if contradicted {
		return refusal
	}
	return nil
}
