// Package idempotency is HTTP middleware that lets a client repeat a request safely, by the IETF's draft for the Idempotency-Key header.
//
// The first request with a key reaches the handler, which finishes even if the client leaves. That client gets the
// response that it would have got without the middleware. The response is stored, apart from its cookies, and is the
// answer to every repeat, with the header Idempotent-Replayed.
//
// A response that invites a retry is not stored, so a repeat runs the handler again, as it does after a crash. Those are
// a 5xx, a 401, 407, 408, 421, 423, 425, 426, 428 or 429, and any other 4xx that has Retry-After or WWW-Authenticate.
// With [Complete], a handler's writes happen exactly once.
//
// The middleware answers by itself, with problem details, in these cases:
//
//	400  the key is malformed, or a POST or a PATCH has none
//	406  the stored response has an encoding that the repeat does not accept, and is neither gzip nor deflate
//	409  a request with the key is still being handled
//	410  the request was handled, but its response was too large to store
//	413  the body is past the limit
//	422  the key was used with a different request
//	500  the handler's transaction did not commit, or the middleware is set up wrongly, as the log then explains
//	503  the database failed, or the store is stopping
//
// GET, HEAD, OPTIONS and TRACE pass straight through. It stands on [dblock.Store.Idempotent], and has no table of its own.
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

const defaultFinishWithin = 10 * time.Minute

// maxRedirects is how many redirects a client may follow with one key. Browsers stop at the same number.
const maxRedirects = 20

type middleware struct {
	store        *dblock.Store
	scope        func(*http.Request) string
	optional     bool
	maxBody      int64
	finishWithin time.Duration
	opts         []dblock.JobOption
}

// Middleware returns a function that wraps a handler. scope returns the id of the user that a request has been
// authenticated as. Each scope has keys of its own, so that no client can replay another's response. A token is no
// such id, since a retry may bring a fresh one. An empty scope is refused if the request has credentials, such as a cookie.
//
// The handler's response is held back until it has been stored, unless the handler flushes a response of unknown length.
func Middleware(store *dblock.Store, scope func(*http.Request) string, opts ...Option) (func(http.Handler) http.Handler, error) {
	if store == nil || scope == nil {
		return nil, errs.Invalid("the store and the scope function must not be nil")
	}
	m := &middleware{
		store: store, scope: scope, maxBody: check.MaxValue, finishWithin: defaultFinishWithin,
		opts: []dblock.JobOption{dblock.MaxWait(0)},
	}
	if err := check.Options(opts, m, Option.apply); err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}, nil
}

// An Option shapes [Middleware].
type Option interface{ apply(*middleware) error }

type option func(*middleware) error

func (o option) apply(m *middleware) error { return o(m) }

// Optional lets a POST or a PATCH that has no key through, unguarded.
func Optional() Option {
	return option(func(m *middleware) error {
		m.optional = true
		return nil
	})
}

// MaxBody sets the most bytes in the body of a request that has a key, which is read whole before the handler is called. The default is 1 MiB.
func MaxBody(n int64) Option {
	return option(func(m *middleware) error {
		if m.maxBody = n; n < 0 {
			return errs.Invalid("MaxBody is %d: it must not be negative", n)
		}
		return nil
	})
}

// KeepFor sets how long a response is stored. The default is 30 days.
func KeepFor(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.opts = append(m.opts, dblock.KeepFor(d))
		return check.Positive("KeepFor", d)
	})
}

// TTL sets how long a key answers 409 after the process that had it has died. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.opts = append(m.opts, dblock.TTL(d))
		return check.TTL(d)
	})
}

// FinishWithin sets how long a handler's context outlives its request's, which ends when the client leaves. The default is
// 10 minutes. A handler that then gives up has not answered, so a repeat runs it again.
func FinishWithin(d time.Duration) Option {
	return option(func(m *middleware) error {
		m.finishWithin = d
		return check.Positive("FinishWithin", d)
	})
}

