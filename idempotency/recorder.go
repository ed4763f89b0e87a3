package idempotency

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"maps"
	"net"
	"net/http"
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

	// header is the one that the handler changes.
	header http.Header
	// outerHeader is the header as outer handlers had set it before the handler began.
	outerHeader http.Header
	// headerAtStatus is a copy of header from when the status was set. It is what goes out before the body.
	headerAtStatus http.Header
	// syncedHeader is what the client's header was last brought into line with.
	syncedHeader http.Header

	// status is 0 until the handler sets it, or writes.
	status int
	// implicitStatus is set if the handler wrote or flushed before it set a status.
	implicitStatus bool
	body           []byte
	// bodyIncomplete is set if body is not the whole response, which then cannot be stored.
	bodyIncomplete bool
	// bytesOffered counts the bytes that the handler has tried to write.
	bytesOffered int64
	// flushedAt is the length of body at the handler's first flush.
	flushedAt *int

	// heldCalls are the calls that the client's writer has yet to get.
	heldCalls []func()
	// streaming is set once the client's writer has had the held calls. From then on it gets each call at once.
	streaming bool

	// completion is set by Complete, which another goroutine may call.
	completion atomic.Pointer[completion]
	// gaveUp is set if the handler's context ended, and the handler did not report a success.
	gaveUp bool
	// panicValue and panicStack are set if the handler panicked.
	panicValue any
	panicStack []byte
}

func newRecorder(client http.ResponseWriter, req *request) *recorder {
	// The clone of a nil header is nil, and the handler needs a map that it can write to.
	outerHeader := http.Header{}
	maps.Copy(outerHeader, client.Header().Clone())

	return &recorder{
		client:       client,
		request:      req,
		header:       outerHeader.Clone(),
		outerHeader:  outerHeader,
		syncedHeader: outerHeader,
	}
}

// Header implements http.ResponseWriter.
func (r *recorder) Header() http.Header { return r.header }

// WriteHeader implements http.ResponseWriter. An informational response goes out at once, and is not stored.
func (r *recorder) WriteHeader(status int) {
	if r.hasStatus() {
		return
	}

	informational := status < http.StatusOK && status != http.StatusSwitchingProtocols
	if informational {
		r.syncClientHeader(r.header.Clone())
		r.client.WriteHeader(status)
		return
	}

	r.setStatus(status)
	r.sendOrHold(func() { r.client.WriteHeader(status) })
}

func (r *recorder) hasStatus() bool { return r.status != 0 }

func (r *recorder) setStatus(status int) {
	r.status = status
	r.headerAtStatus = r.header.Clone()
	r.sendOrHold(func() { r.syncClientHeader(r.headerAtStatus) })
}

// setImplicitStatus sets the status to 200 if the handler has set none, as net/http does.
func (r *recorder) setImplicitStatus() {
	if !r.hasStatus() {
		r.implicitStatus = true
		r.setStatus(http.StatusOK)
	}
}

// Write implements http.ResponseWriter. It never reports that the client has gone, because the handler must finish all the same.
func (r *recorder) Write(data []byte) (int, error) {
	r.setImplicitStatus()
	if len(r.body)+len(data) > check.MaxValue {
		// The response is too large to store, so nothing is gained by holding it back.
		r.bodyIncomplete = true
		r.startStreaming()
	}

	refusal := r.countWrite(len(data))
	if refusal == nil && !r.bodyIncomplete {
		r.body = append(r.body, data...)
	}

	// The client's writer gets even a write that it will refuse, as it would without the middleware.
	if r.streaming {
		_, _ = r.client.Write(data)
	} else {
		copied := append([]byte{}, data...) // The handler may reuse its buffer.
		r.sendOrHold(func() { _, _ = r.client.Write(copied) })
	}

	if refusal != nil {
		return 0, refusal
	}
	return len(data), nil
}

// countWrite notes a write of size bytes. It returns the error with which net/http would refuse that write, if any.
func (r *recorder) countWrite(size int) error {
	if size == 0 {
		return nil
	}
	if !r.statusAllowsBody() {
		return http.ErrBodyNotAllowed
	}

	r.bytesOffered += int64(size)
	length, declared := r.declaredLength()
	if declared && r.bytesOffered > length {
		return http.ErrContentLength
	}
	return nil
}

