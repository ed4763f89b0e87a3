package idempotency

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"

	"github.com/dblock/dblock"
)

// A request is an HTTP request whose body has been read, with everything that identifies it.
//
// A request is a repeat of an earlier one if their keys, their summaries and their fingerprints are the same,
// and they agree in the headers that the response's Vary names.
type request struct {
	*http.Request

	// key is the store's key for the client's key and its scope.
	key string
	// summary is what the store compares: the method, the URL as the middleware sees it, and the body.
	// Every release makes it in the same way, so that each can replay what the others have stored.
	summary []byte
	// legacySummary is set only for a multipart body, whose boundary summary leaves out.
	// It includes the boundary, as the summaries that an earlier release stored do.
	legacySummary []byte
	// fingerprint covers more of the request than summary does. It is stored with the response.
	fingerprint []byte

	// originalHeader is a copy of the header as it arrived, because a handler may change the request's own.
	originalHeader http.Header
	// outerForm is the multipart form that an outer handler had already parsed, if there is one.
	outerForm *multipart.Form
	// handlerCalled is set once the handler has been called for this request.
	handlerCalled bool
}

var (
	errEmptyScope = errors.New("the request has credentials, but its scope is empty, so users would get each other's responses: " +
		"have the scope function return the user's id, or a fixed word for callers who may share their keys")
	errBodyAlreadyRead = errors.New("the body was read before the middleware, so different requests would look alike: " +
		"have the outer handler put back what it reads")
)

// readRequest reads and identifies a request. If it cannot, it returns the response that refuses the request.
func (m *middleware) readRequest(w http.ResponseWriter, r *http.Request) (req *request, refusal *Response) {
	clientKey, err := parseKey(r.Header.Values(keyHeader))
	if err != nil {
		return nil, new(problem(http.StatusBadRequest, err.Error()))
	}

	body, err := m.readBody(w, r)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, new(problem(http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is longer than %d bytes.", m.maxBody)))
	}
	if err != nil {
		return nil, new(problem(http.StatusBadRequest, "The body could not be read."))
	}

	req = &request{
		Request:        r.WithContext(r.Context()), // This makes a copy, whose body can be replaced.
		originalHeader: r.Header.Clone(),
		outerForm:      r.MultipartForm,
	}
	if err := m.identify(req, clientKey, body); err != nil {
		req.removeUploads()
		m.warn(req, err)
		const detail = "The server cannot tell this request from others. Its log says why."
		return nil, new(problem(http.StatusInternalServerError, detail))
	}
	return req, nil
}

func (m *middleware) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	return io.ReadAll(http.MaxBytesReader(w, r.Body, m.maxBody))
}

// identify sets the request's key, summaries and fingerprint, and leaves its body ready to be read again.
func (m *middleware) identify(req *request, clientKey string, body []byte) error {
	// If an outer handler has used the body up by parsing a form, the fingerprint covers that form instead.
	bodyIsMissing := len(body) == 0 && req.ContentLength > 0
	formIsParsed := len(req.PostForm) > 0 || req.MultipartForm != nil
	if bodyIsMissing && !formIsParsed {
		return errBodyAlreadyRead
	}

	content := body
	if digest, ok := digestOfParts(req.Header.Get("Content-Type"), body, maxNesting); ok {
		content = digest
		req.legacySummary = summaryOf(req.Request, body)
	}
	req.summary = summaryOf(req.Request, content)

	fingerprint, err := fingerprintOf(req.Request, content)
	if err != nil {
		return err
	}
	req.fingerprint = fingerprint

	// Both the scope function and the handler may read the body.
	req.resetBody(body)
	scope := m.scope(req.Request)
	req.resetBody(body)

	if scope == "" && hasCredentials(req.Request) {
		return errEmptyScope
	}
	req.key = storeKeyOf(scope, clientKey)
	return nil
}

func (r *request) resetBody(body []byte) {
	r.Body = io.NopCloser(bytes.NewReader(body))
}

// summaryOf returns a request's summary. content is the body, or the digest of its parts.
func summaryOf(r *http.Request, content []byte) []byte {
	firstLine := fmt.Appendf(nil, "%s %q\n", r.Method, r.URL.RequestURI())
	return append(firstLine, content...)
}

// credentialHeaders say who a request is from. A retry may bring new values for them.
var credentialHeaders = []string{
	"Authorization", "Proxy-Authorization", "Cookie", "Api-Key", "X-Api-Key", "X-Auth-Token", "X-Access-Token",
}

func hasCredentials(r *http.Request) bool {
	hasClientCertificate := r.TLS != nil && len(r.TLS.PeerCertificates) > 0
	if r.URL.User != nil || hasClientCertificate {
		return true
	}
	return slices.ContainsFunc(credentialHeaders, func(name string) bool { return r.Header.Get(name) != "" })
}

// checkIsRepeat returns ErrKeyReused if a stored response is the answer to a different request.
func (r *request) checkIsRepeat(encoded []byte) error {
	stored, err := decodeStoredResponse(encoded)
	if err != nil {
		return err
	}
	if !stored.answers(r) {
		return dblock.ErrKeyReused
	}
	return nil
}

// removeUploads deletes the temporary files of a form that was parsed from this copy of the request.
// The server deletes only those of the original request.
func (r *request) removeUploads() {
	if r.MultipartForm != nil && r.MultipartForm != r.outerForm {
		_ = r.MultipartForm.RemoveAll() // The server ignores this error too.
	}
}