// guards reports whether a request is to be handled once for its key.
func (m *middleware) guards(r *http.Request) bool {
	hasKey := len(r.Header.Values(keyHeader)) > 0
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	case http.MethodPost, http.MethodPatch:
		return hasKey || !m.optional
	}
	return hasKey
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if !m.guards(r) {
		next.ServeHTTP(w, r)
		return
	}
	req, refusal := m.admit(w, r)
	if refusal != nil {
		refusal.Write(w)
		return
	}
	defer req.removeUploads()

	// A client that times out will retry. If its leaving stopped the handler halfway, the retry would repeat the first half.
	ctx, cancel := async.Linger(r.Context(), m.finishWithin)
	defer cancel()
	rec := newRecorder(w, req)
	out := m.once(ctx, rec, next)
	if req.handled {
		m.answerFirst(rec, out)
	} else {
		m.answerFromStore(w, req, out)
	}
}

// An outcome is how a request has left its key.
type outcome struct {
	// stored is the key's encoded response, unless there is an error.
	stored []byte
	err    error
}

// once calls the handler, unless the request's key has been used.
func (m *middleware) once(ctx context.Context, rec *recorder, next http.Handler) outcome {
	req := rec.request
	handle := func(ctx context.Context, attempt *dblock.Attempt) ([]byte, error) {
		return rec.handle(ctx, attempt, next)
	}
	key := req.key
	for redirects := 1; ; redirects++ {
		stored, _, err := m.store.Idempotent(ctx, key, req.outline, handle, m.opts...)
		if errors.Is(err, dblock.ErrKeyReused) && req.rawOutline != nil && !req.handled {
			stored, _, err = m.store.Idempotent(ctx, key, req.rawOutline, handle, m.opts...)
		}
		if err == nil && !req.handled {
			err = req.checkIsRepeat(stored)
		}
		if req.handled || !errors.Is(err, dblock.ErrKeyReused) || redirects > maxRedirects {
			return outcome{stored, err}
		}

		// A client follows a 307 or a 308 with the same key. That is a new request, which is stored under a key of its own.
		stored, readErr := host.Of(m.store).StoredResponse(ctx, key)
		if readErr != nil {
			return outcome{err: readErr}
		}
		if !isRedirect(stored) {
			return outcome{err: err}
		}
		key = fmt.Sprint(req.key, " ", redirects)
	}
}

// answerFirst answers a request for which the handler has been called.
func (m *middleware) answerFirst(rec *recorder, out outcome) {
	completion := rec.completion.Load()
	committed := completion != nil && completion.committed(out)
	// A handler that has called Complete may claim a success only if its transaction has committed.
	unfounded := completion != nil && !committed && rec.status < http.StatusBadRequest
	switch {
	case rec.panicked != nil:
		if rec.panicked != http.ErrAbortHandler { //nolint:errorlint // net/http compares it in the same way
			host.Of(m.store).Warn("dblock: a handler panicked", "method", rec.request.Method, "stack", string(rec.stack))
		}
		if !unfounded {
			rec.finish()
		}
		panic(rec.panicked)
	case unfounded && rec.streaming:
		m.warn(rec.request, out.err)
		panic(http.ErrAbortHandler) // the status has gone out, so only a broken response can take it back
	case rec.streaming:
		m.sendOwn(rec, out)
	case committed && !completion.writtenTo(rec):
		completion.send(rec)
	case unfounded, rec.gaveUp && rec.status == 0:
		m.answerFromStore(rec.discard(), rec.request, out)
	default:
		m.sendOwn(rec, out)
	}
}

// sendOwn sends the handler's response, even if that could not be stored. An error in its place would have the client retry work that is done.
func (m *middleware) sendOwn(rec *recorder, out outcome) {
	if out.err != nil && !rec.invitesRetry() {
		m.warn(rec.request, out.err)
	}
	rec.finish()
}

// answerFromStore replays the stored response, or says why there is none.
func (m *middleware) answerFromStore(w http.ResponseWriter, req *request, out outcome) {
	err := out.err
	if err == nil {
		err = replay(w, req, out.stored)
	}
	switch {
	case err == nil:
	case errors.Is(err, dblock.ErrKeyReused):
		problem(http.StatusUnprocessableEntity, "This Idempotency-Key was used with a different request.").Write(w)
	case errors.Is(err, dblock.ErrHeld):
		w.Header().Set("Retry-After", "1")
		problem(http.StatusConflict, "A request with this Idempotency-Key is still being handled.").Write(w)
	case errors.Is(err, dblock.ErrClosed):
		problem(http.StatusServiceUnavailable, "The server is stopping. Try again.").Write(w)
	case req.handled, errors.Is(err, dblock.ErrRunFailed):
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
