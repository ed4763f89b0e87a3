package idempotency

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync/atomic"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
)

// A recorder is the handler's http.ResponseWriter. It holds the handler's calls back until the response has been
// stored, and then makes the same calls on the client's writer, which therefore sends the same bytes.
type recorder struct {
	client  http.ResponseWriter
	request *request
	attempt *dblock.Attempt

	// header is the handler's. The others are copies of it: outer from before the handler
	// began, sent from when the status was set, and shown from when client was last brought up to date.
	header, outer, sent, shown http.Header
	// status is 0 until the handler sets it, or writes.
	status         int
	implicitStatus bool
	body           []byte
	// written counts the bytes that the handler has tried to write.
	written   int64
	flushedAt *int

	// held are the calls that the client's writer has yet to get. Once streaming is set it has had them, and gets the rest at once.
	held      []func()
	streaming bool
	// unstorable is set if body is not the whole response.
	unstorable bool

	// completion is set by Complete, which another goroutine may call.
	completion atomic.Pointer[completion]
	// gaveUp is set if the handler's context ended, and the handler did not report a success.
	gaveUp   bool
	panicked any
	stack    []byte
}

func newRecorder(client http.ResponseWriter, req *request) *recorder {
	outer := http.Header{}
	maps.Copy(outer, client.Header().Clone())
	return &recorder{client: client, request: req, header: outer.Clone(), outer: outer, shown: outer}
}

// Header implements http.ResponseWriter.
func (r *recorder) Header() http.Header { return r.header }

// WriteHeader implements http.ResponseWriter. An informational response goes out at once, and is not stored.
func (r *recorder) WriteHeader(status int) {
	switch {
	case r.status != 0:
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		r.show(r.header.Clone())
		r.client.WriteHeader(status)
	default:
		r.setStatus(status)
		r.pass(func() { r.client.WriteHeader(status) })
	}
}

func (r *recorder) setStatus(status int) {
	r.status = status
	r.sent = r.header.Clone()
	r.pass(func() { r.show(r.sent) })
}

// assumeOK sets the status of a handler that has set none.
func (r *recorder) assumeOK() {
	if r.status == 0 {
		r.implicitStatus = true
		r.setStatus(http.StatusOK)
	}
}

