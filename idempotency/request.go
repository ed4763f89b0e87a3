package idempotency

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"

	"github.com/dblock/dblock"
)

// A request is an HTTP request whose body has been read, with all that identifies it.
type request struct {
	*http.Request
	// key is the client's key within its scope.
	key string
	// outline is what the store compares: the method, the URL as the middleware sees it, and the body. Every release
	// makes it in the same way, so that each can replay what the others have stored.
	outline []byte
	// rawOutline is set for a multipart body, whose boundary outline leaves out. It has the boundary, as keys that an earlier release stored do.
	rawOutline []byte
	// fingerprint covers more than outline does. It is stored with the response.
	fingerprint []byte
	// header is the request's own as it arrived, since a handler may change that.
	header http.Header
	// outerForm is the multipart form that was parsed before the request arrived, if one was.
	outerForm *multipart.Form
	// handled is set once the handler has been called.
	handled bool
}

var (
	errEmptyScope = errors.New("the request has credentials, but its scope is empty, so users would get each other's responses: " +
		"have the scope function return the user's id, or a fixed word for callers who may share their keys")
	errBodyTaken = errors.New("the body was read before the middleware, so different requests would look alike: " +
		"have the outer handler put back what it reads")
)

// admit reads a request, or returns the response that refuses it.
func (m *middleware) admit(w http.ResponseWriter, r *http.Request) (*request, *Response) {
	key, err := parseKey(r.Header.Values(keyHeader))
	if err != nil {
		return nil, new(problem(http.StatusBadRequest, err.Error()))
	}
	var body []byte
	if r.Body != nil {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, m.maxBody))
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, new(problem(http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is longer than %d bytes.", m.maxBody)))
	}
	if err != nil {
		return nil, new(problem(http.StatusBadRequest, "The body could not be read."))
	}

	req := &request{Request: r.WithContext(r.Context()), header: r.Header.Clone(), outerForm: r.MultipartForm}
	if err := m.identify(req, key, body); err != nil {
		req.removeUploads()
		m.warn(req, err)
		return nil, new(problem(http.StatusInternalServerError, "The server cannot tell this request from others. Its log says why."))
	}
	return req, nil
}

// identify works out the request's key, outlines and fingerprint, and leaves its body ready to be read.
func (m *middleware) identify(req *request, key string, body []byte) error {
	formParsed := len(req.PostForm) > 0 || req.MultipartForm != nil
	if len(body) == 0 && req.ContentLength > 0 && !formParsed {
		return errBodyTaken
	}
	content := body
	if parts, ok := digestOfParts(req.Header.Get("Content-Type"), body, maxNesting); ok {
		content = parts
		req.rawOutline = outlineOf(req.Request, body)
	}
	req.outline = outlineOf(req.Request, content)
	var err error
	req.fingerprint, err = fingerprintOf(req.Request, content)
	if err != nil {
		return err
	}

	req.Body = io.NopCloser(bytes.NewReader(body))
	scope := m.scope(req.Request)
	req.Body = io.NopCloser(bytes.NewReader(body)) // the scope function may have read it
	if scope == "" && hasCredentials(req.Request) {
		return errEmptyScope
	}
	req.key = fmt.Sprintf("http %x", sha256.Sum256(fmt.Appendf(nil, "%q %q", scope, key)))
	return nil
}

func outlineOf(r *http.Request, content []byte) []byte {
	return append(fmt.Appendf(nil, "%s %q\n", r.Method, r.URL.RequestURI()), content...)
}

// credentialHeaders say who a request is from. A retry may bring new values for them.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "Api-Key", "X-Api-Key", "X-Auth-Token", "X-Access-Token"}

func hasCredentials(r *http.Request) bool {
	if r.URL.User != nil || r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		return true
	}
	return slices.ContainsFunc(credentialHeaders, func(name string) bool { return r.Header.Get(name) != "" })
}

// checkIsRepeat gives ErrKeyReused if a stored response is the answer to a different request.
func (r *request) checkIsRepeat(encoded []byte) error {
	stored, err := decode(encoded)
	if err != nil {
		return err
	}
	if !stored.answers(r) {
		return dblock.ErrKeyReused
	}
	return nil
}

// removeUploads deletes the files of a form that was parsed from this copy of the request. The server knows only of the original's.
func (r *request) removeUploads() {
	if r.MultipartForm != nil && r.MultipartForm != r.outerForm {
		_ = r.MultipartForm.RemoveAll() // the server ignores this error too
	}
}
