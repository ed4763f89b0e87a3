package idempotency

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"unicode/utf8"
)

// A storedResponse is kept as one line of JSON, followed by its body. An earlier release
// wrote only the status and the header's values, and ignores the other fields when it reads.
type storedResponse struct {
	Status int `json:"status"`
	headerEdit
	Trailers http.Header `json:"trailers,omitempty"`
	// RawValues and RawTrailers have the values that are not UTF-8, which JSON strings cannot carry.
	RawValues   map[string][][]byte `json:"raw_header,omitempty"`
	RawTrailers map[string][][]byte `json:"raw_trailers,omitempty"`

	// ImplicitStatus is set if the handler did not call WriteHeader, and FlushedAt is the length of
	// the body at its first flush. Both affect the Content-Type that is guessed for a response with none.
	ImplicitStatus bool `json:"implicit_status,omitempty"`
	FlushedAt      *int `json:"flushed_at,omitempty"`
	// FixedEncoding is set if the body has a Content-Encoding that its request did not ask for.
	FixedEncoding bool `json:"fixed_encoding,omitempty"`

	// Fingerprint and Variant identify the request that the response answers.
	Fingerprint []byte `json:"fingerprint,omitempty"`
	Variant     []byte `json:"variant,omitempty"`

	body []byte
}

// newStoredResponse returns what is to be stored of a response to req.
func newStoredResponse(req *request, status int, edit headerEdit, body []byte) storedResponse {
	encoding := encodingOf(edit.Values)
	return storedResponse{
		Status: status, headerEdit: edit, body: body,
		FixedEncoding: encoding != "" && !accepts(req.header, encoding),
		Fingerprint:   req.fingerprint, Variant: variantOf(req.header, edit.Values),
	}
}

func (s storedResponse) encode() []byte {
	s.Appended = slices.DeleteFunc(slices.Clone(s.Appended), isCookie)
	s.Values = s.Values.Clone()
	s.Trailers = s.Trailers.Clone()
	removeCookies(s.Values)
	removeCookies(s.Trailers)
	s.RawValues = rawValuesOf(s.Values)
	s.RawTrailers = rawValuesOf(s.Trailers)
	line, _ := json.Marshal(s) // it has only numbers, text and bytes
	return slices.Concat(line, []byte("\n"), s.body)
}

// errUnreadable stands in for the decoder's error, which may quote the response.
var errUnreadable = errors.New("the stored response cannot be read")

func decode(encoded []byte) (storedResponse, error) {
	line, body, _ := bytes.Cut(encoded, []byte("\n"))
	s := storedResponse{headerEdit: headerEdit{Values: http.Header{}}, Trailers: http.Header{}, body: body}
	if err := json.Unmarshal(line, &s); err != nil {
		return storedResponse{}, errUnreadable
	}
	restoreRawValues(s.Values, s.RawValues)
	restoreRawValues(s.Trailers, s.RawTrailers)
	if s.Fingerprint == nil {
		// An earlier release stored cookies, and let Complete label a plain body with the encoding of a compressing handler.
		removeCookies(s.Values)
		s.Appended = []string{"Vary"}
		if encoded, known := isEncoded(body, encodingOf(s.Values)); known && !encoded {
			s.Values.Del("Content-Encoding")
		}
	}
	return s, nil
}

func rawValuesOf(header http.Header) map[string][][]byte {
	raw := map[string][][]byte{}
	for name, values := range header {
		if slices.ContainsFunc(values, func(value string) bool { return !utf8.ValidString(value) }) {
			for _, value := range values {
				raw[name] = append(raw[name], []byte(value))
			}
		}
	}
	return raw
}

func restoreRawValues(header http.Header, raw map[string][][]byte) {
	for name, values := range raw {
		header[name] = nil
		for _, value := range values {
			header[name] = append(header[name], string(value))
		}
	}
}

// answers reports whether req is a repeat of the request that the response was for. The store has compared their outlines,
// which is all that is known of a request that an earlier release handled.
func (s storedResponse) answers(req *request) bool {
	if s.Fingerprint == nil {
		return true
	}
	return bytes.Equal(s.Fingerprint, req.fingerprint) && bytes.Equal(s.Variant, variantOf(req.header, s.Values))
}

// isRedirect reports whether an encoded response tells the client to send the same request to another URL.
func isRedirect(encoded []byte) bool {
	s, err := decode(encoded)
	return err == nil && (s.Status == http.StatusTemporaryRedirect || s.Status == http.StatusPermanentRedirect)
}

// replay sends an encoded response as the answer to req. After an error it has sent nothing.
func replay(w http.ResponseWriter, req *request, encoded []byte) error {
	if err := req.checkIsRepeat(encoded); err != nil {
		return err
	}
	s, err := decode(encoded)
	if err != nil {
		return err
	}
	var body io.Reader = bytes.NewReader(s.body)
	if encoding := encodingOf(s.Values); s.mustDecode(req, encoding) {
		plain, ok := decoder(s.body, encoding)
		if !ok {
			problem(http.StatusNotAcceptable, "The request was handled. To get its response, send the same Accept-Encoding as before.").Write(w)
			return nil
		}
		body = plain
		s.FlushedAt = nil
		for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest"} {
			s.Values.Del(name)
		}
	}

	s.applyTo(w.Header())
	w.Header().Set("Idempotent-Replayed", "true")
	if !s.ImplicitStatus {
		w.WriteHeader(s.Status)
	}
	// Errors are ignored from here on, since a client that has gone will ask again.
	if s.FlushedAt != nil {
		_, _ = io.CopyN(writerOnly{w}, body, int64(*s.FlushedAt))
		_ = http.NewResponseController(w).Flush()
	}
	_, _ = io.Copy(writerOnly{w}, body)
	maps.Copy(w.Header(), s.Trailers)
	return nil
}

// mustDecode reports whether the body was compressed for the first request in a way that req does not accept.
func (s storedResponse) mustDecode(req *request, encoding string) bool {
	negotiated := encoding != "" && !s.FixedEncoding
	return negotiated && len(s.body) > 0 && !accepts(req.header, encoding)
}

// writerOnly hides a writer's ReadFrom from io.Copy.
type writerOnly struct{ io.Writer }
