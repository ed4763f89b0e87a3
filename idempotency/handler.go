package idempotency

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
)

// This file calls the user's handler, and decides what to store of its response.

var (
	errPanicked     = errors.New("the handler panicked")
	errInvitesRetry = errors.New("the handler's response invites a retry")
)

// callHandler calls the handler, and returns the response to be stored. An error frees the key for a repeat.
func (r *recorder) callHandler(ctx context.Context, attempt *dblock.Attempt, next http.Handler) (encoded []byte, err error) {
	defer func() {
		// The key must be freed first, so answerAfterHandler raises the panic again later.
		r.panicValue = recover()
		if r.panicValue != nil {
			r.panicStack = debug.Stack()
			err = errPanicked
		}
	}()

	r.attempt = attempt
	r.request.handlerCalled = true
	r.request.Request = r.request.WithContext(context.WithValue(ctx, recorderKey{}, r))
	next.ServeHTTP(r, r.request.Request)

	reportedSuccess := r.hasStatus() && r.status < http.StatusBadRequest
	r.gaveUp = ctx.Err() != nil && !reportedSuccess
	switch {
	case r.gaveUp:
		return nil, context.Cause(ctx)
	case r.invitesRetry():
		return nil, errInvitesRetry
	case r.completion.Load() != nil:
		return nil, nil // After Complete, only the handler's transaction may store a response.
	default:
		return r.encodeResponse(), nil
	}
}

// invitesRetry reports whether the handler's response invites a retry.
func (r *recorder) invitesRetry() bool {
	return invitesRetry(r.status, editBetween(r.outerHeader, r.headerAtStatus).Values)
}

// encodeResponse returns the handler's response as it is to be stored, or a 410 in its place if it cannot be stored.
func (r *recorder) encodeResponse() []byte {
	status := r.status
	header := r.headerAtStatus
	if !r.hasStatus() {
		status = http.StatusOK
		header = r.header
	}

	stored := newStoredResponse(r.request, status, editBetween(r.outerHeader, header), r.body)
	stored.Trailers = trailersOf(header, r.header)
	stored.ImplicitStatus = r.implicitStatus
	stored.FlushedAt = r.flushedAt
	encoded := stored.encode()
	if !r.bodyIncomplete && len(encoded) <= check.MaxValue {
		return encoded
	}

	detail := fmt.Sprintf("The request was answered with the status %d, but that response could not be stored.", status)
	gone := problem(http.StatusGone, detail)
	return newStoredResponse(r.request, gone.Status, headerEdit{Values: gone.Header}, gone.Body).encode()
}
