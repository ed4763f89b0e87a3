package idempotency

import (
	"bytes"
	"io"
	"maps"
	"net/http"
)

// replay sends an encoded response as the answer to req. If it returns an error, it has sent nothing.
func replay(w http.ResponseWriter, req *request, encoded []byte) error {
	if err := req.checkIsRepeat(encoded); err != nil {
		return err
	}
	stored, err := decodeStoredResponse(encoded)
	if err != nil {
		return err
	}

	if !stored.mustBeDecodedFor(req) {
		stored.send(w, bytes.NewReader(stored.body))
		return nil
	}

	plainBody, ok := newDecoder(stored.body, encodingOf(stored.Values))
	if !ok {
		const detail = "The request was handled. To get its response, send the same Accept-Encoding as before."
		problem(http.StatusNotAcceptable, detail).Write(w)
		return nil
	}

	// All of these describe the compressed body.
	stored.FlushedAt = nil
	stored.Values.Del("Content-Encoding")
	stored.Values.Del("Content-Length")
	stored.Values.Del("Content-Digest")

	stored.send(w, plainBody)
	return nil
}

// mustBeDecodedFor reports whether the body was compressed for the first request in a way that req does not accept.
func (s storedResponse) mustBeDecodedFor(req *request) bool {
	encoding := encodingOf(s.Values)
	negotiated := encoding != "" && !s.FixedEncoding
	return negotiated && len(s.body) > 0 && !acceptsEncoding(req.originalHeader, encoding)
}

// send writes the response with the given body. It ignores errors, because a client that has gone will ask again.
func (s storedResponse) send(w http.ResponseWriter, body io.Reader) {
	s.applyTo(w.Header())
	w.Header().Set("Idempotent-Replayed", "true")
	if !s.ImplicitStatus {
		w.WriteHeader(s.Status)
	}

	if s.FlushedAt != nil {
		_, _ = io.CopyN(writerOnly{w}, body, int64(*s.FlushedAt))
		_ = http.NewResponseController(w).Flush()
	}
	_, _ = io.Copy(writerOnly{w}, body)

	maps.Copy(w.Header(), s.Trailers)
}

// writerOnly hides a writer's ReadFrom from io.Copy, which therefore calls Write.
type writerOnly struct{ io.Writer }