func (r *recorder) statusAllowsBody() bool {
	return r.status >= http.StatusOK && r.status != http.StatusNoContent && r.status != http.StatusNotModified
}

// declaredLength returns the response's Content-Length, if it has a valid one.
func (r *recorder) declaredLength() (length int64, ok bool) {
	length, err := strconv.ParseInt(r.headerAtStatus.Get("Content-Length"), 10, 64)
	return length, err == nil && length >= 0
}

// ReadFrom implements io.ReaderFrom, because net/http frames a body that is copied differently from one that is written.
func (r *recorder) ReadFrom(src io.Reader) (int64, error) {
	client, ok := r.client.(io.ReaderFrom)
	if !ok || r.streaming {
		return io.Copy(writerOnly{r}, src)
	}

	// The source's length is unknown, so only as much as can be stored is held back. One more byte shows whether it is longer.
	data, readErr := io.ReadAll(io.LimitReader(src, check.MaxValue+1))
	if len(data) == 0 {
		return 0, readErr
	}

	// Write records the data, and holds one call. That call is then replaced, so that the client's writer gets a ReadFrom.
	r.setImplicitStatus()
	writeCall := len(r.heldCalls)
	written, writeErr := r.Write(data)
	if !r.streaming {
		r.heldCalls[writeCall] = func() { _, _ = client.ReadFrom(bytes.NewReader(data)) }
	}

	err := cmp.Or(writeErr, readErr)
	sourceIsUsedUp := len(data) <= check.MaxValue
	if err != nil || sourceIsUsedUp {
		return int64(written), err
	}
	rest, err := io.Copy(writerOnly{r}, src)
	return int64(written) + rest, err
}

// Flush implements http.Flusher. The client gets what has been written at once, with two exceptions. A response
// that depends on a transaction is still held back. So is a response of known length, because the client
// would see its end before it was stored.
func (r *recorder) Flush() {
	r.setImplicitStatus()
	if r.flushedAt == nil {
		r.flushedAt = new(len(r.body))
	}
	r.sendOrHold(func() { _ = http.NewResponseController(r.client).Flush() })

	_, declared := r.declaredLength()
	lengthIsKnown := declared || !r.statusAllowsBody()
	dependsOnTransaction := r.completion.Load() != nil
	if !lengthIsKnown && !dependsOnTransaction {
		r.startStreaming()
	}
}

// Hijack implements http.Hijacker. What the handler then sends cannot be stored.
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if len(r.heldCalls) > 0 {
		r.startStreaming()
	}

	conn, buffers, err := http.NewResponseController(r.client).Hijack()
	if err == nil {
		r.streaming = true
		r.bodyIncomplete = true
	}
	return conn, buffers, err
}

// Unwrap lets an http.ResponseController set the connection's deadlines.
func (r *recorder) Unwrap() http.ResponseWriter { return r.client }

// sendOrHold makes a call on the client's writer now if the response is streaming, and otherwise holds the call back.
func (r *recorder) sendOrHold(call func()) {
	if r.streaming {
		call()
	} else {
		r.heldCalls = append(r.heldCalls, call)
	}
}

// syncClientHeader brings the client's header into line with a version of the handler's.
// It applies only the difference, and so leaves alone what outer handlers have set meanwhile.
func (r *recorder) syncClientHeader(header http.Header) {
	editBetween(r.syncedHeader, header).applyTo(r.client.Header())
	r.syncedHeader = header
}

// startStreaming gives the client's writer the calls that have been held back.
func (r *recorder) startStreaming() {
	r.streaming = true
	for _, call := range r.heldCalls {
		call()
	}
	r.heldCalls = nil
}

// finish gives the client the rest of the response, once the handler has returned.
func (r *recorder) finish() {
	r.startStreaming()
	if !r.hasStatus() {
		r.syncClientHeader(r.header)
	}
	maps.Copy(r.client.Header(), trailersOf(r.headerAtStatus, r.header))
}

// discard drops the calls that have been held back, and returns the client's writer as the middleware got it.
func (r *recorder) discard() http.ResponseWriter {
	r.heldCalls = nil
	r.syncClientHeader(r.outerHeader)
	return r.client
}
