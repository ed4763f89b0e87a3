package sagahttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sqldb"
)

// Each transaction here begins by inserting or locking its key's row, so the requests for one key are answered one at a time.
//
// While a participant's function runs, the row is in the state stateBusy, and the transaction then moves it on. If the function
// has ended the transaction, that write finds no such row, or other transactions find the row still busy.

var (
	errTxEnded = errors.New("the participant's transaction was rolled back while its function ran, as after an error that the function has ignored")
	errBusy    = errs.Permanent(errors.New("the participant's function has committed its transaction itself, perhaps by DDL: " +
		"see to its writes by hand, and mark the call as done"))
)

// do serves a Do.
func (h *handler) do(ctx context.Context, message request) (response, error) {
	var reply response
	err := h.transact(ctx, message, func(ctx context.Context, row callRow) error {
		earlier, isNew, err := row.insertOrLock(call{state: stateBusy, request: message.Input})
		if err != nil || !isNew {
			reply = answerRepeatedDo(earlier)
			return err
		}
		output, err := h.code.do(ctx, row.session.Tx(), message.Input)
		if err != nil {
			return err
		}
		reply = done(output)
		return row.finishDo(output)
	})

	switch {
	case !sagas.IsRefusal(err):
		return reply, err
	case message.MustFinish: // the saga will ask again, and must be able to get another answer
		return refused(optin.ErrorText(err)), nil
	default:
		return h.refuse(ctx, message, optin.ErrorText(err))
	}
}

// refuse commits the mark of a refusal, whose own transaction has been rolled back. Only that
// mark makes the refusal final: a copy of the request may have succeeded meanwhile, and then that stands.
func (h *handler) refuse(ctx context.Context, message request, reason string) (response, error) {
	var reply response
	err := h.transact(ctx, message, func(_ context.Context, row callRow) error {
		earlier, isNew, err := row.insertOrLock(call{state: stateRefused, reply: []byte(reason)})
		reply = refused(reason)
		if !isNew {
			reply = answerRepeatedDo(earlier)
		}
		return err
	})
	return reply, err
}

func answerRepeatedDo(earlier call) response {
	switch earlier.state {
	case stateDone:
		return done(earlier.reply)
	case stateRefused:
		return refused(string(earlier.reply))
	case stateUndone:
		return refused("the step has been undone")
	case stateConfirmed:
		return failed(http.StatusGone, errors.New("the step has been confirmed, and its output is no longer kept"))
	default:
		return failed(http.StatusInternalServerError, errBusy)
	}
}

var finalStates = map[action]state{actionUndo: stateUndone, actionConfirm: stateConfirmed}

// end serves an Undo or a Confirm.
func (h *handler) end(ctx context.Context, message request) (response, error) {
	final := finalStates[message.Action]
	fn := h.code.endings[message.Action]
	if fn == nil {
		ended, err := endIfDone(ctx, h.host.DB(), h.keyOf(message), final)
		if err != nil || ended {
			return done(nil), err
		}
	}

	var reply response
	hadNoDo := false
	err := h.transact(ctx, message, func(ctx context.Context, row callRow) error {
		earlier, isNew, err := row.insertOrLock(call{state: final})
		reply = done(nil)
		hadNoDo = isNew || earlier.state == stateRefused
		switch {
		case err != nil || hadNoDo || earlier.state == final:
			return err
		case earlier.state == stateBusy:
			return errBusy
		case earlier.state != stateDone:
			reply = failed(http.StatusGone, errs.Permanent(fmt.Errorf("the step cannot be given a %s, since it has ended the other way", message.Action)))
			return nil
		case fn == nil:
			return row.finish(stateDone, final)
		}

		if err := row.markBusy(); err != nil {
			return err
		}
		if err := fn(ctx, row.session.Tx(), earlier.request, earlier.reply); err != nil {
			return err
		}
		return row.finish(stateBusy, final)
	})
	if err == nil && hadNoDo && message.Action == actionConfirm {
		h.host.Warn("dblock: a participant was asked to confirm a step that it has not done", "participant", h.name, "id", message.SagaID)
	}
	return reply, err
}

func (h *handler) keyOf(message request) callKey {
	return callKey{participant: h.name, id: message.Key}
}

// transact runs fn in a transaction, and again if the database gives up that transaction for another.
func (h *handler) transact(ctx context.Context, message request, fn func(context.Context, callRow) error) error {
	db := h.host.DB()
	ctx, release, err := db.AcquireLongTxPermit(ctx)
	if err != nil {
		return err
	}
	defer release()

	return db.Transact(ctx, func(session *sqldb.Session) error {
		err := fn(ctx, callRow{db: db, session: session, key: h.keyOf(message)})
		return cmp.Or(db.Contention(err), err)
	})
}
