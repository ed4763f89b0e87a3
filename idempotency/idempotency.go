// Package idempotency is HTTP middleware that lets a client repeat a request safely.
// It follows the IETF's draft for the Idempotency-Key header.
//
// The first request with a key reaches the handler, which goes on even if the client disconnects. That client gets the
// response that it would have got without the middleware. The response is stored without its cookies. Every repeat of
// the request gets the stored response, with the header Idempotent-Replayed.
//
// A response that invites a retry is not stored, so a repeat runs the handler again, as it does after a crash. These
// responses invite a retry: a 5xx; a 401, 407, 408, 421, 423, 425, 426, 428 or 429; and any other 4xx that has Retry-After
// or WWW-Authenticate. To have a handler's writes to the store's database happen exactly once, use [Complete].
//
// In these cases the middleware itself answers, with a body of the type application/problem+json:
//
//	400  the key is malformed, a POST or a PATCH has none, or the body could not be read
//	406  the stored response has an encoding that the repeat does not accept, and is neither gzip nor deflate
//	409  a request with the key is still being handled
//	410  the request was handled, but its response could not be stored, for example because it was too large
//	413  the body is longer than the limit
//	422  the key was used with a different request
//	500  the handler's transaction did not commit, or the middleware is set up wrongly, as the log then explains
//	503  the database failed, or the store is stopping
//
// GET, HEAD, OPTIONS and TRACE requests pass straight through to the handler.
// The package is built on [dblock.Store.Idempotent], and has no table of its own.
package idempotency

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/host"
)

type middleware struct {
	store *dblock.Store
	scope func(*http.Request) string

	keyOptional  bool
	maxBody      int64
	finishWithin time.Duration
	// jobOptions are passed to Store.Idempotent.
	jobOptions []dblock.JobOption
}

// Middleware returns a function that wraps a handler.
//
// scope must return the id of the user that a request has been authenticated as. Each scope has keys of its own, so no
// client can replay another's response. Do not use a token as the id, because a retry may bring a fresh token. If scope
// returns "" for a request that has credentials, such as a cookie, the request is refused with a 500.
//
// The handler's response is held back until it has been stored. It is sent earlier only if the handler flushes a
// response of unknown length, hijacks the connection, or writes more than can be stored.
func Middleware(store *dblock.Store, scope func(*http.Request) string, opts ...Option) (func(http.Handler) http.Handler, error) {
	if store == nil || scope == nil {
		return nil, errs.Invalid("the store and the scope function must not be nil")
	}

	m := &middleware{
		store:        store,
		scope:        scope,
		maxBody:      defaultMaxBody,
		finishWithin: defaultFinishWithin,
		// A repeat does not wait for a request that is still being handled. It gets a 409.
		jobOptions: []dblock.JobOption{dblock.MaxWait(0)},
	}
	if err := check.Options(opts, m, Option.apply); err != nil {
		return nil, err
	}

	wrap := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
	return wrap, nil
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if !m.appliesTo(r) {
		next.ServeHTTP(w, r)
		return
	}

	req, refusal := m.readRequest(w, r)
	if refusal != nil {
		refusal.Write(w)
		return
	}
	defer req.removeUploads()

	// A client that times out will retry. If its disconnection stopped the handler halfway, the retry would repeat the first half.
	ctx, cancel := async.Linger(r.Context(), m.finishWithin)
	defer cancel()

	rec := newRecorder(w, req)
	result := m.handleOnce(ctx, rec, next)
	if req.handlerCalled {
		m.answerAfterHandler(rec, result)
	} else {
		m.answerFromStore(w, req, result)
	}
}

// appliesTo reports whether a request must have a key, and is to be handled once for that key.
func (m *middleware) appliesTo(r *http.Request) bool {
	hasKey := len(r.Header.Values(keyHeader)) > 0
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	case http.MethodPost, http.MethodPatch:
		return hasKey || !m.keyOptional
	default:
		return hasKey
	}
}

// A storeResult is what the store has for a request's key once the request has been dealt with.
type storeResult struct {
	// encoded is the key's stored response, unless there is an error.
	encoded []byte
	err     error
}

// maxRedirects is how many redirects a client may follow with one key. Browsers stop at the same number.
const maxRedirects = 20

// handleOnce calls the handler, unless the request's key has been used.
//
// A client follows a 307 or a 308 with the same key. The request that it then sends is a new request, and not a misuse of
// the key. So if the key has a stored redirect for a different request, handleOnce goes on to a key that it derives.
func (m *middleware) handleOnce(ctx context.Context, rec *recorder, next http.Handler) storeResult {
	req := rec.request
	key := req.key
	for redirects := 1; ; redirects++ {
		result := m.handleUnderKey(ctx, key, rec, next)
		usedByAnother := !req.handlerCalled && errors.Is(result.err, dblock.ErrKeyReused)
		if !usedByAnother || redirects > maxRedirects {
			return result
		}

		encoded, err := host.Of(m.store).StoredResponse(ctx, key)
		if err != nil {
			return storeResult{err: err}
		}
		if !isRedirect(encoded) {
			return storeResult{err: result.err}
		}
		key = fmt.Sprint(req.key, " ", redirects)
	}
}

// handleUnderKey calls the handler, unless key has been used. The error is ErrKeyReused if a different request has used key.
func (m *middleware) handleUnderKey(ctx context.Context, key string, rec *recorder, next http.Handler) storeResult {
	req := rec.request
	handle := func(ctx context.Context, attempt *dblock.Attempt) ([]byte, error) {
		return rec.callHandler(ctx, attempt, next)
	}

	encoded, _, err := m.store.Idempotent(ctx, key, req.summary, handle, m.jobOptions...)
	usedByAnother := !req.handlerCalled && errors.Is(err, dblock.ErrKeyReused)
	if usedByAnother && req.legacySummary != nil {
		encoded, _, err = m.store.Idempotent(ctx, key, req.legacySummary, handle, m.jobOptions...)
	}

	// The store has compared only the summaries. The stored response knows more about its request.
	if err == nil && !req.handlerCalled {
		err = req.checkIsRepeat(encoded)
	}
	return storeResult{encoded: encoded, err: err}
}
