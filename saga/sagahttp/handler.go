package sagahttp

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"runtime/debug"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/tracing"
	"github.com/dblock/dblock/migrations"
)

// A Participant is a service's part in a saga. Its functions write only through tx, which commits together with the
// record of the call. They must not end tx, and must return every error that it gives. After a deadlock they are run again.
type Participant[In, Out any] struct {
	// Do is required. If it returns any error, its writes are rolled back. [saga.Refuse] is a definite no, which every repeat of the
	// request gets too, unless the saga can only go forward. The caller is sent an error's text, and whether it is [dblock.Permanent].
	Do func(ctx context.Context, tx *sql.Tx, in In) (Out, error)
	// Undo and Confirm are optional, and are called only after a Do that has committed. They get that Do's input and output.
	Undo    func(ctx context.Context, tx *sql.Tx, in In, out Out) error
	Confirm func(ctx context.Context, tx *sql.Tx, in In, out Out) error
}

// CallOf returns the [saga.Call.Key] and the [saga.Call.Saga] of the request that a participant's function is serving.
// Both are empty for any other context.
func CallOf(ctx context.Context) (key, saga string) {
	call := optin.StepCallIn(ctx)
	return call.Key, call.Saga
}

// Handler serves a participant, under a name that the saga's step must use. It creates or upgrades
// its table if that is needed, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
//
// It needs either [Secrets] or [TrustCallers]. A request that is malformed, oversized, stale or unsigned changes nothing.
// A key is remembered until it is undone or confirmed, and then for 30 days after its last repeat.
// [dblock.Store.Shutdown] waits for the requests that are being served, and later ones get 503.
func Handler[In, Out any](ctx context.Context, store *dblock.Store, name string, p Participant[In, Out], opts ...Option) (http.Handler, error) {
	s, err := settingsOf(opts)
	if err := cmp.Or(err, check.Name("participant's name", name)); err != nil {
		return nil, err
	}
	switch {
	case p.Do == nil:
		return nil, errs.Invalid("the participant %q has no Do", name)
	case s.signers == nil && !s.trustCallers:
		return nil, errs.Invalid("the participant %q needs Secrets, or TrustCallers if the service authenticates its callers itself", name)
	case s.client != nil || s.pivot || s.participant != "":
		return nil, errs.Invalid("Client, Pivot and To are options of a Step, and not of a Handler")
	}

	host, err := optin.Open(ctx, store, migrations.SagaHTTP)
	if err != nil {
		return nil, err
	}
	host.AddSweep(sweepOfExpiredCalls)
	return &handler{host: host, name: name, signers: s.signers, code: p.onJSON()}, nil
}

// code is a participant whose input and output are JSON.
type code struct {
	checkInput func(input json.RawMessage) error
	do         func(ctx context.Context, tx *sql.Tx, input json.RawMessage) (output json.RawMessage, err error)
	// endings has nil for a function that the participant lacks.
	endings map[action]endingFunc
}

type endingFunc func(ctx context.Context, tx *sql.Tx, input, output json.RawMessage) error

func (p Participant[In, Out]) onJSON() code {
	return code{
		checkInput: func(input json.RawMessage) error {
			_, err := decodeValue[In]("input", input)
			return err
		},
		do: func(ctx context.Context, tx *sql.Tx, input json.RawMessage) (json.RawMessage, error) {
			in, err := decodeValue[In]("input", input)
			if err != nil {
				return nil, err
			}
			out, err := p.Do(ctx, tx, in)
			if err != nil {
				return nil, err
			}
			output, err := encodeValue("output", out)
			return output, errs.Permanent(err)
		},
		endings: map[action]endingFunc{actionUndo: endingOnJSON(p.Undo), actionConfirm: endingOnJSON(p.Confirm)},
	}
}

func endingOnJSON[In, Out any](fn func(context.Context, *sql.Tx, In, Out) error) endingFunc {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, tx *sql.Tx, input, output json.RawMessage) error {
		in, inErr := decodeValue[In]("stored input", input)
		out, outErr := decodeValue[Out]("stored output", output)
		if err := cmp.Or(inErr, outErr); err != nil {
			return err
		}
		return fn(ctx, tx, in, out)
	}
}

type handler struct {
	host optin.Host
	name string
	// signers is nil under TrustCallers.
	signers signers
	code    code
}

// A response is an answer with its status.
type response struct {
	status int
	answer
}

