package idempotency

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"unicode/utf8"
)

// A storedResponse is a response as the store keeps it: one line of JSON, followed by the body.
// An earlier release wrote only the status and the header's values, and ignores the other fields when it reads.
type storedResponse struct {
	Status int `json:"status"`
	headerEdit
	Trailers http.Header `json:"trailers,omitempty"`
	// RawValues and RawTrailers repeat the headers that have a value which is not UTF-8, because JSON strings cannot carry that.
	RawValues   map[string][][]byte `json:"raw_header,omitempty"`
	RawTrailers map[string][][]byte `json:"raw_trailers,omitempty"`

	// ImplicitStatus is set if the handler did not call WriteHeader. FlushedAt is the length of the body at the
	// handler's first flush. Both affect the Content-Type that net/http guesses for a response that has none.
	ImplicitStatus bool `json:"implicit_status,omitempty"`
	FlushedAt      *int `json:"flushed_at,omitempty"`
	// FixedEncoding is set if the body has a Content-Encoding that its request did not ask for.
	FixedEncoding bool `json:"fixed_encoding,omitempty"`

	// Fingerprint and Variant identify the request that the response answers. See fingerprintOf and variantOf.
	Fingerprint []byte `json:"fingerprint,omitempty"`
	Variant     []byte `json:"variant,omitempty"`

	body []byte
}

// newStoredResponse returns what is to be stored of a response to req.
func newStoredResponse(req *request, status int, edit headerEdit, body []byte) storedResponse {
	encoding := encodingOf(edit.Values)
	return storedResponse{
		Status:        status,
		headerEdit:    edit,
		FixedEncoding: encoding != "" && !acceptsEncoding(req.originalHeader, encoding),
		Fingerprint:   req.fingerprint,
		Variant:       variantOf(req.originalHeader, edit.Values),
		body:          body,
	}
}

// encode returns the bytes to be stored, which have no cookies.
func (s storedResponse) encode() []byte {
	// The headers are cloned because the first client still gets its cookies from the originals.
	s.Appended = slices.DeleteFunc(slices.Clone(s.Appended), isCookie)
	s.Values = s.Values.Clone()
	s.Trailers = s.Trailers.Clone()
	removeCookies(s.Values)
	removeCookies(s.Trailers)

	s.RawValues = rawValuesOf(s.Values)
	s.RawTrailers = rawValuesOf(s.Trailers)

	firstLine, _ := json.Marshal(s) // Numbers, text and bytes cannot fail.
	return slices.Concat(firstLine, []byte("\n"), s.body)
}

// errUnreadable stands in for the JSON decoder's error, which may quote the response.
var errUnreadable = errors.New("the stored response cannot be read")

func decodeStoredResponse(encoded []byte) (storedResponse, error) {
	firstLine, body, _ := bytes.Cut(encoded, []byte("\n"))
	s := storedResponse{
		headerEdit: headerEdit{Values: http.Header{}},
		Trailers:   http.Header{},
		body:       body,
	}
	if err := json.Unmarshal(firstLine, &s); err != nil {
		return storedResponse{}, errUnreadable
	}

	restoreRawValues(s.Values, s.RawValues)
	restoreRawValues(s.Trailers, s.RawTrailers)
	if s.isLegacy() {
		s.repairLegacy()
	}
	return s, nil
}

// isLegacy reports whether the response was stored by an earlier release, which stored no fingerprints.
func (s storedResponse) isLegacy() bool { return s.Fingerprint == nil }

// repairLegacy makes an earlier release's response safe to replay. That release stored cookies, did not record
// which headers were appended to, and let Complete label a plain body with the encoding of a compressing handler.
func (s *storedResponse) repairLegacy() {
	removeCookies(s.Values)
	s.Appended = []string{"Vary"}
	if checkEncoding(s.body, encodingOf(s.Values)) == encodingDiffers {
		s.Values.Del("Content-Encoding")
	}
}

// rawValuesOf returns all the values of each header that has a value which is not UTF-8.
func rawValuesOf(header http.Header) map[string][][]byte {
	isNotUTF8 := func(value string) bool { return !utf8.ValidString(value) }

	raw := map[string][][]byte{}
	for name, values := range header {
		if !slices.ContainsFunc(values, isNotUTF8) {
			continue
		}
		for _, value := range values {
			raw[name] = append(raw[name], []byte(value))
		}
	}
	return raw
}

// restoreRawValues replaces the values that JSON has damaged by those from rawValuesOf.
func restoreRawValues(header http.Header, raw map[string][][]byte) {
	for name, values := range raw {
		header[name] = nil
		for _, value := range values {
			header[name] = append(header[name], string(value))
		}
	}
}

// answers reports whether req is a repeat of the request that the response was for. The store has already compared the
// two requests' summaries, and nothing more is known of a request that an earlier release handled.
func (s storedResponse) answers(req *request) bool {
	if s.isLegacy() {
		return true
	}
	if !bytes.Equal(s.Fingerprint, req.fingerprint) {
		return false
	}
	return bytes.Equal(s.Variant, variantOf(req.originalHeader, s.Values))
}

// isRedirect reports whether an encoded response tells the client to send the same request to another URL.
func isRedirect(encoded []byte) bool {
	s, err := decodeStoredResponse(encoded)
	if err != nil {
		return false
	}
	return s.Status == http.StatusTemporaryRedirect || s.Status == http.StatusPermanentRedirect
}
