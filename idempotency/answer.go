package idempotency

import (
	"errors"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
)

// This file decides what the client gets, once the store has dealt with the request's key.

// answerAfterHandler answers a request for which the handler has been called.
func (m *middleware) answerAfterHandler(rec *recorder, result storeResult) {
	completion := rec.completion.Load()
	committed := completion != nil && completion.hasCommitted(result)
	// A handler that has called Complete may report a success only if its transaction has committed.
	falseSuccess := completion != nil && !committed && rec.status < http.StatusBadRequest
	gaveNoAnswer := rec.gaveUp && !rec.hasStatus()

	switch {
	case rec.panicValue != nil:
		m.warnOfPanic(rec)
		if !falseSuccess {
			rec.finish()
		}
		panic(rec.panicValue)

	case rec.streaming && falseSuccess:
		// The status has gone out, so only a broken response can take it back.
		m.warn(rec.request, result.err)
		panic(http.ErrAbortHandler)

	case rec.streaming:
		m.sendHandlersResponse(rec, result)

	case committed && !completion.wasWrittenTo(rec):
		completion.sendInsteadOf(rec)

	case falseSuccess || gaveNoAnswer:
		m.answerFromStore(rec.discard(), rec.request, result)

	default:
		m.sendHandlersResponse(rec, result)
	}
}

// sendHandlersResponse sends the handler's own response, even if that could not be stored.
// An error in its place would make the client retry work that is done.
func (m *middleware) sendHandlersResponse(rec *recorder, result storeResult) {
	if result.err != nil && !rec.invitesRetry() {
		m.warn(rec.request, result.err)
	}
	rec.finish()
}

// answerFromStore replays the stored response, or tells the client why there is none.
func (m *middleware) answerFromStore(w http.ResponseWriter, req *request, result storeResult) {
	if result.err != nil {
		m.answerWithError(w, req, result.err)
		return
	}
	if err := replay(w, req, result.encoded); err != nil {
		m.answerWithError(w, req, err)
	}
}

// answerWithError turns an error into a response, and logs the error if it is unexpected.
func (m *middleware) answerWithError(w http.ResponseWriter, req *request, err error) {
	switch {
	case errors.Is(err, dblock.ErrKeyReused):
		problem(http.StatusUnprocessableEntity, "This Idempotency-Key was used with a different request.").Write(w)

	case errors.Is(err, dblock.ErrHeld):
		w.Header().Set("Retry-After", "1")
		problem(http.StatusConflict, "A request with this Idempotency-Key is still being handled.").Write(w)

	case errors.Is(err, dblock.ErrClosed):
		problem(http.StatusServiceUnavailable, "The server is stopping. Try again.").Write(w)

	case req.handlerCalled || errors.Is(err, dblock.ErrRunFailed):
		m.warn(req, err)
		problem(http.StatusInternalServerError, "The request's outcome could not be recorded.").Write(w)

	default:
		m.warn(req, err)
		problem(http.StatusServiceUnavailable, "The Idempotency-Key could not be checked. Try again.").Write(w)
	}
}

func (m *middleware) warn(req *request, err error) {
	host.Of(m.store).Warn("dblock: a request with an idempotency key failed", "method", req.Method, "error", err)
}

// warnOfPanic logs the stack of the handler's panic, which is lost when the panic is raised again.
func (m *middleware) warnOfPanic(rec *recorder) {
	if rec.panicValue == http.ErrAbortHandler { //nolint:errorlint // net/http compares it in the same way
		return
	}
	host.Of(m.store).Warn("dblock: a handler panicked", "method", rec.request.Method, "stack", string(rec.panicStack))
}