// Write implements http.ResponseWriter. It never reports that the client has gone, since the handler must finish all the same.
func (r *recorder) Write(p []byte) (int, error) {
	r.assumeOK()
	if len(r.body)+len(p) > check.MaxValue {
		r.unstorable = true
		r.release()
	}
	err := r.count(len(p))
	if err == nil && !r.unstorable {
		r.body = append(r.body, p...)
	}
	if r.streaming {
		_, _ = r.client.Write(p)
	} else {
		own := append([]byte{}, p...)
		r.pass(func() { _, _ = r.client.Write(own) })
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// count notes a write of n bytes, and returns the error with which net/http refuses it, if it does.
func (r *recorder) count(n int) error {
	if n == 0 {
		return nil
	}
	if !r.allowsBody() {
		return http.ErrBodyNotAllowed
	}
	r.written += int64(n)
	if length, ok := r.declaredLength(); ok && r.written > length {
		return http.ErrContentLength
	}
	return nil
}

func (r *recorder) allowsBody() bool {
	return r.status >= http.StatusOK && r.status != http.StatusNoContent && r.status != http.StatusNotModified
}

func (r *recorder) declaredLength() (length int64, ok bool) {
	length, err := strconv.ParseInt(r.sent.Get("Content-Length"), 10, 64)
	return length, err == nil && length >= 0
}

// ReadFrom implements io.ReaderFrom, because net/http frames a body that is copied differently from one that is written.
func (r *recorder) ReadFrom(src io.Reader) (int64, error) {
	readerFrom, ok := r.client.(io.ReaderFrom)
	if !ok || r.streaming {
		return io.Copy(writerOnly{r}, src)
	}
	// The length of the source is unknown, so only what can be stored is held back.
	data, readErr := io.ReadAll(io.LimitReader(src, check.MaxValue+1))
	if len(data) == 0 {
		return 0, readErr
	}
	r.assumeOK()
	calls := len(r.held)
	n, err := r.Write(data)
	if !r.streaming {
		r.held[calls] = func() { _, _ = readerFrom.ReadFrom(bytes.NewReader(data)) }
	}
	if err != nil || readErr != nil || len(data) <= check.MaxValue {
		return int64(n), cmp.Or(err, readErr)
	}
	rest, err := io.Copy(writerOnly{r}, src)
	return int64(n) + rest, err
}

// Flush implements http.Flusher. The client gets what has been written at once, unless the response
// depends on a transaction, or has a known length, by which the client would see its end before it was stored.
func (r *recorder) Flush() {
	r.assumeOK()
	if r.flushedAt == nil {
		r.flushedAt = new(len(r.body))
	}
	r.pass(func() { _ = http.NewResponseController(r.client).Flush() })
	_, declared := r.declaredLength()
	if r.allowsBody() && !declared && r.completion.Load() == nil {
		r.release()
	}
}

// Hijack implements http.Hijacker. What the handler then sends cannot be stored.
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if len(r.held) > 0 {
		r.release()
	}
	conn, buffers, err := http.NewResponseController(r.client).Hijack()
	if err == nil {
		r.streaming = true
		r.unstorable = true
	}
	return conn, buffers, err
}

// Unwrap lets an http.ResponseController set the connection's deadlines.
func (r *recorder) Unwrap() http.ResponseWriter { return r.client }

// pass makes a call on the client's writer, now or when the response is released.
func (r *recorder) pass(call func()) {
	if r.streaming {
		call()
	} else {
		r.held = append(r.held, call)
	}
}

// show brings the client's header into line with a copy of the handler's. It leaves alone what outer handlers have set meanwhile.
func (r *recorder) show(header http.Header) {
	editBetween(r.shown, header).applyTo(r.client.Header())
	r.shown = header
}

// release gives the client what has been held back.
func (r *recorder) release() {
	r.streaming = true
	for _, call := range r.held {
		call()
	}
	r.held = nil
}

// finish gives the client the rest of the response, once the handler has returned.
func (r *recorder) finish() {
	r.release()
	if r.status == 0 {
		r.show(r.header)
	}
	maps.Copy(r.client.Header(), trailersOf(r.sent, r.header))
}

// discard drops what has been held back, and returns the client's writer as the middleware got it.
func (r *recorder) discard() http.ResponseWriter {
	r.held = nil
	r.show(r.outer)
	return r.client
}

// invitesRetry reports whether the handler's response does.
func (r *recorder) invitesRetry() bool {
	return invitesRetry(r.status, editBetween(r.outer, r.sent).Values)
}

var (
	errPanicked     = errors.New("the handler panicked")
	errInvitesRetry = errors.New("the handler's response invites a retry")
)

// handle calls the handler, and returns what is to be stored. An error frees the key.
func (r *recorder) handle(ctx context.Context, attempt *dblock.Attempt, next http.Handler) (encoded []byte, err error) {
	defer func() {
		// The panic goes on once the key has been freed.
		r.panicked = recover()
		if r.panicked != nil {
			r.stack = debug.Stack()
			err = errPanicked
		}
	}()
	r.attempt = attempt
	r.request.handled = true
	r.request.Request = r.request.WithContext(context.WithValue(ctx, recorderKey{}, r))
	next.ServeHTTP(r, r.request.Request)

	r.gaveUp = ctx.Err() != nil && (r.status == 0 || r.status >= http.StatusBadRequest)
	switch {
	case r.gaveUp:
		return nil, context.Cause(ctx)
	case r.invitesRetry():
		return nil, errInvitesRetry
	case r.completion.Load() != nil:
		return nil, nil // only the handler's transaction may store a response
	}
	return r.encode(), nil
}

// encode returns the response as it is to be stored, or a 410 in its place if it cannot be.
func (r *recorder) encode() []byte {
	status, header := r.status, r.sent
	if status == 0 {
		status, header = http.StatusOK, r.header
	}
	stored := newStoredResponse(r.request, status, editBetween(r.outer, header), r.body)
	stored.Trailers = trailersOf(header, r.header)
	stored.ImplicitStatus = r.implicitStatus
	stored.FlushedAt = r.flushedAt
	encoded := stored.encode()
	if !r.unstorable && len(encoded) <= check.MaxValue {
		return encoded
	}
	gone := problem(http.StatusGone, fmt.Sprintf("The request was answered with the status %d, but that response could not be stored.", status))
	return newStoredResponse(r.request, gone.Status, headerEdit{Values: gone.Header}, gone.Body).encode()
}