func done(output json.RawMessage) response {
	return response{http.StatusOK, answer{Outcome: outcomeDone, Output: output}}
}

func refused(reason string) response {
	return response{http.StatusConflict, answer{Outcome: outcomeRefused, Reason: reason}}
}

func failed(status int, err error) response {
	return response{status, answer{Outcome: outcomeFailed, Reason: optin.ErrorText(err), Permanent: errs.IsPermanent(err)}}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := h.respond(w, r)
	if id := r.Header.Get(idHeader); validRequestID.MatchString(id) {
		reply.Answers = id
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(reply.status)
	_ = json.NewEncoder(w).Encode(reply.answer) // a caller that misses the answer asks again
}

func (h *handler) respond(w http.ResponseWriter, r *http.Request) (reply response) {
	defer func() {
		if value := recover(); value != nil {
			h.host.Warn("dblock: a participant panicked", "participant", h.name, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			reply = failed(http.StatusInternalServerError, errors.New("the participant panicked: its log has the cause"))
		}
	}()

	message, status, err := h.readRequest(w, r)
	if err != nil {
		return failed(status, err)
	}
	leave, err := h.host.BeginUserWork()
	if err != nil {
		return failed(http.StatusServiceUnavailable, err)
	}
	defer leave()

	ctx := optin.WithStepCall(r.Context(), optin.StepCall{Step: h.name, Key: message.Key, Saga: message.Saga, SagaID: message.SagaID})
	tracer := h.host.Tracer()
	span := tracing.Span{
		Kind:   tracing.ServeParticipant,
		Name:   h.name,
		ID:     message.SagaID,
		Action: string(message.Action),
		Parent: tracer.FromHeader(r.Header),
	}
	err = tracer.Run(ctx, span, func(ctx context.Context) (err error) {
		if message.Action == actionDo {
			reply, err = h.do(ctx, message)
		} else {
			reply, err = h.end(ctx, message)
		}
		return err
	})
	if err != nil {
		return failed(http.StatusInternalServerError, err)
	}
	return reply
}

// readRequest makes every check that needs no database. With an error, it returns the status that the error is to have.
func (h *handler) readRequest(w http.ResponseWriter, r *http.Request) (message request, status int, err error) {
	errTooLarge := fmt.Errorf("the request is too large: the most is %d bytes of input", maxValueBytes)
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return message, http.StatusMethodNotAllowed, errors.New("the method must be POST")
	case r.ContentLength > maxBodyBytes:
		return message, http.StatusRequestEntityTooLarge, errTooLarge
	case h.signers != nil && !isSigned(r.Header):
		return message, http.StatusUnauthorized, errors.New("the request is not signed: give the step the participant's Secrets")
	case mediaType != contentType:
		return message, http.StatusUnsupportedMediaType, errors.New("the Content-Type must be " + contentType)
	case !validRequestID.MatchString(r.Header.Get(idHeader)):
		return message, http.StatusBadRequest, errors.New("the header " + idHeader + " must be 1 to 128 letters, digits, _ or -")
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return message, http.StatusRequestEntityTooLarge, errTooLarge
	}
	if err != nil {
		return message, http.StatusBadRequest, fmt.Errorf("reading the request: %w", err)
	}
	if h.signers != nil {
		if err := h.signers.verify(r.Header, body); err != nil {
			return message, http.StatusUnauthorized, err
		}
	}

	message, err = parseRequest(body)
	switch {
	case err != nil:
		return message, http.StatusBadRequest, err
	case len(message.Input) > maxValueBytes:
		return message, http.StatusRequestEntityTooLarge, errTooLarge
	case message.Participant != h.name:
		return message, http.StatusNotFound, fmt.Errorf("this is the participant %q, and the request is for %.100q", h.name, message.Participant)
	}
	if message.Action == actionDo {
		if err := h.code.checkInput(message.Input); err != nil {
			return message, http.StatusBadRequest, err
		}
	}
	return message, http.StatusOK, nil
}

func parseRequest(body []byte) (request, error) {
	message, err := decodeValue[request]("request", body)
	if err != nil {
		return message, err
	}
	if message.Action != actionDo && message.Action != actionUndo && message.Action != actionConfirm {
		return message, errors.New(`the action must be "do", "undo" or "confirm"`)
	}
	return message, cmp.Or(check.Name("key", message.Key), check.Name("saga", message.Saga), check.Text("saga_id", message.SagaID, check.MaxName))
}
