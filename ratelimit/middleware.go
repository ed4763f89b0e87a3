package ratelimit

import (
	"net/http"
	"strconv"
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// Middleware returns a wrapper that asks for one event before each request. A request that is not allowed gets
// 429, with Retry-After. If the database cannot answer, the request gets 503, and the cause is logged.
//
// key says whose request it is, as by a user's id. It may return any text, and the empty text is a key
// like any other. Wrappers that have the same limit share each key's bucket, with each
// other and with [Limiter.Allow]. To give a route a bucket of its own, put the route into the key.
func (l *Limiter) Middleware(limit Limit, key func(*http.Request) string) (func(http.Handler) http.Handler, error) {
	if _, err := limit.parse(); err != nil {
		return nil, err
	}
	if key == nil {
		return nil, errs.ErrNilFunc
	}

	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			result, err := l.allow(r.Context(), key(r), limit, 1)
			switch {
			case err != nil:
				if r.Context().Err() == nil {
					l.host.Warn("dblock: a rate limit could not be checked", "error", err)
				}
				refuse(w, http.StatusServiceUnavailable, time.Second)
			case !result.Allowed:
				refuse(w, http.StatusTooManyRequests, result.RetryAfter)
			default:
				next.ServeHTTP(w, r)
			}
		})
	}, nil
}

// refuse rounds the wait up to whole seconds, so that a client that obeys it does not come too soon.
func refuse(w http.ResponseWriter, status int, wait time.Duration) {
	seconds := (wait + time.Second - 1) / time.Second
	w.Header().Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	http.Error(w, http.StatusText(status), status)
}
